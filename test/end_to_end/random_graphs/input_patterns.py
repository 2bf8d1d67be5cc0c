"""The data that random graphs run on. Noise alone hides faults that real data shows."""

import numpy as np


def noise(random, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if dtype.itemsize == 1 and dtype.kind != "b":
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max + 1, shape), dtype)
    low, high = {"b": (0, 2), "u": (0, 12), "i": (-9, 10)}[dtype.kind]
    return np.asarray(random.integers(low, high, shape), dtype)


def flat(random, x):
    x.flat = x.flat[0]


def sparse(random, x):
    x[random.random(x.shape) < 0.9] = 0


def impulse(random, x):
    kept = x.flat[0]
    x.flat = 0
    x.flat[random.integers(x.size)] = kept


def outliers(random, x):
    if x.dtype.kind == "f":
        x.flat[random.integers(x.size, size=2)] *= 10 ** random.integers(3, 6)


def offset(random, x):
    if x.dtype.kind == "f":
        x += random.choice([-5, 20, 100])


PATTERNS = (flat, sparse, impulse, outliers, offset)
"""Each changes an array of noise in place."""
