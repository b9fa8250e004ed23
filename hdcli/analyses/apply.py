"""`hd apply`: a saved model on new samples."""

from os import PathLike

from hdcli.analyses.result import Result
from hdcli.core.workers import Workers
from hdcli.errors import InputError, quoted
from hdcli.options.apply import ApplyOptions
from hdcli.options.reading import MatrixOptions
from hdcli.tables.formats import Data
from hdcli.tables.model_file import read_model


def apply(
    model: str | PathLike[str], data: Data, options: ApplyOptions, reading: MatrixOptions, workers: Workers
) -> Result:
    saved = read_model(model)
    if saved.kind == "pca":
        from hdcli.analyses.pca.model import apply_model

        return apply_model(saved, data, options, reading, workers)
    if saved.kind != "lasso":
        raise InputError(
            f"the model {saved.name} is of the unknown kind {quoted(saved.kind)}; try a newer hd"
        )
    if options.reconstruct or options.complete:
        raise InputError(f"--reconstruct and --complete need a pca model, and {saved.name} is from lasso")
    from hdcli.analyses.lasso import model as lasso_model

    return lasso_model.apply_model(saved, data, reading, workers)
