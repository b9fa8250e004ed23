"""The compiled loops over the design's columns.

`columns` holds one column of the design in each row, in single or double precision.
Coordinate c is the coefficient of column `slots[c // K]` in output `c % K`.
"""

from hdcli.core.arrays import Bools, Floats, Ints
from hdcli.core.compiled import kernel


@kernel
def products(columns: Floats, slots: Ints, coordinates: Ints, vectors: Floats, out: Floats) -> None:
    """out[m, a] = the column of coordinate a times vectors[m, its output]. `vectors` is (M, K, n)."""
    n_vectors, n_outputs, n = vectors.shape
    for a in range(len(coordinates)):
        z, k = columns[slots[coordinates[a] // n_outputs]], coordinates[a] % n_outputs
        m = 0
        while m + 4 <= n_vectors:  # four at a time, to load the column less often
            v0, v1, v2, v3 = vectors[m, k], vectors[m + 1, k], vectors[m + 2, k], vectors[m + 3, k]
            s0 = s1 = s2 = s3 = 0.0
            for i in range(n):
                s0 += z[i] * v0[i]
                s1 += z[i] * v1[i]
                s2 += z[i] * v2[i]
                s3 += z[i] * v3[i]
            out[m, a], out[m + 1, a], out[m + 2, a], out[m + 3, a] = s0, s1, s2, s3
            m += 4
        for rest in range(m, n_vectors):
            v0, s0 = vectors[rest, k], 0.0
            for i in range(n):
                s0 += z[i] * v0[i]
            out[rest, a] = s0


@kernel
def accumulate(columns: Floats, slots: Ints, coefficients: Floats, eta: Floats) -> None:
    """eta += the columns times the coefficients."""
    n_outputs, n = eta.shape
    for c in range(len(coefficients)):
        if coefficients[c] != 0:
            z, target, b = columns[slots[c // n_outputs]], eta[c % n_outputs], coefficients[c]
            for i in range(n):
                target[i] += b * z[i]


@kernel
def shifted_sums(columns: Floats, weights: Floats, shift: Floats, first: Floats, second: Floats) -> None:
    """Add each column's weighted sums of (z - shift) and of its square."""
    for j in range(len(columns)):
        z, origin, s1, s2 = columns[j], shift[j], 0.0, 0.0
        for i in range(len(weights)):
            deviation = z[i] - origin
            s1 += weights[i] * deviation
            s2 += weights[i] * deviation * deviation
        first[j] += s1
        second[j] += s2


@kernel
def violations(
    descent: Floats, b: Floats, l1: Floats, l2: Floats, bounded: Bools, unit: Floats, out: Floats
) -> float:
    """How far each coordinate is from optimal, in its unit, and the largest of those.

    `descent` is minus the gradient of the loss.
    """
    worst = 0.0
    for c in range(len(b)):
        if b[c] != 0:
            excess = abs(descent[c] - l2[c] * b[c] - (l1[c] if b[c] > 0 else -l1[c]))
        else:
            excess = max((descent[c] if bounded[c] else abs(descent[c])) - l1[c], 0.0)
        out[c] = excess / unit[c]
        worst = max(worst, out[c])
    return worst


@kernel
def penalty(b: Floats, l1: Floats, l2: Floats) -> float:
    total = 0.0
    for c in range(len(b)):
        total += l1[c] * abs(b[c]) + 0.5 * l2[c] * b[c] * b[c]
    return total


@kernel
def penalty_along(
    b: Floats, step: Floats, l1: Floats, l2: Floats, bounded: Bools
) -> tuple[float, float, float]:
    """The penalty's slope and curvature along a step, and the multiple of it at which a sign first changes."""
    slope = curvature = 0.0
    reach = 1e300
    for c in range(len(b)):
        slope += l2[c] * b[c] * step[c]
        curvature += l2[c] * step[c] * step[c]
        if b[c] * step[c] >= 0:
            slope += l1[c] * abs(step[c])
        else:
            slope -= l1[c] * abs(step[c])
            if l1[c] > 0 or bounded[c]:
                reach = min(reach, -b[c] / step[c])
    return slope, curvature, reach


@kernel
def sweep(
    columns: Floats,
    slots: Ints,
    coordinates: Ints,
    n_outputs: int,
    descent: Floats,
    curvature: Floats,
    l1: Floats,
    l2: Floats,
    bounded: Bools,
    b: Floats,
    pull: Floats,
    change: Floats,
) -> None:
    """Coordinate descent on the loss's quadratic model, once over some coordinates of one output.

    It updates `b`, the `change` in eta so far, and `pull`, the curvature times that change. Those two
    and `curvature` set the precision of the sums.
    """
    for c in coordinates:
        z = columns[slots[c // n_outputs]]
        pulled = height = pull.dtype.type(0)
        for i in range(len(z)):
            pulled += z[i] * pull[i]
            height += curvature[i] * z[i] * z[i]
        if height + l2[c] <= 0:
            continue
        free = descent[c] - pulled + height * b[c]
        size = max((free if bounded[c] else abs(free)) - l1[c], 0.0) / (height + l2[c])
        new = size if free > 0 else -size
        step, b[c] = pull.dtype.type(new - b[c]), new
        if step != 0:
            for i in range(len(z)):
                moved = step * z[i]
                change[i] += moved
                pull[i] += moved * curvature[i]
