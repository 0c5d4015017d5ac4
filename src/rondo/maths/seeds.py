"""Everything random in a run derives from its seed, through the functions here."""

import hashlib

import numpy as np

_MASK = 2**31 - 1  # Envs written in C take a signed 32-bit seed.


def derive_seed(seed: int, *purpose: object) -> int:
    """A 63-bit seed for one purpose, unaffected by which other purposes exist."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """A NumPy generator that is seeded for one purpose."""
    return np.random.default_rng(derive_seed(seed, *purpose))


def episode_seed(key: int, number: int) -> int:
    """The seed of a run's episode `number`.

    Every step is a bijection on 31 bits, so two numbers never share a seed. Neighbours land far
    apart, which matters since vector envs seed their members with `seed + i`.
    """
    value = (number + key) & _MASK
    value = ((value ^ value >> 15) * 0x2C1B3C6D + (key >> 31)) & _MASK
    value = (value ^ value >> 13) * 0x297A2D39 & _MASK
    return value ^ value >> 16
