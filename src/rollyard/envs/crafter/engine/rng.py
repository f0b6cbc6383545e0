"""The Mersenne Twister, seeded and drawn from exactly as the original does through NumPy."""

from typing import Annotated

import numpy as np
from numpy import uint32, uint64

from rollyard.batch.compiler import inlined, rule
from rollyard.batch.records import Array, Int64, Record

WORDS = 624
_MIDDLE = 397
_XXHASH_1 = uint64(11400714785074694791)
_XXHASH_2 = uint64(14029467366897019727)
_XXHASH_5 = uint64(2870177450012600261)


class Rng(Record):
    used: Int64
    words: Annotated[Array, np.uint32, WORDS]
    draws: Annotated[Array, np.uint32, WORDS]
    """The words, tempered all at once, which vectorises."""


@rule
def seed_first_episode(rng: Rng, seed: int) -> None:
    word = _hash_with_one(seed) % (2**31 - 1)
    for i in range(WORDS):
        rng.words[i] = word
        word = (1812433253 * (word ^ (word >> 30)) + i + 1) & 0xFFFFFFFF
    rng.used = WORDS


@inlined
def uniform(rng: Rng) -> float:
    high = _next_word(rng) >> 5
    low = _next_word(rng) >> 6
    return (high * 2**26 + low) / 2**53


@inlined
def below(rng: Rng, limit: int) -> int:
    """Return a whole number under `limit`, by masking and rejection. A limit of 1 draws nothing."""
    mask = 0
    while mask < limit - 1:
        mask = 2 * mask + 1
    while mask:
        value = _next_word(rng) & mask
        if value < limit:
            return value
    return 0


@rule
def _hash_with_one(seed: int) -> int:
    """Return `hash((seed, 1))` as 64-bit CPython has it."""
    state = _XXHASH_5
    for lane in (uint64(seed) % uint64(2**61 - 1), uint64(1)):
        state += lane * _XXHASH_2
        state = (state << uint64(31) | state >> uint64(33)) * _XXHASH_1
    signed = int(np.int64(state + (uint64(2) ^ _XXHASH_5 ^ uint64(3527539))))
    return 1546275796 if signed == -1 else signed


@inlined
def _next_word(rng: Rng) -> int:
    if rng.used == WORDS:
        _twist(rng)
    rng.used += 1
    return int(np.int64(rng.draws[uint64(rng.used - 1)]))


@rule
def _twist(rng: Rng) -> None:
    words = rng.words
    for i in range(WORDS - _MIDDLE):
        words[i] = words[i + _MIDDLE] ^ _mix(words[i], words[i + 1])
    for i in range(WORDS - _MIDDLE, WORDS - 1):
        words[i] = words[i + _MIDDLE - WORDS] ^ _mix(words[i], words[i + 1])
    words[WORDS - 1] = words[_MIDDLE - 1] ^ _mix(words[WORDS - 1], words[0])
    for i in range(WORDS):
        rng.draws[i] = _temper(words[i])
    rng.used = 0


@inlined
def _temper(word: uint32) -> uint32:
    word = uint32(word ^ word >> 11)
    word = uint32(word ^ (word << 7) & 0x9D2C5680)
    word = uint32(word ^ (word << 15) & 0xEFC60000)
    return uint32(word ^ word >> 18)


@inlined
def _mix(word: int, following: int) -> int:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return (joined >> 1) ^ ((joined & 1) * 0x9908B0DF)
