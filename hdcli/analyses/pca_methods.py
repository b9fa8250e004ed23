"""The three methods of `hd pca`, each giving a `Fit`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hdcli.analyses.loading import Dataset
from hdcli.analyses.pca_rank import Choice
from hdcli.core.arrays import Floats
from hdcli.core.blocks import ArraySource, Source, row_blocks
from hdcli.core.pca.passes import is_wide
from hdcli.core.pca.projection import Projector, Subspace, squared_residuals
from hdcli.core.preparation import Preparation
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted
from hdcli.options.pca import PcaOptions
from hdcli.tables.store import Store
from hdcli.tables.table import Table

_FEWEST_ROWS_TO_HOLD_OUT = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    projector: Projector
    scores: Source  # (n, k)
    loadings: Floats  # (p, k), of unit length
    variances: Floats  # with the divisor n - 1
    proportions: Floats  # of the whole variance
    total_variance: float
    scalars: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table | Callable[[], Table]] = field(default_factory=dict)
    notices: tuple[str, ...] = ()


def component_names(count: int) -> list[str]:
    return [f"PC{index + 1}" for index in range(count)]


def encoded(projector: Projector, source: Source, workers: Workers) -> Source:
    """The scores. Those of a tall matrix that does not fit in memory may not fit either."""
    if source.in_memory or is_wide(source):
        return ArraySource(projector.encode(source, workers))

    def block_scores(rows: slice) -> Floats:
        return projector.encode(ArraySource(source.read(rows)), workers)

    store = Store(block_scores(slice(0, 1)).shape[1], source.shape[0], "the scores", workers)
    for block in workers.map(block_scores, row_blocks(source)):
        store.append(block)
    return store.finish()


def by_svd(choice: Choice, workers: Workers) -> Fit:
    spectrum, scores = choice.spectrum, None
    if is_wide(spectrum.source):
        components = spectrum.components(choice.count, workers)
        subspace, scores = Subspace(components.loadings), ArraySource(components.scores)
    else:
        subspace = Subspace(spectrum.loadings(choice.count, workers))
    squares, divisor = spectrum.squares[: choice.count], spectrum.source.shape[0] - 1
    return Fit(
        projector=subspace,
        scores=scores or encoded(subspace, spectrum.source, workers),
        loadings=subspace.loadings,
        variances=squares / divisor,
        proportions=squares / spectrum.total,
        total_variance=spectrum.total / divisor,
    )


def by_autoencoder(
    dataset: Dataset, preparation: Preparation, choice: Choice, options: PcaOptions, workers: Workers
) -> Fit:
    from hdcli.core.pca.autoencoder import fit_autoencoder, rows_to_learn_from
    from hdcli.core.pca.training import Design

    source, total = choice.spectrum.source, choice.spectrum.total
    n = source.shape[0]
    if n < _FEWEST_ROWS_TO_HOLD_OUT:
        raise InputError(
            f"--method autoencoder needs {_FEWEST_ROWS_TO_HOLD_OUT} samples to hold some out, not {n}"
        )
    most = rows_to_learn_from(n) - 1
    if (options.count or 0) > most:
        raise InputError(f"-k {options.count} is too many: with rows held out, at most {most} can be judged")
    if not choice.count:
        return replace(
            by_svd(choice, workers), notices=("With no component, there is no autoencoder to train",)
        )
    design = Design(
        rank=min(choice.count, most),
        activation=options.activation or "",
        hidden=options.hidden or 0,
        activate_output=options.activate_output,
        most_steps=options.max_steps or 0,
        seed=options.seed,
    )
    recipe = dataset.recipe(center=options.center, scale=options.scale)
    network, held_out = fit_autoencoder(dataset.matrix.source, recipe, preparation, design, workers)
    scores = network.encode(source, workers)
    # A code unit's share is what it adds to the reconstruction from those before it.
    errors = [
        squared_residuals(
            source, network, ArraySource(scores * (np.arange(design.rank) <= last)), workers
        ).sum()
        for last in range(design.rank)
    ]
    unfinished = (
        f"The autoencoder was still improving after {counted(design.most_steps, 'step')}; see --max-steps"
    )
    return Fit(
        projector=network,
        scores=ArraySource(scores),
        loadings=network.encoder / np.linalg.norm(network.encoder, axis=0),
        variances=np.sum(scores**2, axis=0) / (n - 1),
        proportions=-np.diff(errors, prepend=total) / total,
        total_variance=total / (n - 1),
        scalars={
            "held_out_error": held_out.autoencoder,
            "held_out_error_pca": held_out.pca,
            "n_held_out": held_out.n_rows,
            "steps": held_out.steps,
            "converged": held_out.converged,
        },
        notices=() if held_out.converged else (unfinished,),
    )
