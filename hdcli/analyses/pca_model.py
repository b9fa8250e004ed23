"""A fitted PCA as it meets samples, be they its own or new ones, and as a saved model."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from hdcli.analyses.loading import Dataset
from hdcli.analyses.pca_methods import component_names, encoded
from hdcli.analyses.result import Result
from hdcli.analyses.sample_tables import samples_beside
from hdcli.analyses.saved_models import fitted_model, read_new_samples
from hdcli.core.arrays import Floats
from hdcli.core.blocks import ALL, ArraySource, Source, long_side_blocks, row_blocks
from hdcli.core.pca.network import Network
from hdcli.core.pca.ppca import Ppca
from hdcli.core.pca.projection import Projector, Rebuilt, Subspace, squared_residuals
from hdcli.core.preparation import Preparation
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted, listed, quoted
from hdcli.options.apply import ApplyOptions
from hdcli.options.pca import PcaOptions
from hdcli.options.reading import MatrixOptions
from hdcli.tables.formats import Data
from hdcli.tables.matrix import Matrix
from hdcli.tables.model_file import Model, damaged, model_bytes
from hdcli.tables.table import Table

_PROJECTORS: dict[str, Any] = {"svd": Subspace, "ppca": Ppca, "autoencoder": Network}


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

    def tables(self, options: PcaOptions | ApplyOptions) -> dict[str, Table | Callable[[], Table]]:
        """A matrix that an option asks for comes first, as the main table."""
        names, tables = component_names(self.scores.shape[1]), {}
        front = samples_beside(self.matrix, [*names, "t2", "residual_distance"])
        for name, wanted in (("completed", options.complete), ("reconstruction", options.reconstruct)):
            if wanted:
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


def saved(dataset: Dataset, projection: Projection) -> bytes:
    projector: Any = projection.projector
    parts = {each.name: getattr(projector, each.name) for each in fields(projector)}
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    settings = {
        "method": next(name for name, kind in _PROJECTORS.items() if isinstance(projector, kind)),
        "projector": {name: part for name, part in parts.items() if name not in arrays},
        "whiten": projection.whiten,
        "n_samples": projection.scores.shape[0],
        "median_residual_distance": np.median(projection.residual_distance),
    }
    arrays["whitening"] = projection.whitening
    return model_bytes(fitted_model("pca", dataset, projection.preparation, settings, arrays))


def apply_model(
    model: Model, data: Data, options: ApplyOptions, reading: MatrixOptions, workers: Workers
) -> Result:
    projector, whitening = _restored(model, workers)
    method = model.settings["method"]
    if options.complete and method != "ppca":
        raise InputError(
            f"--complete needs a model of --method ppca, and {model.name} is of --method {method}"
        )
    new = read_new_samples(model, data, reading, workers, takes_gaps=method == "ppca")
    matrix = new.dataset.matrix
    projection = Projection(
        matrix=matrix,
        prepared=new.prepared,
        preparation=model.preparation,
        projector=projector,
        scores=encoded(projector, new.prepared, workers),
        whitening=whitening,
        whiten=model.settings["whiten"],
        workers=workers,
    )
    return Result(
        command="apply",
        input=new.dataset.input,
        tables=projection.tables(options),
        scalars={
            "model": "pca",
            "method": method,
            "n_components": len(whitening),
            "n_training_samples": model.settings["n_samples"],
            "median_residual_distance": np.median(projection.residual_distance),
            "training_median_residual_distance": model.settings["median_residual_distance"],
        },
        notices=(*new.dataset.notices, *(empty_rows(matrix, workers) if new.dataset.has_gaps else ())),
        details=projection,
    )


def _restored(model: Model, workers: Workers) -> tuple[Projector, Floats]:
    """One trial sample shows whether the model's parts fit together."""
    try:
        arrays, settings = dict(model.arrays), model.settings
        whitening = arrays.pop("whitening")
        projector = _PROJECTORS[settings["method"]](**arrays, **settings["projector"])
        trial = np.zeros((1, len(model.preparation.kept)))
        scores = projector.encode(ArraySource(trial), workers)
        np.subtract(trial, projector.decode(scores @ whitening, ALL))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(model.name, quoted(error)) from None
    return projector, whitening
