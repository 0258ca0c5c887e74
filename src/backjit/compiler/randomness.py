"""Random numbers as plain functions of a counter, which every device compiles. Nothing depends on threads."""

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def scramble(counter: np.uint64) -> np.uint64:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    bits = (counter ^ counter >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def row_key(layer_key: int, step: int, row: int) -> np.uint32:
    """The key of one row of one step's batch."""
    of_step = scramble(np.uint64(layer_key) + GOLDEN * np.uint64(step))
    return np.uint32(scramble(of_step + GOLDEN * np.uint64(row)) >> np.uint64(32))


def random_bits(key: np.uint32, column: int) -> np.uint32:
    """MurmurHash3's finaliser, whose 32-bit arithmetic vectorises."""
    bits = np.uint32(key + np.uint32(np.uint32(column) * np.uint32(0x9E3779B9)))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ bits >> np.uint32(16))


def draw_move(key: np.uint32, flips: int, most_shift: int) -> tuple[int, int, int]:
    """For one image: whether it is mirrored, and how far it moves down and across."""
    choices = np.int64(2 * most_shift + 1)
    mirrors = (np.int64(random_bits(key, 0)) >> 31) * flips
    down = (np.int64(random_bits(key, 1)) * choices >> 32) - most_shift
    across = (np.int64(random_bits(key, 2)) * choices >> 32) - most_shift
    return mirrors, down, across  # type: ignore[return-value]


def moved_from(place: int, extent: int, mirrors: int, shift: int) -> int:
    """Along one axis, the pixel that lands here. Past the edge it is the nearest one."""
    source = min(extent - 1, max(0, place - shift))
    return extent - 1 - source if mirrors else source


def uniform(bits: np.uint32) -> np.float32:
    """Strictly between 0 and 1, and the same in either precision."""
    return (np.float32(np.int32(bits >> np.uint32(9))) + np.float32(0.5)) * np.float32(2.0**-23)


def layer_key(seed: int, layer: int) -> int:
    return int(np.random.SeedSequence([seed, 2, layer]).generate_state(1, np.uint64)[0]) >> 1
