"""A fitted PCA as it meets samples, be they its own or new ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hdcli.analyses.pca.fit import component_names, encoded
from hdcli.analyses.sample_tables import samples_beside
from hdcli.core.arrays import Floats
from hdcli.core.blocks import Source, long_side_blocks, row_blocks
from hdcli.core.pca.projection import Projector, Rebuilt, Subspace, squared_residuals
from hdcli.core.preparation import Preparation
from hdcli.core.workers import TableSizes, Workers
from hdcli.errors import counted, listed
from hdcli.options.pca import PcaOptions
from hdcli.tables.matrix import Matrix
from hdcli.tables.table import Table

if TYPE_CHECKING:
    from hdcli.options.apply import ApplyOptions


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """Samples under a fit."""

    matrix: Matrix  # the features that the fit uses, before their preparation
    prepared: Source
    preparation: Preparation
    projector: Projector
    scores: Source
    whitening: Floats  # from the training scores
    whiten: bool
    workers: Workers

    @cached_property
    def written_scores(self) -> Source:
        return encoded(Subspace(self.whitening), self.scores, self.workers) if self.whiten else self.scores

    @cached_property
    def t2(self) -> Floats:
        """Hotelling's squared distance from the centre, within the components."""
        whitened = (self.scores.read(rows) @ self.whitening for rows in row_blocks(self.scores))
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block in whitened])

    @cached_property
    def residual_distance(self) -> Floats:
        return np.sqrt(squared_residuals(self.prepared, self.projector, self.scores, self.workers))

    def tables(self, options: "PcaOptions | ApplyOptions") -> dict[str, Table | Callable[[], Table]]:
        """A matrix that an option asks for comes first, as the main table."""
        names, tables = component_names(self.scores.shape[1]), {}
        front = samples_beside(self.matrix, [*names, "t2", "residual_distance"])
        for name in _rebuilt_tables(options):
            rebuilt = Rebuilt(
                self.matrix.source, self.projector, self.scores, self.preparation, name == "completed"
            )
            tables[name] = front.with_block(self.matrix.features, rebuilt)
        return {
            **tables,
            "scores": front.with_block(names, self.written_scores),
            "distances": lambda: front.with_columns(
                {"t2": self.t2, "residual_distance": self.residual_distance}
            ),
        }


def table_sizes(matrix: Matrix, count: int, options: "PcaOptions | ApplyOptions") -> TableSizes:
    """Of `Projection.tables`, with at least `count` components."""
    (n, p), front = matrix.shape, 1 + len(matrix.labels)
    return {**dict.fromkeys(_rebuilt_tables(options), (n, front + p)), "scores": (n, front + count)}


def _rebuilt_tables(options: "PcaOptions | ApplyOptions") -> list[str]:
    return ["completed"] * options.complete + ["reconstruction"] * options.reconstruct


def empty_rows(matrix: Matrix, workers: Workers) -> tuple[str, ...]:
    """A notice on samples with no observed cell."""
    empty, blocks = np.ones(matrix.shape[0], dtype=bool), long_side_blocks(matrix.source)
    parts = workers.map(lambda where: np.isnan(matrix.source.read(*where)).all(axis=1), blocks)
    for (rows, _), part in zip(blocks, parts, strict=True):
        empty[rows] &= part
    ids = matrix.ids[empty]
    if not len(ids):
        return ()
    return (f"{counted(len(ids), 'sample')} with no value, placed at the centre: {listed(ids)}",)
