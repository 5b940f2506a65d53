"""Maximum likelihood for unimodal and bimodal univariate densities, on weighted points."""

import math

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import (
    Matrix,
    Vector,
    compile_helper,
    compile_inlined_helper,
    compile_scalar_kernel,
)
from mixsel.numerics.elementary import compute_exp, compute_log

SINH_ARCSINH, JOHNSON, TWO_PIECE, CONTAMINATED, STUDENT = range(5)
EQUAL_NORMALS, NORMALS, STUDENTS, GENERALISED_NORMALS, TWO_PIECES = range(5, 10)
HEAVY_TAILED = (CONTAMINATED, STUDENT)
UNIMODAL = (TWO_PIECE, JOHNSON, SINH_ARCSINH, *HEAVY_TAILED)
BIMODAL = (EQUAL_NORMALS, NORMALS, STUDENTS, GENERALISED_NORMALS, TWO_PIECES)
MAX_PARAMETERS = 7
WORK_ROWS = 17

# Every shape starts with a location and a log scale. The bounds of its other parameters:
_SHAPE_BOUNDS: dict[int, list[tuple[float, float]]] = {
    SINH_ARCSINH: [(-5, 5), (math.log(0.4), math.log(6))],  # skew, log inverse tail weight
    TWO_PIECE: [(-6, 6), (0, math.log(30))],  # log ratio of the sides' scales, log exponent
    CONTAMINATED: [(-6, 6), (0, math.log(30)), (-12, -2.5)],  # the same, log share of outliers
    JOHNSON: [(-7, 7), (0.05, 2.5)],  # skew, tail weight
    STUDENT: [(-6, 6), (0.01, 1)],  # log ratio of the sides' scales, 1 / nu
    # Bimodal: the logit of the second component's share, and the gap over the sum of the scales.
    # Below a gap of 1, a mixture of two normals is log-concave, and therefore unimodal.
    EQUAL_NORMALS: [(-12, 12), (1, 1e6)],
    NORMALS: [(-12, 12), (1, 1e6), (-12, 12)],  # and the log ratio of the scales
    STUDENTS: [(-12, 12), (1, 1e6), (0.01, 0.5)],  # and 1 / nu
    # And the log exponent.
    GENERALISED_NORMALS: [(-12, 12), (1.1, 1e6), (math.log(2), math.log(30))],
    # And the log ratio of the scales, and a two-piece shape that both components share.
    TWO_PIECES: [(-12, 12), (1.3, 1e6), (-12, 12), (0, math.log(30)), (-1.5, 1.5)],
}
BOUNDS = {
    shape: np.array([(-1e3, 1e3), (-20, 20), *bounds]) for shape, bounds in _SHAPE_BOUNDS.items()
}
"""All are finite, so that no density overflows on standardised points."""


@compile_helper
def _compute_t_log_constant(nu: float) -> float:
    return math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi) / 2


@compile_inlined_helper
def _compute_decay(square: float, power: float, is_student: bool) -> float:
    """-ln of the unnormalised density of a t with nu = `power`, or else |z|^power."""
    log = compute_log(1 + square / power if is_student else square + 1e-300)
    exponent = power / 2 * log
    return (power + 1) / 2 * log if is_student else compute_exp(exponent if exponent < 600 else 600)


@compile_helper
def _compute_log_densities(shape: int, theta: Array, points: Array, out: Array) -> None:
    """The shape's log density at each point. The skewed shapes have their median at theta[0]."""
    location = theta[0]
    scale = math.exp(theta[1])
    log_constant = -0.9189385332046727  # -ln(2 pi) / 2
    if shape in (SINH_ARCSINH, JOHNSON):
        # y = (asinh(a + bz) - asinh a) / tail, or sinh(y) for the first, is standard normal.
        tail = theta[3] if shape == JOHNSON else math.exp(-theta[3])
        skew = theta[2]
        a = math.sinh(skew)
        b = math.cosh(skew) * tail / scale
        for i in range(len(points)):
            u = a + b * (points[i] - location)
            root = math.sqrt(1 + u * u)
            y = compute_log(abs(u) + root)
            y = ((y if u > 0 else -y) - skew) / tail
            jacobian = b / (tail * root)
            if shape == SINH_ARCSINH:
                e = compute_exp(abs(y))
                y = (e - 1 / e) / 2
                jacobian = jacobian * (e + 1 / e) / 2
            out[i] = log_constant + compute_log(jacobian) - y * y / 2
        return
    if shape < EQUAL_NORMALS:
        power = math.exp(theta[3])
        right = 2 * scale / (1 + math.exp(-theta[2]))
        left = 2 * scale - right
        log_peak = -math.log(2 * scale) - math.lgamma(1 + 1 / power)
        if shape == STUDENT:
            power = 1 / theta[3]
            log_peak = _compute_t_log_constant(power) - math.log(scale)
        for i in range(len(points)):
            z = points[i] - location - (left - right) / 2
            z = z / right if z > 0 else -z / left
            out[i] = log_peak - _compute_decay(z * z, power, shape == STUDENT)
        if shape == CONTAMINATED:
            noise = math.exp(theta[4])
            floor = noise / (points[-1] - points[0])
            for i in range(len(points)):
                out[i] = compute_log((1 - noise) * compute_exp(out[i]) + floor)
        return
    share = 1 / (1 + math.exp(-theta[2]))
    second_scale = scale * math.exp(theta[4]) if shape in (NORMALS, TWO_PIECES) else scale
    gap = theta[3] * (scale + second_scale)
    power = 2.0
    right = 1.0
    if shape == STUDENTS:
        power = 1 / theta[4]
        log_constant = _compute_t_log_constant(power)
    elif shape >= GENERALISED_NORMALS:
        power = math.exp(theta[4 if shape == GENERALISED_NORMALS else 5])
        right = 2 / (1 + math.exp(-theta[6])) if shape == TWO_PIECES else 1.0
        gap = theta[3] * (scale * right + second_scale * (2 - right))
        log_constant = -math.log(2) - math.lgamma(1 + 1 / power)
    first_log_peak = log_constant + math.log((1 - share) / scale)
    second_log_peak = log_constant + math.log(share / second_scale)
    for i in range(len(points)):
        y = (points[i] - location + share * gap) / scale
        z = (points[i] - location - (1 - share) * gap) / second_scale
        y = y / (right if y > 0 else 2 - right)
        z = z / (right if z > 0 else 2 - right)
        if shape < STUDENTS:
            y = first_log_peak - y * y / 2
            z = second_log_peak - z * z / 2
        else:
            y = first_log_peak - _compute_decay(y * y, power, shape == STUDENTS)
            z = second_log_peak - _compute_decay(z * z, power, shape == STUDENTS)
        out[i] = (y if y > z else z) + compute_log(1 + compute_exp(-abs(y - z)))


@compile_scalar_kernel
def maximise_likelihood(
    shape: int,
    theta: Vector,
    bounds: Matrix,
    points: Vector,
    weights: Vector,
    target: float,
    work: Matrix,
) -> float:
    """The shape's maximum log-likelihood, updating `theta` in place; it stops early at `target`.

    Damped scoring steps (Berndt, Hall, Hall & Hausman 1974) with numerical scores. A parameter at
    an active bound stays fixed. `work` has WORK_ROWS rows, each longer than the parameters and as
    long as the points; its first MAX_PARAMETERS rows hold the scores.
    """
    p = len(theta)
    m = len(points)
    log_densities = work[7]
    trial_log_densities = work[8]
    trial_theta = work[9]
    system = work[10:]
    best = -np.inf
    damping = 1e-3
    for a in range(p):
        system[a, p] = 0.0
    for _attempt in range(60):
        for a in range(p):
            value = theta[a] + system[a, p]
            value = value if value > bounds[a, 0] else bounds[a, 0]
            trial_theta[a] = value if value < bounds[a, 1] else bounds[a, 1]
        _compute_log_densities(shape, trial_theta, points, trial_log_densities)
        total = 0.0
        for i in range(m):
            total += weights[i] * trial_log_densities[i]
        if total > best:
            gain = total - best
            best = total
            damping = damping / 4
            if best >= target or (gain < 0.02 and damping < 0.1):
                break
            for i in range(m):
                log_densities[i] = trial_log_densities[i]
            for a in range(p):
                theta[a] = trial_theta[a]
                trial_theta[a] += 1e-6
                _compute_log_densities(shape, trial_theta, points, trial_log_densities)
                trial_theta[a] = theta[a]
                for i in range(m):
                    work[a, i] = (trial_log_densities[i] - log_densities[i]) * 1e6
        elif total > best - 1e-3 or damping > 1e4 or best == -np.inf:
            break
        else:
            damping = 8 * damping + 0.02
        for a in range(p):
            for b in range(p + 1):
                total = 0.0
                for i in range(m):
                    total += weights[i] * work[a, i] * (work[b, i] if b < p else 1.0)
                system[a, b] = total
            is_at_bound = theta[a] >= bounds[a, 1] if total > 0 else theta[a] <= bounds[a, 0]
            system[a, a] += 1e30 if is_at_bound else damping * (system[a, a] + 1)
        for a in range(p):  # Gauss-Jordan: the last column becomes the step
            for b in range(p, a - 1, -1):
                system[a, b] /= system[a, a]
            for c in range(p):
                if c != a:
                    for b in range(p, a - 1, -1):
                        system[c, b] -= system[c, a] * system[a, b]
    return best
