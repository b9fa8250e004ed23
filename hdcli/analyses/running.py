"""The workers of a run, from its options."""

from contextlib import AbstractContextManager, nullcontext

from hdcli.core.workers import Tracker, Workers, untracked
from hdcli.limits import usable_cpus, usable_memory
from hdcli.options.running import RunOptions


def open_workers(options: RunOptions, track: Tracker | None = None) -> AbstractContextManager[Workers]:
    local = Workers(
        threads=options.threads or usable_cpus(),
        memory=options.memory_bytes or usable_memory(),
        scratch=options.scratch,
        cluster=options.cluster,
        track=track or untracked,
    )
    if options.cluster is None:
        return nullcontext(local)
    from hdcli.core.cluster import connected

    return connected(local)
