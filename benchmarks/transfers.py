"""Whole fields to and from NumPy. Each member of a struct lies at a stride, and should still cross the bus once."""

import numpy as np
from workloads import ti

MEMBERS = [f"m{number}" for number in range(16)]


def records(big):
    n = 2**20 if big else 2**18
    arrays = {name: np.random.default_rng(seed).random(n, dtype=np.float32) for seed, name in enumerate(MEMBERS)}
    return ti.Struct.field(dict.fromkeys(MEMBERS, ti.f32), shape=n), arrays


def structs_from_numpy(big):
    field, arrays = records(big)
    return lambda: field.from_numpy(arrays), lambda: field.m7.to_numpy()[::1024]


def structs_to_numpy(big):
    field, arrays = records(big)
    field.from_numpy(arrays)
    return field.to_numpy, lambda: field.to_numpy()["m7"][::1024]


WORKLOADS = [structs_from_numpy, structs_to_numpy]
