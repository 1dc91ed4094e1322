"""Stateless randomness from SplitMix64 (Steele, Lea and Flood 2014).

TensorFlow's own float draws differ between XLA and eager mode. These are made from integer
arithmetic, so every mode sees the same noise, and each draw fuses into one XLA kernel.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FORK = np.uint64(0xD1342543DE82EF95)


def _mix(x: Tensor) -> Tensor:
    def fold(x: Tensor, shift: int) -> Tensor:
        return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, np.uint64(shift)))

    x = fold(x, 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = fold(x, 27) * np.uint64(0x94D049BB133111EB)
    return fold(x, 31)


def derive_seed(*numbers: int) -> int:
    """An independent 31-bit seed for each tuple of non-negative integers.

    Saved episodes are replayed from these seeds, so this hash is part of the checkpoint format.
    """
    text = b"%d " * len(numbers) % numbers
    return int.from_bytes(hashlib.blake2b(text, digest_size=4).digest()) >> 1


def key(seed: Any) -> Key:
    """Makes a random key from a seed. An algorithm's methods receive their keys as arguments.

    Args:
        seed: A whole number.

    Returns:
        A uint64 scalar.

    Example:
        >>> key = tl.ops.key(0)
    """
    return _mix(tf.cast(seed, tf.uint64) + _INCREMENT)


def fold_in(key: Key, number: Any) -> Key:
    """Derives a new key from `key` and `number`. Each number gives an independent key.

    Args:
        key: The parent key.
        number: A non-negative integer, which may be a tensor.

    Returns:
        A new key.

    Example:
        >>> first, second = (tl.ops.fold_in(tl.ops.key(0), i) for i in range(2))
    """
    return _mix(key + tf.cast(number + 1, tf.uint64) * _FORK)


def from_pair(seed: Tensor) -> Key:
    """Makes a key from the two integers of an export's `seed` input."""
    return fold_in(key(seed[0]), tf.cast(seed[1], tf.int64))


def _bits(key: Key, shape: Sequence[Any], count: int) -> Tensor:
    """Non-negative int64s of `count` random bits."""
    places = tf.cast(tf.range(1, math.prod(shape) + 1, dtype=tf.int64), tf.uint64)
    bits = tf.bitwise.right_shift(_mix(key + places * _INCREMENT), np.uint64(64 - count))
    return tf.reshape(tf.cast(bits, tf.int64), shape)


def uniform(key: Key, shape: Sequence[Any], low: Any = 0.0, high: Any = 1.0) -> Tensor:
    """Uniform draws. By default they lie strictly between 0 and 1.

    Args:
        key: Use each key once.
        shape: The shape of the result.
        low: The lower end.
        high: The upper end.

    Returns:
        float32.

    Example:
        >>> noise = tl.ops.uniform(tl.ops.key(0), [8], -1.0, 1.0)
    """
    return low + (high - low) * ((tf.cast(_bits(key, shape, 23), tf.float32) + 0.5) * 2.0**-23)


def integers(key: Key, shape: Sequence[Any], high: Any) -> Tensor:
    """Draws uniform random integers from 0 to `high` - 1.

    Args:
        key: Use each key once.
        shape: The shape of the result.
        high: How many choices there are.

    Returns:
        int64.

    Example:
        >>> action = tl.ops.integers(tl.ops.key(0), [8], 3)
    """
    return _bits(key, shape, 62) % tf.cast(high, tf.int64)


def normal(key: Key, shape: Sequence[Any]) -> Tensor:
    """Standard normal draws.

    Args:
        key: Use each key once.
        shape: The shape of the result.

    Returns:
        float32.

    Example:
        >>> noise = tl.ops.normal(tl.ops.key(0), [8, 2])
    """
    return math.sqrt(2) * tf.math.erfinv(uniform(key, shape, -1.0, 1.0))


def categorical(key: Key, logits: Tensor) -> Tensor:
    """Samples from a softmax, by the Gumbel-max trick.

    Args:
        key: Use each key once.
        logits: [..., A]

    Returns:
        int64 indices, [...].

    Example:
        >>> int(tl.ops.categorical(tl.ops.key(0), tf.constant([0.0, 99.0])))
        1
    """
    return tf.argmax(logits - tf.math.log(-tf.math.log(uniform(key, shape_of(logits)))), -1)


def permutations(key: Key, count: int, size: int) -> Tensor:
    """Returns `count` random permutations of range(size), as [count, size]."""
    return tf.argsort(tf.cast(_bits(key, [count, size], 31), tf.int32), stable=True)


def poisson(key: Key, mean: float) -> Tensor:
    """Draws one Poisson sample, by inverting the cumulative distribution function."""
    counts = range(int(mean + 10 * math.sqrt(mean) + 10))
    mass = [math.exp(k * math.log(max(mean, 1e-30)) - mean - math.lgamma(k + 1)) for k in counts]
    return tf.reduce_sum(tf.cast(uniform(key, []) > np.cumsum(mass, dtype="f4"), tf.int32))


def shape_of(x: Tensor) -> list[Any]:
    """Returns the shape of `x` for a random draw, even in an export with an unknown batch size.

    Args:
        x: A tensor.

    Returns:
        Static dimensions where they are known, and tensors elsewhere.

    Example:
        >>> tl.ops.shape_of(tf.zeros([2, 3]))
        [2, 3]
    """
    return [tf.shape(x, tf.int64)[i] if n is None else n for i, n in enumerate(x.shape)]
