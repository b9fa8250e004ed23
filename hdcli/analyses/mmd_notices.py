"""What the reader of an MMD test should know before trusting it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcli.analyses.mmd_design import Comparison
from hdcli.analyses.plausibility import serial_dependence
from hdcli.core.arrays import Ints
from hdcli.core.blocks import Source, long_side_blocks
from hdcli.core.mmd.null import hoeffding_critical_value
from hdcli.core.mmd.two_sample import Outcome
from hdcli.core.workers import Workers
from hdcli.errors import counted, quoted
from hdcli.options.mmd_test import MmdTestOptions
from hdcli.tables.matrix import Matrix

_SPREAD_RATIO = 20
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def design_notices(
    matrix: Matrix, comparisons: list[Comparison], options: MmdTestOptions, workers: Workers
) -> Iterator[str]:
    """Signs that the rows are not the independent draws that the test takes them for."""
    if options.strata is None:
        groups = {
            name: rows for each in comparisons for name, rows in zip(each.names, each.rows, strict=True)
        }
        for name, rows in groups.items():
            yield from serial_dependence(replace(matrix.take_rows(rows), name=quoted(name)))
    if options.null == "hoeffding" and (options.scale or len(comparisons[0].features) < matrix.shape[1]):
        yield "Scaling or choosing features fits the kernel to the data, which Hoeffding's bound does not cover"
    if not options.scale:
        yield from _unequal_spreads(matrix, comparisons[0])
    if options.group is None:
        yield from _overlap(matrix, comparisons[0], options, workers)


def outcome_notices(
    comparison: Comparison, outcome: Outcome, options: MmdTestOptions, n_tests: int
) -> Iterator[str]:
    if np.isnan(outcome.median_distance):
        yield f"All rows of {comparison.title} are the same, so p = 1"
        return
    if outcome.smallest_p_value * n_tests > options.alpha:
        reach = "alpha" if n_tests == 1 else f"alpha/{n_tests}, Holm's first step"
        yield (
            f"{comparison.title} are too small to reach {reach}: no relabelling gives a p-value below "
            f"{outcome.smallest_p_value:.3g}"
        )
    if options.null == "hoeffding":
        critical = hoeffding_critical_value(options.alpha, min(map(len, comparison.rows)))
        if critical > 2:
            yield (
                f"{comparison.title} are too small to reach alpha by Hoeffding's bound: it needs "
                f"mmd2 >= {critical:.3g}, and mmd2 is at most 2. The permutation test has no such floor"
            )
    ratio = outcome.bandwidth / outcome.median_distance
    if ratio < 0.1 or ratio > 1000:
        yield (
            f"The bandwidth {outcome.bandwidth:.4g} is far from the median distance in {comparison.title}, "
            f"{outcome.median_distance:.4g}, so the test may see little; see --bandwidth auto"
        )
    if comparison.samples.strata is not None and _confounded(comparison):
        yield (
            f"The strata have different shares of {comparison.title}. The p-value allows for that, but mmd2, "
            "the witness and the features include the differences between strata"
        )


def _unequal_spreads(matrix: Matrix, comparison: Comparison) -> Iterator[str]:
    pooled = comparison.moments[0].merged(comparison.moments[1])
    spreads = np.sqrt(pooled.variance())
    varying = np.sort(spreads[~pooled.constant])
    ratio = varying[-1] / varying[(len(varying) - 1) // 2] if len(varying) else 1
    if ratio > _SPREAD_RATIO:
        widest = quoted(matrix.features[comparison.features[spreads.argmax()]])
        yield (
            f"Feature {widest} has at least {ratio:,.0f} times the spread of half the features, which "
            "therefore hardly count; --scale weighs all alike"
        )


def _confounded(comparison: Comparison) -> bool:
    labels, strata = comparison.samples.labels, comparison.samples.strata
    assert strata is not None
    shares = [np.bincount(strata, weights=labels == each) / np.sum(labels == each) for each in (0, 1)]
    return bool(np.abs(shares[0] - shares[1]).sum() / 2 > 0.05)


def _overlap(
    matrix: Matrix, comparison: Comparison, options: MmdTestOptions, workers: Workers
) -> Iterator[str]:
    """Two inputs may hold the same rows, or the same subjects measured twice."""
    prints = _fingerprints(matrix.source, workers)
    in_a, in_b = (set(prints[rows].tolist()) for rows in comparison.rows)
    n_shared, n_repeats = len(in_a & in_b), len(prints) - len(in_a) - len(in_b)
    if n_shared > 10 * n_repeats:  # coarse values would repeat within each input too
        everything = "All " if n_shared == len(in_a) == len(in_b) else ""
        yield (
            f"{everything}{counted(n_shared, 'row')} {'is' if n_shared == 1 else 'are'} in both inputs, "
            "which makes them look more alike than independent samples would"
        )
    if options.paired and options.strata is None and matrix.has_ids:
        ids_a, ids_b = (matrix.ids[rows].tolist() for rows in comparison.rows)
        if ids_a != ids_b and set(ids_a) == set(ids_b):
            yield f"Rows were paired by order, not by their ids; --strata {quoted(matrix.id_name)} pairs by id"


def _fingerprints(source: Source, workers: Workers) -> Ints:
    """A 64-bit hash of each row. Integer sums, unlike float sums, do not depend on a row's place in a block."""
    multipliers = (2 * np.arange(source.shape[1], dtype=np.uint64) + 1) * _GOLDEN

    def block_hashes(where: tuple[slice, slice]) -> Ints:
        bits = source.read(*where).view(np.uint64)
        mixed = bits.byteswap() * multipliers[where[1]]
        mixed ^= mixed >> 32
        return mixed.sum(axis=1)

    blocks = long_side_blocks(source)
    hashes = np.zeros(source.shape[0], dtype=np.uint64)
    for (rows, _), part in zip(blocks, workers.map(block_hashes, blocks), strict=True):
        hashes[rows] += part
    return hashes
