"""Randomness as a pure function of a seed and a purpose, so that a resumed run has no generator state to restore."""

import hashlib


def derive(*parts: object) -> int:
    """A 63-bit number that depends on `parts` alone, the same on every machine."""
    digest = hashlib.blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def step_seed(seed: int, step: int) -> int:
    """The seed with which a run of this `seed` samples at GRPO step `step`."""
    return derive("train", seed, step)
