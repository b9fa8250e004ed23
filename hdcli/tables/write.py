"""Writing a table in the format that a file's name asks for."""

import os
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from hdcli.core.workers import Workers
from hdcli.errors import InputError
from hdcli.tables.table import Table
from hdcli.tables.text_output import text_pieces

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t", "": None}
_TYPED = (".parquet", ".xlsx")


@dataclass(frozen=True)
class Format:
    extension: str = ""
    codec: str | None = None

    @staticmethod
    def of(path: str) -> "Format":
        stem, extension = os.path.splitext(path.lower())
        codec = _CODECS.get(extension)
        extension = os.path.splitext(stem)[1] if codec else extension
        if extension not in _SEPARATORS and (codec or extension not in _TYPED):
            if os.path.exists(path) and not os.path.isfile(path):
                return Format()  # a pipe may have any name
            raise InputError(
                f"cannot tell the format of {path}; use .csv or .tsv (also .gz, .bz2, .zst), .parquet or .xlsx"
            )
        return Format(extension, codec)


def write_table(table: Table, file: IO[bytes], form: Format, workers: Workers) -> None:
    if form.extension in _TYPED:
        from hdcli.tables.typed_output import with_typed_labels, write_parquet, write_xlsx

        (write_parquet if form.extension == ".parquet" else write_xlsx)(
            with_typed_labels(table), file, workers
        )
        return
    keeps_tabs = table.input_rows is not None and table.input_rows.grid.separator == "\t"
    pieces = text_pieces(table, _SEPARATORS[form.extension] or ("\t" if keeps_tabs else ","), workers)
    if form.codec:
        # All three formats allow members end to end, so the pieces are compressed side by side.
        pieces = workers.map(_compressed, pieces, form.codec)
    for piece in pieces:
        file.write(piece)


def _compressed(piece: bytes, codec: str) -> bytes:
    if codec == "bz2":
        import bz2

        return bz2.compress(piece)
    return pa.Codec(codec, compression_level=1).compress(piece)
