"""Independent random streams, all derived from the run's seed."""

import zlib

import numpy as np


def derive_seed(seed: int, purpose: str, *numbers: int) -> int:
    """A seed below 2**31, which every library accepts."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), *numbers])
    return int(sequence.generate_state(1)[0]) >> 1


def generator(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, *numbers))
