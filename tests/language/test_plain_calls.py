"""A call that Python makes once, at compile time, is warned of unless only its arguments decide its result."""

import collections
import datetime
import functools
import itertools
import math
import operator
import os
import random
import secrets
import time
import uuid
import warnings

import numpy as np
import pytest

import lanewise as ti


class Sampler:
    def __call__(self):
        return random.random()


class Numbers(list):
    pass


GENERATOR = np.random.default_rng(0)
CHANGING = {
    "random": (random.random,),
    "randint": (random.randint, 0, 9),
    "an instance": (random.Random(1).getrandbits, 8),
    "unbound": (random.Random.random, random.Random(1)),
    "a new source": (random.Random,),
    "secrets": (secrets.randbits, 8),
    "rand": (np.random.rand,),
    "ranf": (np.random.ranf,),
    "normal": (np.random.normal, 0, 1),
    "default_rng": (np.random.default_rng,),
    "Generator": (GENERATOR.random,),
    "integers": (GENERATOR.integers, 9),
    "unbound Generator": (np.random.Generator.random, GENERATOR),
    "bits": (GENERATOR.bit_generator.random_raw,),
    "RandomState": (np.random.RandomState(0).randn,),
    "time": (time.time,),
    "perf_counter": (time.perf_counter,),
    "now": (datetime.datetime.now,),
    "urandom": (os.urandom, 1),
    "uuid": (uuid.uuid4,),
    "count": (next, itertools.count()),
    "count's method": (itertools.count().__next__,),
    "generator": (next, (n for n in itertools.count())),
    "partial": (functools.partial(GENERATOR.uniform, 0, 1),),
    "cache": (functools.lru_cache(0)(lambda: random.random()),),
    "object": (Sampler(),),
    "map": (map, GENERATOR.normal, [0, 1]),
}
FIXED = {
    "len": (len, [1]),
    "math": (math.sqrt, 2),
    "ufunc": (np.sqrt, 2),
    "array": (np.array, [1]),
    "dispatched": (np.linalg.norm, [1]),
    "array's method": (np.ones(2).sum,),
    "operator": (operator.itemgetter(0), [1]),
    "reduce": (functools.reduce, operator.add, [1, 2]),
    "product": (itertools.product, [1], [2]),
    "first": (next, iter(range(9))),
    "string": ("a b".split,),
    "fromkeys": (dict.fromkeys, "ab"),
    "subclass": (Numbers([1]).index, 1),
    "ordered": (collections.OrderedDict(a=1).items,),
    "named tuple": (collections.namedtuple("Pair", "a b"), 1, 2),
    "partial": (functools.partial(ti.sqrt, 2),),
}


def call_in_a_kernel(function, *args):
    @ti.kernel
    def call():
        function(*args)

    call()


@pytest.mark.parametrize("call", CHANGING.values(), ids=CHANGING)
def test_a_result_that_may_change_is_warned_of(call):
    with pytest.warns(UserWarning, match="runs once, at compile time") as caught:
        call_in_a_kernel(*call)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("call", FIXED.values(), ids=FIXED)
def test_a_pure_function_is_not(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call_in_a_kernel(*call)
    assert caught == []


def test_the_warning_names_ti_random_and_static_silences_it():
    @ti.kernel
    def draws() -> ti.f32:
        return ti.static(random.random()) + np.random.rand()

    with pytest.warns(UserWarning, match=r"rand is .* ti\.random\(\)") as caught:
        assert draws() == draws()
    assert len(caught) == 1
