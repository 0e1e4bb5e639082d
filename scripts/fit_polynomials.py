"""Prints kernels/tuned/polynomials.h: Chebyshev fits, at 60 digits, of the smooth parts of exp, log and erf.

Usage: python scripts/fit_polynomials.py | clang-format > kernels/tuned/polynomials.h
"""

from collections.abc import Callable

import mpmath as mp

HEADER = """#pragma once

// Written by scripts/fit_polynomials.py. Coefficients go from the highest power down.
namespace milrun::tuned {

template <class T>
struct Polynomials;
"""


def exp_rest(r: mp.mpf) -> mp.mpf:
    """(exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2."""
    return mp.hyp1f1(1, 3, r) / 2


def log_rest(f: mp.mpf) -> mp.mpf:
    """(log(1 + f) - f) / f^2 for |f| <= 1 / 3."""
    return -mp.hyp2f1(1, 2, 3, -f) / 2


def erf_near_zero(square: mp.mpf) -> mp.mpf:
    """erf(x) / x as a function of x^2, for |x| <= 1."""
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def normal_tail(v: mp.mpf) -> mp.mpf:
    """P(Z > a) * exp(a^2 / 2) * (a + 4) as a function of v = (a - 4) / (a + 4), for a >= 0."""
    a = 4 * (1 + v) / (1 - v)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + 4)


def log_of_near_tail(a: mp.mpf) -> mp.mpf:
    """(log2(P(Z > a)) + 1) / a for 0 <= a <= 6."""
    return (mp.log(mp.ncdf(-a), 2) + 1) / a


def power_of_two_rest(r: mp.mpf) -> mp.mpf:
    """(2^r - 1) / r for |r| <= 1 / 2."""
    return mp.hyp1f1(1, 2, r * mp.ln2) * mp.ln2


def print_fit(name: str, function: Callable, interval: list[float], terms: int, c_type: str) -> None:
    digits, suffix = (9, "F") if c_type == "float" else (17, "")
    values = ", ".join(f"{float(c):.{digits - 1}e}{suffix}" for c in mp.chebyfit(function, interval, terms))
    print(f"  // {function.__doc__}\n  static constexpr {c_type} {name}[] = {{{values}}};")


def main() -> None:
    mp.mp.dps = 60
    print(HEADER)
    # The tail's interval ends where the probability underflows.
    for c_type, terms, tail_end in [("float", (5, 7, 10), 0.58), ("double", (11, 12, 23), 0.82)]:
        print(f"template <>\nstruct Polynomials<{c_type}> {{")
        print_fit("kExpRest", exp_rest, [-0.3466, 0.3466], terms[0], c_type)
        print_fit("kErfNearZero", erf_near_zero, [0, 1], terms[1], c_type)
        print_fit("kNormalTail", normal_tail, [-1, tail_end], terms[2], c_type)
        if c_type == "float":
            print_fit("kLogRest", log_rest, [-1 / 3, 1 / 3], 9, c_type)
            print_fit("kLogOfNearTail", log_of_near_tail, [0, 6], 12, c_type)
            print_fit("kPowerOfTwoRest", power_of_two_rest, [-0.5, 0.5], 6, c_type)
        print("};\n")
    print("}  // namespace milrun::tuned")


if __name__ == "__main__":
    main()
