"""A short run of the fuzzer. scripts/fuzz.py makes the long one."""

import runpy
from pathlib import Path

import numpy as np
from fuzzer import ALLOWED, outcomes
from mutants import mutant

import lanewise as ti


def test_the_corpus_is_valid():
    ti.init(ti.cpu, debug=True)
    corpus = runpy.run_path(str(Path(__file__).with_name("fuzz_corpus.py")))
    a = np.ones((3, 4), np.float32)
    for name in "arithmetic loops reductions matrices structs calls statics sparse mixed arrays_and_text".split():
        corpus[name](3, 1.5, a)
    np.testing.assert_array_equal(a, np.full((3, 4), 5.5))


def test_a_mutant_gives_a_result_or_an_error_of_the_language():
    found = dict(outcomes(0, 120))
    assert [f"{mutant(seed)[1]}\n{outcome}" for seed, outcome in found.items() if outcome not in ALLOWED] == []
    assert {"result", "refused"} <= set(found.values())
