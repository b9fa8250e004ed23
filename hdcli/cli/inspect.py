from typing import TYPE_CHECKING

from hdcli.cli.command import File, command
from hdcli.options.inspect import InspectOptions
from hdcli.options.reading import MatrixOptions

if TYPE_CHECKING:
    from hdcli.analyses.result import Result
    from hdcli.core.workers import Workers


@command(
    examples=[
        "hd inspect sample_data/hitters.csv",
        "hd inspect sample_data/khan.csv --top-variable 500 -o khan.parquet",
    ],
    figure=False,
)
def inspect(file: File, options: InspectOptions, reading: MatrixOptions, workers: "Workers") -> "Result":
    """Show how a file is read, and convert it.

    Writes the matrix as an analysis would see it: id, labels, then features.
    """
    from hdcli.analyses.inspect import inspect

    return inspect(file, options, reading, workers)
