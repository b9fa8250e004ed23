"""Calling an analysis with Python's arguments."""

import os
from collections.abc import Sequence
from dataclasses import fields
from importlib import import_module
from inspect import isclass, signature
from typing import Any

import numpy as np
import pandas as pd

from hdcli.analyses.running import open_workers
from hdcli.api.results import Results
from hdcli.core.workers import blas_threads
from hdcli.errors import InputError
from hdcli.options.base import Options, declaration
from hdcli.options.running import RunOptions
from hdcli.tables.destinations import Destinations, check_destinations
from hdcli.tables.grid import numbered
from hdcli.tables.names import closest


def run(command: str, arguments: Sequence[Any], options: dict[str, Any]) -> Results:
    analyse = getattr(import_module(f"hdcli.analyses.{command}"), command)
    annotations = [each.annotation for each in signature(analyse).parameters.values()]
    groups = [each for each in annotations if isclass(each) and issubclass(each, Options)]
    known = {each.name: each for group in (*groups, RunOptions) for each in fields(group)}
    options = {f"{name}_" if f"{name}_" in known else name: value for name, value in options.items()}
    for name in options.keys() - known.keys():
        close = closest(list(known), name)
        raise TypeError(
            f"{command}() has no option '{name}'" + (f"; did you mean '{close}'?" if close else "")
        )
    *leading, data = arguments
    index = getattr(data, "index", None) if hasattr(data, "iloc") else None
    for name, value in options.items():
        if declaration(known[name]).metavar == "COL" and _is_column(value, known[name].default == ()):
            data, options[name] = _with_column(data, name, value)
    *own, running = (
        group(**{each.name: options.get(each.name) for each in fields(group)})
        for group in (*groups, RunOptions)
    )
    paths = [os.fspath(each) for each in arguments if isinstance(each, str | os.PathLike)]
    paths += [path for group in own for path in group.files("input")]
    check_destinations([path for group in own for path in group.files("output")], paths)
    assert isinstance(running, RunOptions)
    with open_workers(running) as workers, blas_threads(workers.threads):
        result = analyse(*leading, data, *own, workers)
        for name in result.tables if workers.cluster else ():
            result.table(name)  # while the cluster is still there
    with Destinations() as destinations:
        for path, content in result.files.items():
            with destinations.open(path) as file:
                file.write(content)
    return Results(result, own, workers, index)


def _is_column(value: Any, repeatable: bool) -> bool:
    """Values in place of a column's name. For a repeatable option, a list holds names."""
    return isinstance(value, pd.Series | np.ndarray | pd.Categorical) or (
        isinstance(value, list) and not repeatable
    )


def _with_column(data: Any, option: str, values: Any) -> tuple[pd.DataFrame, str]:
    """A new frame with the values as a column, and that column's name. A series is matched by its index."""
    if isinstance(data, str | os.PathLike | tuple):
        raise InputError(f"{option} must name a column, unless the data is one frame or array")
    frame = pd.DataFrame(data)
    if not hasattr(data, "iloc"):
        frame, values = frame.set_axis(numbered(frame.shape[1]), axis=1), np.asarray(values)
    if len(values) != len(frame):
        raise InputError(f"{option} has {len(values):,} values, but the data has {len(frame):,} rows")
    name = option
    if isinstance(values, pd.Series):
        if not values.index.equals(frame.index) and not (
            values.index.is_unique and frame.index.isin(values.index).all()
        ):
            raise InputError(
                f"the index of {option} does not match the data's; pass an array to match by position"
            )
        if values.name in frame.columns:
            name = values.name  # taken from the frame, so it must not stay a feature
    frame = frame.copy(deep=False)
    frame[name] = values
    return frame, str(name)
