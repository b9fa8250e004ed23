"""Matrices in files: the scratch file that takes what memory cannot, and .npy files read in place."""

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ALL, BLOCK_CELLS, Index, as_slice, positions
from hdcli.core.shared_files import SharedFile
from hdcli.core.workers import Workers
from hdcli.errors import InputError, byte_size

T = TypeVar("T")

# One more read costs as much as this many more bytes.
_READ_BYTES = 2**14
# Threads that make these at once spend their time handing over the interpreter lock.
_many_small_reads = threading.Lock()


class OpenFile:
    """Reads by position, so threads can share it. Another process gets it by its path."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> Any:
        return _reopened, (SharedFile.at(self.path),)

    def read_into(self, buffer: Any, offset: int) -> None:
        if os.preadv(self._descriptor, [buffer], offset) != buffer.nbytes:
            raise InputError(f"{self.path} is shorter than it should be; was it cut short?")

    def read(self, size: int, offset: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


def _reopened(file: SharedFile) -> OpenFile:
    return OpenFile(file.checked_path())


@dataclass(frozen=True, eq=False)
class FileSource:
    """A row-major matrix in a file. It is read, not mapped, as mapped pages count against a job's memory."""

    file: OpenFile
    offset: int
    shape: tuple[int, int]
    dtype: Any = np.float64
    in_memory = False

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        n, p = self.shape
        row_bytes = p * np.dtype(self.dtype).itemsize
        if isinstance(rows, slice) and isinstance(columns, slice) and columns.indices(p) == (0, p, 1):
            return self._rows(*rows.indices(n)[:2]).astype(np.float64, copy=False)
        wanted, wanted_columns = positions(rows, n), positions(columns, p)
        block = np.empty((len(wanted), len(wanted_columns)))
        if not block.size:
            return block
        left, right = int(wanted_columns.min()), int(wanted_columns.max()) + 1
        picked, order = as_slice(wanted_columns - left), np.argsort(wanted, kind="stable")
        stretch = wanted[order] // max(1, BLOCK_CELLS // p)
        for group in np.split(order, np.flatnonzero(np.diff(stretch)) + 1):
            here = wanted[group]
            first, last = int(here[0]), int(here[-1]) + 1
            if len(here) * (_READ_BYTES + row_bytes * (right - left) // p) >= (last - first) * row_bytes:
                cells = self._rows(first, last)[as_slice(here - first), left:right]
            else:
                cells = np.empty((len(here), right - left), self.dtype)
                offsets = self.offset + here * row_bytes + left * cells.itemsize
                with _many_small_reads:
                    for line, offset in zip(cells, offsets.tolist(), strict=True):
                        self.file.read_into(line, offset)
            block[as_slice(group)] = cells[:, picked]
        return block

    def _rows(self, first: int, last: int) -> NDArray[Any]:
        cells = np.empty((last - first, self.shape[1]), self.dtype)
        flat = cells.reshape(-1)
        for start in range(0, flat.size, 2**26):  # one read is limited to 2 GiB
            self.file.read_into(
                flat[start : start + 2**26], self.offset + (first * self.shape[1] + start) * cells.itemsize
            )
        return cells


class Scratch:
    """A file without a name, so that it goes with the process however that ends. A cluster needs a name."""

    def __init__(self, workers: Workers, purpose: str, expected_bytes: int = 0) -> None:
        self._folder, self._purpose, self.size = workers.scratch or tempfile.gettempdir(), purpose, 0
        try:
            free = shutil.disk_usage(self._folder).free
            if expected_bytes > free:
                raise self._no_room(f"{byte_size(expected_bytes)} needed, {byte_size(free)} free")
            descriptor, path = tempfile.mkstemp(prefix="hd-", dir=self._folder)
        except OSError as error:
            raise self._no_room(error.strerror) from None
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self.file = OpenFile(path)
        workers.discard(path)

    def append(self, content: Any) -> int:
        """Returns where the content starts."""
        start = self.size
        self.write_at(content, start)
        return start

    def write_at(self, content: Any, offset: int) -> None:
        """Contiguous bytes or a C-ordered array. Threads may write different ranges at once."""
        rest = np.frombuffer(content, np.uint8)
        self.size = max(self.size, offset + len(rest))
        try:
            while len(rest):
                n_written = os.pwrite(self._descriptor, rest.data, offset)
                rest, offset = rest[n_written:], offset + n_written
        except OSError as error:
            raise self._no_room(error.strerror) from None

    def _no_room(self, reason: str | None) -> InputError:
        return InputError(
            f"{self._purpose} fits neither in memory nor in {self._folder} ({reason}); "
            "raise --memory, or name another folder with --scratch"
        )


class Shelf:
    """Keeps things for later passes: in memory while they are few, then in a scratch file."""

    def __init__(self, workers: Workers, purpose: str) -> None:
        self._workers, self._purpose, self._room = workers, purpose, workers.spare_memory // 8
        self._scratch: Scratch | None = None

    def keep(self, thing: T, n_bytes: int) -> Callable[[], T]:
        self._room -= n_bytes
        if self._room >= 0:
            return lambda: thing
        self._scratch = self._scratch or Scratch(self._workers, self._purpose)
        content = pickle.dumps(thing)
        load = partial(self._scratch.file.read, len(content), self._scratch.append(content))
        return lambda: pickle.loads(load())
