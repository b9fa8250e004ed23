from typing import TYPE_CHECKING, Annotated

from hdcli.cli.command import Argument, File, command
from hdcli.options.plot import Kind, PlotOptions
from hdcli.options.reading import MatrixOptions

if TYPE_CHECKING:
    from hdcli.analyses.result import Result
    from hdcli.core.workers import Workers


@command(
    examples=[
        "hd plot heatmap sample_data/khan.csv --color tumor -o heatmap.png",
        "hd plot heatmap sample_data/khan.csv --top-variable 50 --order cluster -o top.pdf",
        "hd plot profile sample_data/khan.csv --top-variable 30 --color tumor -o profile.svg",
    ],
    figure_only=True,
)
def plot(
    kind: Annotated[Kind, Argument(metavar="KIND", help="heatmap or profile.")],
    file: File,
    options: PlotOptions,
    reading: MatrixOptions,
    workers: "Workers",
) -> "Result":
    """Draw the matrix as a heatmap or as profiles.

    A heatmap has a row of colours for each sample. A profile plot has a curve over the features for each.
    """
    from hdcli.analyses.plot import plot

    return plot(kind, file, options, reading, workers)
