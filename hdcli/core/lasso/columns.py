"""The working set's columns: the only part of the design that the solver touches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import BLOCK_CELLS, spans
from hdcli.core.lasso import kernels
from hdcli.core.lasso.families import Curvature


@dataclass(frozen=True, eq=False)
class Columns:
    """Column j of the working set is row `slots[j]` of `values`. Coordinates are as in `kernels`."""

    values: Floats
    slots: Ints

    def products(self, coordinates: Ints, vectors: Floats) -> Floats:
        out = np.empty((len(vectors), len(coordinates)))
        kernels.products(self.values, self.slots, coordinates, vectors, out)
        return out

    def combine(self, coefficients: Floats, like: Floats) -> Floats:
        """The linear predictor of the coefficients, shaped as `like`."""
        eta = np.zeros(like.shape)
        kernels.accumulate(self.values, self.slots, coefficients, eta)
        return eta

    def hessian_rows(self, wanted: Ints, against: Ints, curvature: Curvature) -> Floats:
        n_outputs, n = curvature.diagonal.shape
        out = np.empty((len(wanted), len(against)))
        # The weighted columns should stay in cache while the others go by.
        for part in spans(len(wanted), max(4, 2**16 // (n_outputs * n) // 4 * 4)):
            column, output = np.divmod(wanted[part], n_outputs)
            z = self.values[self.slots[column]]
            if curvature.coupling is None:
                vectors = (z * curvature.diagonal)[:, None]
            else:
                vectors = (z * -curvature.coupling[output])[:, None] * curvature.coupling
                vectors[np.arange(len(z)), output] += z * curvature.diagonal[output]
            kernels.products(self.values, self.slots, against, vectors, out[part])
        return out

    def hessian(self, coordinates: Ints, curvature: Curvature) -> Floats:
        """The coordinates come sorted by output."""
        n_outputs, n = curvature.diagonal.shape
        column, output = np.divmod(coordinates, n_outputs)
        edges = np.searchsorted(output, np.arange(n_outputs + 1))
        hessian = np.zeros((len(column), len(column)))
        for rows in spans(n, max(512, BLOCK_CELLS // len(column))):
            z = self.values[self.slots[column], rows]
            for k, own in enumerate(map(slice, edges, edges[1:])):
                weighted = z[own] * np.sqrt(curvature.diagonal[k, rows])
                hessian[own, own] += weighted @ weighted.T
            if curvature.coupling is not None:
                weighted = z * curvature.coupling[output, rows]
                hessian -= weighted @ weighted.T
        return hessian


@dataclass(frozen=True, eq=False)
class StreamedColumns:
    """A working set too tall for memory. Each operation is a pass over its blocks of rows."""

    blocks: Callable[[], Iterator[tuple[slice, Columns]]]

    def products(self, coordinates: Ints, vectors: Floats) -> Floats:
        parts = (block.products(coordinates, vectors[:, :, rows].copy()) for rows, block in self.blocks())
        return sum(parts, np.zeros(()))

    def combine(self, coefficients: Floats, like: Floats) -> Floats:
        return np.hstack([block.combine(coefficients, like[:, rows]) for rows, block in self.blocks()])

    def hessian_rows(self, wanted: Ints, against: Ints, curvature: Curvature) -> Floats:
        parts = (block.hessian_rows(wanted, against, _on(curvature, rows)) for rows, block in self.blocks())
        return sum(parts, np.zeros(()))

    def hessian(self, coordinates: Ints, curvature: Curvature) -> Floats:
        return sum(
            (block.hessian(coordinates, _on(curvature, rows)) for rows, block in self.blocks()), np.zeros(())
        )


def _on(curvature: Curvature, rows: slice) -> Curvature:
    return Curvature(
        curvature.diagonal[:, rows], None if curvature.coupling is None else curvature.coupling[:, rows]
    )
