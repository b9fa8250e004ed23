"""Best-subset least squares: exhaustive while the subsets are few, then forward steps with swaps."""

from math import comb

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.compiled import kernel
from hdcli.core.lasso.training import Path, Training

_MOST_SUBSETS = 5_000_000
_MOST_GRAM_COLUMNS = 1000
# A column adds nothing once the others leave less than this share of its variance.
_DEPENDENT = 1e-11
_DEPENDENT_IF_ROUNDED = 1e-5


def exhaustive_size(p: int) -> int:
    """The largest size up to which every subset of p features is tried."""
    size, count = 1, p
    while size < p <= _MOST_GRAM_COLUMNS and (count := count + comb(p, size + 1)) <= _MOST_SUBSETS:
        size += 1
    return size


def best_subsets(training: Training, count: int, previous: Ints | None) -> list[Ints]:
    """The penalised columns chosen at `count` consecutive sizes: from 0, or those after the previous subset's."""
    depth = min(count - 1, exhaustive_size(len(training.penalised)))
    if previous is None:
        chosen = _exhaustive(training, depth) if depth > 1 else [np.empty(0, dtype=int)]
    else:
        chosen = [np.intersect1d(previous, training.penalised)]
    search = _Search(training)
    while len(chosen) < count + (previous is not None):
        chosen.append(search.grown(chosen[-1]))
    return chosen[-count:]


def least_squares(training: Training, subsets: list[Ints]) -> Path:
    parts, root = [], np.sqrt(training.weights)
    used = np.union1d(training.free, np.concatenate(subsets))
    values = training.design.read(used) * root
    for subset in subsets:
        ids = np.union1d(training.free, subset)
        b = np.linalg.lstsq(values[np.searchsorted(used, ids)].T, training.y[0] * root, rcond=1e-9)[0]
        parts.append(Path(ids=ids, coefficients=b[None, None], violations=np.zeros(1)))
    return Path.joined(parts)


def _exhaustive(training: Training, depth: int) -> list[Ints]:
    ids, weights, y = training.ids, training.weights, training.y
    gram, cross = training.design.gram(ids, weights), training.design.correlate(weights * y)[0, ids]
    free = training.factors[ids] == 0
    overlap = gram[np.ix_(~free, free)] @ np.linalg.pinv(gram[np.ix_(free, free)], 1e-12, hermitian=True)
    floor = _DEPENDENT * gram.diagonal()[~free]
    gram = gram[np.ix_(~free, ~free)] - overlap @ gram[np.ix_(free, ~free)]
    state = np.zeros((3, depth + 1, len(gram)))
    state[0, 0], state[1, 0] = cross[~free] - overlap @ cross[free], gram.diagonal()
    gains, best = np.zeros((2, depth + 1)), np.zeros((depth + 2, depth + 1), dtype=int)
    _enumerate(gram, floor, state, gains, best)
    chosen = [np.empty(0, dtype=int)]
    for size in range(1, depth + 1):
        is_better = gains[0, size] > gains[0, :size].max() * (1 + 1e-13)
        chosen.append(training.penalised[best[size, :size]] if is_better else chosen[-1])
    return chosen


@kernel
def _enumerate(gram: Floats, floor: Floats, state: Floats, gains: Floats, best: Ints) -> None:
    """Visit the subsets depth first, with one row of a Cholesky factor for each member.

    At each depth `state` holds every later column's product with the residual, its own residual square, and
    that row. gains[0, s] and best[s] end as the largest explained square with s members, and those members.
    """
    cross, square, factor = state[0], state[1], state[2]
    p, deepest, members, depth = len(gram), len(cross) - 1, best[-1], 0
    while depth >= 0:
        j = members[depth]
        if j == p:
            depth -= 1
            if depth >= 0:
                members[depth] += 1
            continue
        if square[depth, j] > floor[j]:
            gain = gains[1, depth] + cross[depth, j] ** 2 / square[depth, j]
            if gain > gains[0, depth + 1] * (1 + 1e-13):
                gains[0, depth + 1] = gain
                for d in range(depth + 1):
                    best[depth + 1, d] = members[d]
            if depth + 1 < deepest and j + 1 < p:
                pivot = np.sqrt(square[depth, j])
                for later in range(j + 1, p):
                    entry = gram[j, later]
                    for d in range(depth):
                        entry -= factor[d, j] * factor[d, later]
                    factor[depth, later] = entry = entry / pivot
                    cross[depth + 1, later] = cross[depth, later] - entry * cross[depth, j] / pivot
                    square[depth + 1, later] = square[depth, later] - entry * entry
                depth += 1
                gains[1, depth], members[depth] = gain, j + 1
                continue
        members[depth] += 1


class _Search:
    """Adds the column that helps most, then makes the best swap of one column for another while any helps."""

    def __init__(self, training: Training) -> None:
        self._training, self._candidates = training, training.penalised
        self._root = np.sqrt(training.weights)
        free = training.design.read(training.free) * self._root
        _, sizes, basis = np.linalg.svd(free, full_matrices=False)
        self._basis = basis[sizes > 1e-6]
        self._y = self._beyond_free(training.y[0] * self._root)
        # The intercept's part of a column's square is its mean's, which the spread already lacks.
        overlaps = training.design.correlate(np.vstack([free[0], self._basis]) * self._root) ** 2
        variance = training.spread[self._candidates] ** 2
        self._squares = variance + (overlaps[0] - overlaps[1:].sum(axis=0))[self._candidates]
        self._floor = variance * (_DEPENDENT_IF_ROUNDED if training.design.is_rounded else _DEPENDENT)
        self._cross = self._products(self._y)
        self._known: dict[int, tuple[Floats, Floats]] = {}

    def _beyond_free(self, vector: Floats) -> Floats:
        return vector - (self._basis @ vector) @ self._basis

    def _products(self, vector: Floats) -> Floats:
        return self._training.design.correlate((vector * self._root)[None])[0, self._candidates]

    def _column(self, position: int) -> tuple[Floats, Floats]:
        """A candidate's values, and its products with all candidates."""
        if position not in self._known:
            values = self._beyond_free(
                self._training.design.read(self._candidates[[position]])[0] * self._root
            )
            self._known[position] = values, self._products(values)
        return self._known[position]

    def grown(self, subset: Ints) -> Ints:
        members = np.searchsorted(self._candidates, subset).tolist()
        self._known = {position: self._known[position] for position in members if position in self._known}
        residual, gains = self._gains(members, swaps=False)
        if not gains.max(initial=0.0) > 1e-13 * (self._y @ self._y):
            return subset
        members = [*members, int(gains.argmax())]
        before, residual = members, np.inf
        while True:
            lower, gains = self._gains(members, swaps=True)
            if not lower < residual:  # rounding promised a gain that was not there
                return self._candidates[sorted(before)]
            before, residual = members, lower
            leaving, entering = np.unravel_index(gains.argmax(), gains.shape)
            if gains[leaving, entering] <= 1e-9 * residual + 1e-13 * (self._y @ self._y):
                return self._candidates[sorted(members)]
            members = [*members[:leaving], *members[leaving + 1 :], int(entering)]

    def _gains(self, members: list[int], swaps: bool) -> tuple[float, Floats]:
        """The residual square, and its fall for each candidate that is added, or that replaces each member."""
        cross, squares, residual, cost = self._cross, self._squares, self._y, np.zeros(())
        if members:
            values, products = (np.array(part) for part in zip(*map(self._column, members), strict=True))
            inverse = np.linalg.pinv(values @ values.T, 1e-15, hermitian=True)
            b, regressions = inverse @ (values @ self._y), inverse @ products
            residual, cross = residual - b @ values, cross - b @ products
            squares = squares - np.einsum("aj,aj->j", regressions, products)
            if swaps:
                own = inverse.diagonal()[:, None]
                cross, squares = cross + regressions * (b[:, None] / own), squares + regressions**2 / own
                cost = b[:, None] ** 2 / own
        gains = cross**2 / np.where(squares > self._floor, squares, np.inf) - cost
        gains[..., members] = 0.0
        return float(residual @ residual), gains
