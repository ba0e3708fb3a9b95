"""Values that change with the number of environment steps. They keep no state, so they resume exactly."""

import math


def linear(start: float, end: float, duration: int, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


def cosine(start: float, end: float, duration: int, step: int) -> float:
    return end + (start - end) * 0.5 * (1 + math.cos(linear(0, math.pi, duration, step)))


def constant(start: float, end: float, duration: int, step: int) -> float:
    return start


BY_NAME = {"constant": constant, "linear": linear, "cosine": cosine}


def next_multiple(step: int, period: int) -> float:
    """The first multiple of `period` after `step`. A period of 0 never comes."""
    return (step // period + 1) * period if period else math.inf
