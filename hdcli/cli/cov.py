from typing import TYPE_CHECKING

from hdcli.cli.command import File, command
from hdcli.options.cov import CovOptions
from hdcli.options.reading import MatrixOptions

if TYPE_CHECKING:
    from hdcli.analyses.result import Result
    from hdcli.core.workers import Workers


@command(
    examples=[
        "hd cov sample_data/khan.csv --top-variable 200 -o cov.csv",
        "hd cov sample_data/khan.csv --top-variable 200 --precision -o inverse.csv",
        "hd cov sample_data/khan_test.csv --top-variable 50 --method ledoit-wolf",
    ],
    color=False,
)
def cov(file: File, options: CovOptions, reading: MatrixOptions, workers: "Workers") -> "Result":
    """Estimate a covariance matrix that can be inverted.

    The default is Ledoit and Wolf's nonlinear shrinkage, for any number of features.
    """
    from hdcli.analyses.cov import cov

    return cov(file, options, reading, workers)
