"""`hd inspect`: the matrix as an analysis would see it."""

from dataclasses import dataclass, replace

import numpy as np

from hdcli.analyses.loading import settle
from hdcli.analyses.missing import Gaps
from hdcli.analyses.result import Result
from hdcli.core.blocks import long_side_blocks
from hdcli.core.preparation import fit_preparation
from hdcli.core.workers import Workers
from hdcli.options.inspect import InspectOptions
from hdcli.options.reading import MatrixOptions
from hdcli.tables.formats import Data
from hdcli.tables.matrix import Matrix
from hdcli.tables.read_matrix import read_matrix


@dataclass(frozen=True, eq=False)
class InspectDetails:
    matrix: Matrix


def inspect(data: Data, options: InspectOptions, reading: MatrixOptions, workers: Workers) -> Result:
    as_read = read_matrix(data, reading, workers)
    shown = replace(as_read, doubts=()).noting(*as_read.doubts)
    dataset = settle(shown, reading, workers, gaps=Gaps(keep=True, fill=True))
    matrix = dataset.matrix
    if reading.missing or reading.top_variable:
        preparation = fit_preparation(matrix.source, dataset.recipe(), workers, dataset.moments)
        matrix = replace(
            matrix, source=preparation.apply(matrix.source), features=matrix.features[preparation.kept]
        )

    def block_range(where: tuple[slice, slice]) -> tuple[float, float]:
        block = matrix.source.read(*where)
        return np.fmin.reduce(block, axis=None), np.fmax.reduce(block, axis=None)

    ranges = np.array(list(workers.map(block_range, long_side_blocks(matrix.source))))
    return Result(
        command="inspect",
        input=dataset.input,
        tables={"matrix": matrix.sample_table().with_block(matrix.features, matrix.source)},
        scalars={
            "n_samples": matrix.shape[0],
            "n_features": matrix.shape[1],
            "minimum": np.fmin.reduce(ranges[:, 0]),
            "maximum": np.fmax.reduce(ranges[:, 1]),
            "n_doubts": len(as_read.doubts),
        },
        notices=dataset.notices,
        details=InspectDetails(matrix),
    )
