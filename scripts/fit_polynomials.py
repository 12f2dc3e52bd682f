"""Derive the constants of src/lanewise/_device_library/float_formats.py and print them.

Each polynomial is a minimax fit by the Remez exchange, weighted so that the error is relative to the whole
function. Coefficients are rounded one at a time, lowest first, and the rest are fitted again to make up for it.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, getcontext

getcontext().prec = 90
GRID_POINTS = 1500
SERIES_TERMS = 110


def evaluate(coefficients: list[Decimal], z: Decimal) -> Decimal:
    total = Decimal(0)
    for coefficient in reversed(coefficients):
        total = total * z + coefficient
    return total


def series(term: Callable[[int], Decimal]) -> Callable[[Decimal], Decimal]:
    coefficients = [term(n) for n in range(SERIES_TERMS)]
    return lambda z: evaluate(coefficients, z)


sin_tail = series(lambda n: Decimal(-((-1) ** n)) / math.factorial(2 * n + 3))
cos_tail = series(lambda n: Decimal(-((-1) ** n)) / math.factorial(2 * n + 2))


def tan_tail(z: Decimal) -> Decimal:
    return (sin_tail(z) - cos_tail(z)) / (1 + z * cos_tail(z))


def atan_tail(z: Decimal) -> Decimal:
    """(atan(x) - x) / x^3 for z = x^2, with the angle halved once so that the series converges at 1."""
    shrink = 1 / (1 + (1 + z).sqrt())
    half_angle = evaluate([Decimal((-1) ** n) / (2 * n + 1) for n in range(SERIES_TERMS)], z * shrink**2)
    return (2 * shrink * half_angle - 1) / z


@dataclass
class Fit:
    """A polynomial P on [low, high] that stands for `tail` in the function `head(z) + factor(z) * tail(z)`."""

    tail: Callable[[Decimal], Decimal]
    head: Callable[[Decimal], Decimal | int]
    factor: Callable[[Decimal], Decimal]
    low: float
    high: float
    terms: tuple[int, int]  # for f32 and for f64


QUADRANT = 0.83**2  # a little over (pi / 4)^2, since the nearest quadrant is itself found with rounding
LOG_RANGE = 0.1716**2
FITS = {
    "sin": Fit(sin_tail, lambda z: 1, lambda z: z, 0, QUADRANT, (3, 6)),
    "cos": Fit(cos_tail, lambda z: 1, lambda z: z, 0, QUADRANT, (4, 7)),
    "tan": Fit(tan_tail, lambda z: 1, lambda z: z, 0, QUADRANT, (7, 15)),
    "exp": Fit(series(lambda n: Decimal(1) / math.factorial(n + 2)), lambda r: 1, lambda r: r, -0.347, 0.347, (5, 10)),
    "log": Fit(series(lambda n: Decimal(2) / (2 * n + 3)), lambda z: 2, lambda z: z, 0, LOG_RANGE, (3, 7)),
    "fine_log": Fit(series(lambda n: Decimal(2) / (2 * n + 5)), lambda z: 2, lambda z: z * z, 0, LOG_RANGE, (3, 7)),
    "asin": Fit(
        series(lambda n: Decimal(math.comb(2 * n + 2, n + 1)) / (4 ** (n + 1) * (2 * n + 3))),
        lambda z: 1,
        lambda z: z,
        0,
        0.25,
        (5, 12),
    ),
    "atan": Fit(atan_tail, lambda z: 1, lambda z: z, 0, 1, (8, 20)),
}


def solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Solve the linear system whose augmented matrix is `rows`."""
    for column in range(len(rows)):
        rows[column:] = sorted(rows[column:], key=lambda row: -abs(row[column]))
        pivot = [entry / rows[column][column] for entry in rows[column]]
        rows = [[entry - row[column] * step for entry, step in zip(row, pivot)] for row in rows]
        rows[column] = pivot
    return [row[-1] for row in rows]


def alternating_peaks(errors: list[Decimal], count: int) -> list[int]:
    peaks = [0]
    for index, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(samples: list[tuple[Decimal, Decimal, Decimal]], terms: int) -> list[Decimal]:
    """The minimax polynomial through (point, value, weight) samples."""
    # The first nodes are lopsided, so that none falls where a symmetric weight vanishes.
    nodes = [(len(samples) - 1) * (3 * n + 1) // (3 * terms + 3) for n in range(terms + 1)]
    for _ in range(12):
        chosen = [samples[node] for node in nodes]
        rows = [
            [z**k for k in range(terms)] + [(-1) ** n / weight, value] for n, (z, value, weight) in enumerate(chosen)
        ]
        coefficients = solve(rows)[:-1]
        nodes = alternating_peaks(
            [(evaluate(coefficients, z) - value) * weight for z, value, weight in samples], terms + 1
        )
    return coefficients


def fit_rounded(fit: Fit, terms: int, to_format: Callable[[Decimal], float]) -> tuple[list[float], Decimal]:
    """The rounded coefficients, and the greatest relative error that they leave."""
    fractions = [(1 - math.cos(math.pi * (n + 0.5) / GRID_POINTS)) / 2 for n in range(GRID_POINTS)]
    points = [Decimal(fit.low + (fit.high - fit.low) * fraction) for fraction in fractions]
    values = [fit.tail(z) for z in points]
    samples = [(z, v, abs(fit.factor(z) / (fit.head(z) + fit.factor(z) * v))) for z, v in zip(points, values)]
    rounded: list[float] = []
    exact = remez(samples, terms)
    for done in range(terms):
        # Dividing by z leaves a pole inside a range that spans zero, so there the first fit has to serve.
        rounded.append(to_format(exact[done] if fit.low < 0 else remez(samples, terms - done)[0]))
        samples = [(z, (value - Decimal(rounded[-1])) / z, weight * abs(z)) for z, value, weight in samples]
    return rounded, max(abs(value * weight) for _, value, weight in samples)


def to_single(value: Decimal) -> float:
    return float(f"{struct.unpack('f', struct.pack('f', value))[0]:.9g}")


def scaled_pi(bits: int) -> int:
    """pi * 2^bits, by Machin's formula."""
    guard = 32

    def arccot(x: int) -> int:
        return sum((-1) ** n * ((1 << bits + guard) // ((2 * n + 1) * x ** (2 * n + 1))) for n in range(bits // 4))

    return (16 * arccot(5) - 4 * arccot(239)) >> guard


def main() -> None:
    for index, (name, to_format) in enumerate([("f32", to_single), ("f64", float)]):
        print(f"# {name}")
        for function, fit in FITS.items():
            coefficients, error = fit_rounded(fit, fit.terms[index], to_format)
            print(f"{function}={tuple(coefficients)},  # relative error {error:.1e}")
    print(f"# pi * 2^1280\n{scaled_pi(1280):x}")
    print(f"# ln(2) * 2^128\n{int(Decimal(2).ln() * 2**128):x}")


if __name__ == "__main__":
    main()
