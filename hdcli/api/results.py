"""A result as Python users meet it."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from hdcli.analyses.result import Result
from hdcli.core.workers import Workers
from hdcli.options.base import Options
from hdcli.report.record import record
from hdcli.report.summary import rendered, summary
from hdcli.tables.table import Block, Table
from hdcli.tables.typed_output import to_arrow, with_typed_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results:
    """Printing shows the summary. Each table is an attribute holding a DataFrame, and so is each scalar."""

    def __init__(self, result: Result, options: Sequence[Options], workers: Workers, index: Any) -> None:
        self._result, self._options, self._workers = result, options, workers
        self._index = index  # of the frame that was analysed

    @property
    def tables(self) -> list[str]:
        """The tables' names, the main one first."""
        return list(self._result.tables)

    @property
    def notices(self) -> tuple[str, ...]:
        return self._result.notices

    @property
    def record(self) -> dict[str, Any]:
        """What --json prints."""
        return json.loads(record(self._result, self._options, self._workers))

    def plot(self, color: str | None = None) -> "Figure":
        """What --plot draws."""
        from hdcli.report.figure import draw

        return draw(self._result, color)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._result.tables:
            setattr(self, name, frame := self._labelled(self._result.table(name)))
            return frame
        if name.rstrip("_") in self._result.scalars:
            return self._result.scalars[name.rstrip("_")]
        raise AttributeError(f"this result has no '{name}'; its tables are {', '.join(self.tables)}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._result.tables, *self._result.scalars]

    def __repr__(self) -> str:
        return rendered(summary(self._result)).rstrip("\n")

    def _labelled(self, table: Table) -> pd.DataFrame:
        """Ids and feature names go into the index. Samples of a frame get that frame's own labels back."""
        frame, first = _frame(with_typed_labels(table)), table.names[0]
        if table.input_rows is not None:
            n_levels = len(table.input_rows.grid.index_columns)
            if n_levels and self._index is not None:
                frame = frame.set_index(list(frame.columns[:n_levels])).rename_axis(self._index.names)
            return frame
        id_column = self._result.input.facts.get("id_column")
        if first not in ("feature", "component", id_column or "row"):
            return frame
        labels = pd.Index(frame.iloc[:, 0], name=first)
        if first == "row" and id_column is None:
            labels = pd.Index(labels.astype(int) - 1)
        elif first == id_column and self._index is not None and self._index.nlevels == 1:
            as_text = self._index.astype(str)
            if as_text.is_unique and labels.isin(as_text).all():
                labels = self._index[as_text.get_indexer(labels)]
        return frame.iloc[:, 1:].set_axis(labels.rename(None) if first == "row" else labels)


def _frame(table: Table) -> pd.DataFrame:
    """A block of floats stays one array, whatever its width."""
    pieces = [
        pd.DataFrame(part.source.read(), columns=list(part.names), copy=True)
        if isinstance(part, Block)
        else _typed(Table((part,), table.input_rows if position == 0 else None))
        for position, part in enumerate(table.parts)
    ]
    return pd.concat(pieces, axis=1)


def _typed(table: Table) -> pd.DataFrame:
    columns = to_arrow(table)
    series = [cells.to_pandas() for cells in columns.columns]
    series = [
        each.astype("boolean") if kind == "bool" and each.hasnans else each
        for each, kind in zip(series, columns.schema.types, strict=True)
    ]
    return pd.concat(series, axis=1).set_axis(table.names, axis=1)
