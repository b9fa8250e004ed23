"""What the features are tested against, and the rearrangements that leave the null hypothesis as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.permutations import Relabellings, relabellings

# A column with less than this share of its length outside the span of the earlier ones adds nothing.
_ALIASED = 1e-7


class Confounded(Exception):
    """The covariates already hold (part of) what is to be tested."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """A linear model. Its columns are the intercept and strata, the covariates, and last the tested ones."""

    basis: Floats  # (n, k) orthonormal, spanning those columns in their order
    triangle: Floats  # (q, q) from the tested columns' coefficients to their coordinates in the basis
    n_fixed: int = 0  # leading columns that no rearrangement changes; 0 for one sample, whose signs flip
    groups: Ints | None = None  # codes from 0, the reference first
    target: Floats | None = None
    strata: Ints | None = None
    pairs: tuple[Ints, Ints] | None = None  # the rows of the matrix whose differences are the sample
    center: float = 0.0  # of one sample under the null hypothesis

    @property
    def n_tested(self) -> int:
        return len(self.triangle)

    @property
    def n_nuisance(self) -> int:
        return self.basis.shape[1] - self.n_tested

    @property
    def is_one_sample(self) -> bool:
        return not self.n_fixed

    def response(self, block: Floats) -> Floats:
        """What is tested, from some columns of the matrix."""
        if self.pairs is not None:
            return block[self.pairs[1]] - block[self.pairs[0]]
        return block - self.center if self.center else block

    @property
    def unchanged(self) -> Ints:
        """The observed arrangement, in the form of `arrangements`."""
        n = len(self.basis)
        return (np.ones(n, dtype=int) if self.is_one_sample else np.arange(n))[None]

    def rearranged_basis(self, arrangements: Ints, columns: slice = slice(None)) -> Floats:
        """(columns, arrangements, n)."""
        basis = np.ascontiguousarray(self.basis[:, columns].T)
        return basis[:, None] * arrangements if self.is_one_sample else basis.take(arrangements, axis=1)

    def plan(self, permutations: int, seed: int) -> Relabellings:
        n = len(self.basis)
        if self.is_one_sample:  # a sign flip is a swap within a pair
            return relabellings(np.arange(2 * n) % 2, permutations, seed, np.arange(2 * n) // 2)
        rows_of_a_group_are_alike = self.groups is not None and self.n_nuisance == self.n_fixed
        labels = self.groups if self.groups is not None and rows_of_a_group_are_alike else np.arange(n)
        return relabellings(labels, permutations, seed, self.strata)

    def arrangements(self, plan: Relabellings) -> Ints:
        """(count, n): a sign for each row, or the row of the design that each row takes."""
        n = len(self.basis)
        every = np.empty((plan.count, n), dtype=np.int8 if self.is_one_sample else np.min_scalar_type(n))
        by_label = np.lexsort((plan.labels, plan.strata))
        for piece in plan.pieces:
            labels = plan.read(piece)
            if self.is_one_sample:
                every[piece] = 1 - 2 * labels[:, ::2]
            else:
                takers = np.argsort(plan.strata * n + labels, axis=1, kind="stable")
                np.put_along_axis(every[piece], takers, by_label[None], axis=1)
        return every


def one_sample_design(n: int, center: float) -> Design:
    return Design(basis=np.full((n, 1), n**-0.5), triangle=np.array([[n**0.5]]), center=center)


def paired_design(reference_rows: Ints, other_rows: Ints) -> Design:
    return replace(one_sample_design(len(other_rows), 0.0), pairs=(reference_rows, other_rows))


def model_design(
    *,
    groups: Ints | None = None,
    target: Floats | None = None,
    covariates: Sequence[Floats] = (),
    strata: Ints | None = None,
) -> Design:
    """Of groups or a target. Each covariate is a matrix of one or more columns; aliased ones are left out."""
    tested = indicators(groups)[:, 1:] if groups is not None else np.reshape(np.asarray(target), (-1, 1))
    fixed = indicators(np.zeros(len(tested), dtype=int) if strata is None else strata)
    basis = fixed / np.sqrt(fixed.sum(axis=0))
    for covariate in covariates:
        basis = _extended(basis, covariate)
    n_nuisance = basis.shape[1]
    basis = _extended(basis, tested)
    if basis.shape[1] < n_nuisance + tested.shape[1]:
        raise Confounded
    return Design(
        basis=basis,
        triangle=np.triu(basis[:, n_nuisance:].T @ (tested - tested.mean(axis=0))),
        n_fixed=fixed.shape[1],
        groups=groups,
        target=target,
        strata=strata,
    )


def indicators(codes: Ints) -> Floats:
    return (codes[:, None] == np.arange(codes.max() + 1)).astype(float)


def _extended(basis: Floats, columns: Floats) -> Floats:
    """By Gram-Schmidt, with a second pass to remove the rounding of the first."""
    for column in columns.T:
        centred = column - column.mean()
        rest = centred - basis @ (centred @ basis)
        rest -= basis @ (rest @ basis)
        length = np.linalg.norm(rest)
        if length > _ALIASED * np.linalg.norm(centred) and np.ptp(column) > 0:
            basis = np.column_stack([basis, rest / length])
    return basis
