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
    data = tuple(map(_as_data, data)) if isinstance(data, tuple) else _as_data(data)
    for name, value in options.items():
        if declaration(known[name]).metavar == "COL" and _is_column(value, known[name].default == ()):
            data, options[name] = _with_column(data, name, value, bool(options.get("transpose")))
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
    return Results(result, own, workers, data.index if hasattr(data, "iloc") else None)


def _as_data(data: Any) -> Any:
    """Other libraries' tables as frames, and sparse or masked arrays as plain ones."""
    if (
        isinstance(data, list)
        and data
        and all(isinstance(each, str | os.PathLike | pd.DataFrame) for each in data)
    ):
        return data  # several inputs
    if isinstance(data, str | os.PathLike) or hasattr(data, "iloc"):
        return data
    if isinstance(data, dict):
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    try:
        values = np.asanyarray(data.toarray() if hasattr(data, "toarray") else data)
        return np.ma.filled(values.astype(float, copy=False), np.nan) if values.dtype.kind != "c" else values
    except (TypeError, ValueError) as error:
        raise InputError(f"the data must be a frame, a path or an array of numbers ({error})") from None


def _is_column(value: Any, repeatable: bool) -> bool:
    """Values in place of a column's name. For a repeatable option, a sequence of texts holds names."""
    if repeatable:
        return isinstance(value, pd.Series | pd.DataFrame) or np.ndim(value) > 1
    return pd.api.types.is_list_like(value)


def _with_column(data: Any, option: str, values: Any, transposed: bool) -> tuple[pd.DataFrame, str]:
    """A new frame with the values as a column, and that column's name. A series is matched by its index."""
    if isinstance(data, str | os.PathLike | tuple | list) or transposed:
        raise InputError(
            f"{option} must name a column, unless the data is one frame or array with samples in rows"
        )
    frame = pd.DataFrame(data).copy(deep=False)
    values = values.squeeze("columns") if isinstance(values, pd.DataFrame) else values
    if not hasattr(data, "iloc"):
        frame = frame.set_axis(numbered(frame.shape[1]), axis=1)
    if np.shape(values) not in ((len(frame),), (len(frame), 1)):
        raise InputError(f"{option} has the shape {np.shape(values)}, but the data has {len(frame):,} rows")
    if not isinstance(values, pd.Series) or not hasattr(data, "iloc"):
        values = pd.Series(np.ravel(values), frame.index)
    elif not values.index.equals(frame.index):
        if not (values.index.is_unique and frame.index.isin(values.index).all()):
            raise InputError(
                f"the index of {option} does not match the data's; pass an array to match by position"
            )
        values = values.reindex(frame.index)
    for name in (values.name, option):
        if name in frame.columns and frame[name].equals(values):
            return frame, str(name)  # taken from the frame, so it must not stay a feature
    name = option + "_" * (option in frame.columns)
    frame[name] = values
    return frame, name
