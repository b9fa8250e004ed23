"""What both kinds of input become."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdcli.analyses.result import Input
from hdcli.core.arrays import Floats, Ints, Texts
from hdcli.core.blocks import ALL, Index
from hdcli.tables.table import Table

Coded = tuple[Texts, Ints]  # the different values of a column, and each row's position among them


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    values: Floats
    se: Floats
    input: Input
    notices: tuple[str, ...]
    table: Callable[[dict[str, Floats]], Table]  # the estimates' own columns, followed by these
    names: Callable[[Ints], Texts]  # of a few rows, for people
    coded: Callable[[str], Coded]  # a column, for colouring the figure
    column: str = "column mean"
    groups: Coded | None = None
    bounds: Floats | None = None
    truth: Floats | None = None

    @cached_property
    def members(self) -> list[Index]:
        return members_of(self.groups)


def members_of(groups: Coded | None) -> list[Index]:
    """The rows of each group; without groups, all rows as one."""
    if groups is None:
        return [ALL]
    _, codes = groups
    return list(np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]))
