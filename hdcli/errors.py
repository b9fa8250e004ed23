"""The errors that `hd` expects, and the phrases that messages share."""

from collections.abc import Collection
from itertools import islice


class HdError(Exception):
    """A run that could not finish, for a reason that the message gives (exit code 1)."""


class InputError(HdError, ValueError):
    """Bad usage or input (exit code 2). The message names the place, the value and the flag that helps."""


def quoted(text: object, limit: int = 60) -> str:
    """Users' text inside a message: quoted, on one line and of bounded length."""
    line = str(text).replace("\r", "\\r").replace("\n", "\\n")
    return f"'{line}'" if len(line) <= limit else f"'{line[:limit]}...'"


def listed(names: Collection[object], limit: int = 5) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(quoted(name) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def byte_size(n_bytes: float) -> str:
    """'512 MiB', '1.5 GiB'."""
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.0f} MiB"


_UNPRINTABLE = dict.fromkeys(
    [*range(0x0A), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)],
    "?",
)


def printable(text: str) -> str:
    """Without the control characters by which users' text could steer a terminal."""
    return text.translate(_UNPRINTABLE)
