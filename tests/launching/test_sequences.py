"""What the queue learns from a stream of tokens. No device takes part."""

import itertools
import random

import pytest

from lanewise._runtime import sequences
from lanewise._runtime.sequences import Sequences, periodic_tail


def batches(known, text):
    """Follows the letters as the queue does, where `|` is an access by the host. Gives the batches that ran."""
    done, waiting = [], ""
    for token in text:
        step = None if token == "|" else known.step.next.get(token)
        if step is None:
            done, waiting = [*done, waiting], ""
            step = known.interrupt() if token == "|" else known.turn(token)
        waiting += token.strip("|")
        if step:
            known.step = step
            step.visits += 1
        if step is None or step.runs:
            done, waiting = [*done, waiting], ""
        if step and step.ends:
            known.complete()
    return [batch for batch in done if batch], waiting


def test_the_periodic_tail_is_the_longest_that_holds_its_period_twice():
    rng = random.Random(0)
    for _ in range(500):
        tokens = rng.choices("ab", k=rng.randint(1, 12))
        tails = ((n, p) for n in range(len(tokens), 1, -1) for p in range(1, n // 2 + 1))
        assert periodic_tail(tokens) == next(((n, p) for n, p in tails if tokens[-n:][p:] == tokens[-n:-p]), (0, 0))


def test_a_stretch_between_accesses_is_known_after_it_came_twice():
    assert batches(Sequences(unrolls=True), "abc|abc|abc|ab") == ([*"abcabc", "abc"], "ab")


def test_a_period_keeps_the_phase_that_the_program_started_it_in():
    done, waiting = batches(Sequences(unrolls=False), "xy" + "abc" * 8)
    assert done[-3:] == ["abc"] * 3 and not waiting


def test_a_gpu_gets_many_rounds_of_a_short_period():
    assert batches(Sequences(unrolls=True), "abc" * 60)[0][-2:] == ["abc" * 10] * 2


def test_a_long_frame_is_cut_into_batches():
    frame = "".join(map(chr, range(1000, 1070))) + "|"
    assert list(map(len, batches(Sequences(unrolls=True), frame * 3)[0][-3:])) == [32, 32, 6]


def test_where_the_program_mostly_stops_its_launches_run_at_once():
    known = Sequences(unrolls=False)
    batches(known, "abcd|" * 3)
    assert batches(known, "ab")[1] == "ab"
    assert batches(known, "|" + "ab|" * 3 + "ab")[1] == ""


def test_an_old_short_sequence_does_not_cut_up_a_new_one_for_good():
    known = Sequences(unrolls=False)
    batches(known, "ab|" * 3)
    for _ in range(sequences._FIRST_LIFE + 20):
        batches(known, "xabcd")
    assert list(map(len, batches(known, "xabcd" * 4)[0]))[1:] == [5] * 3


@pytest.mark.parametrize("between", [5, 100, 10**9])
def test_memory_is_bounded_when_nothing_repeats_for_long(between):
    known, rng = Sequences(unrolls=True), random.Random(1)
    for start in itertools.islice(itertools.count(0x100, 40), 1500):
        fresh = "".join(chr(start + k) + "|" * (rng.randrange(between) == 0) for k in range(40))
        batches(known, fresh * rng.choice([1, 2]))
        assert len(known.stretch) + sum(map(len, known._seen_once)) + known._steps < 25_000
