"""The generator behind JAX's random numbers, so that a seed starts alike on every engine."""

from typing import Any

WORD = 0xFFFFFFFF
_PARITY = 0x1BD11BDA


def fold_in(key: Any, number: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds. This is also key `number` of a split.

    A key is two words of 32 bits. Each is held in a wider integer, or in an array of those.
    """
    first, second, third = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    x, y = first, (number + second) & WORD
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = (x + y) & WORD
            y = ((y << bits | y >> (32 - bits)) & WORD) ^ x
        first, second, third = second, third, first
        x, y = (x + first) & WORD, (y + second + group) & WORD
    return x, y
