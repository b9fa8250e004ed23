"""Sharing the memory budget among the fits that run at once."""

from dataclasses import dataclass, replace

from hdcli.core.lasso.problem import Problem
from hdcli.core.workers import Workers

# A budget that the libraries alone exceed cannot be kept, but small problems should still run under it.
_LEAST_BYTES = 48 * 2**20
_LEAST_ROOM = 12 * 2**20


@dataclass(frozen=True, eq=False)
class Allowance:
    """What one fit may allocate for whatever has a slower way that takes less."""

    room: float
    workers: Workers  # of one thread on this machine; it has the scratch folder

    def require(self, n_bytes: float, purpose: str) -> None:
        if n_bytes > max(self.room, _LEAST_BYTES):
            self.workers.require(n_bytes - self.room + self.workers.spare_memory, purpose)


def available_bytes(problem: Problem, workers: Workers) -> float:
    """What is left beside the matrix, and the names, labels and moments of its rows and columns."""
    n, p = problem.source.shape
    held = 8 * n * p * problem.source.in_memory + 200 * p + 8 * n * (12 + len(problem.y))
    held += 2 * problem.covariates.nbytes
    # The reserve for blocks in flight is counted again below, fit by fit.
    return max(workers.spare_memory + workers.memory / 12 - held, _LEAST_BYTES)


def vector_bytes(n_outputs: int, n: int, p: int) -> int:
    """What a fit cannot do without: some vectors along each side of its design, and a block or two."""
    return 8 * (n * (4 + 10 * n_outputs) + 11 * p) + min(2**23, 16 * n * p)


def shared_out(available: float, each: float, purpose: str, workers: Workers) -> tuple[Workers, Allowance]:
    """The workers with as many threads as there is memory for fits that need `each`, and one fit's allowance."""
    local = Workers(memory=workers.memory, scratch=workers.scratch)
    Allowance(available, local).require(each, purpose)
    threads = int(max(1, min(workers.threads, available // (each + _LEAST_ROOM))))
    return replace(workers, threads=threads), Allowance(max(available / threads - each, _LEAST_ROOM), local)
