"""Learns the sequences of launches that a program repeats, so that the queue knows when another launch will follow.

A launch is known by its token: its kernel's specialisation and its arrays, but not its numbers. The known sequences
form a trie. Two things add to it: a stretch of launches that has come twice between the host's accesses, and one that
is repeating itself right now. A wrong guess only costs time.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

Token = Hashable

#: The most launches that wait together. A GPU starts on these while Python queues the next.
LONGEST_BATCH = 32
#: A period is believed after two rounds and this many launches.
_FEWEST_PERIODIC = 8
#: The bounds on memory: launches in a stretch, launches in the stretches that came once, and steps of the trie.
_LONGEST_STRETCH, _MOST_REMEMBERED, _MOST_STEPS = 2048, 1 << 13, 1 << 13
#: Programs change their habits, and an old short sequence would cut a new long one up. So all is learnt again after
#: this many sequences and unexpected launches, and then after twice as many, up to the second number.
_FIRST_LIFE, _LONGEST_LIFE = 1 << 10, 1 << 16


class Step:
    """A node of the trie."""

    __slots__ = ("before", "ends", "next", "runs", "stops", "token", "visits")

    def __init__(self, before: Step | None, token: Token) -> None:
        self.before, self.token = before, token
        self.next: dict[Token, Step] = {}
        #: Whether the waiting launches run here, and whether a sequence ends here.
        self.runs = self.ends = False
        #: How often the program came here, and how often it then went on with something else.
        self.visits = self.stops = 0


class Sequences:
    def __init__(self, unrolls: bool) -> None:
        """With `unrolls`, a batch may hold several rounds of a short period."""
        self._unrolls, self._life = unrolls, _FIRST_LIFE
        self.forget()

    def forget(self) -> None:
        #: `step` is where the program is.
        self.root = self.step = Step(None, None)
        self._age = self._steps = self._remembered = 0
        #: The stretch so far, of launches that completed no known sequence.
        self.stretch: list[Token] = []
        self._seen_once: set[tuple[Token, ...]] = set()
        self._next_look = _FEWEST_PERIODIC

    def turn(self, token: Token) -> Step | None:
        """For a token that does not follow `step`. Gives its step in another sequence, if one starts with it."""
        self._leave()
        step = self.step.next.get(token) or self.root.next.get(token)
        if step is None:
            self.step = self.root
            self._age += 1
            self._extend([token])
        return step

    def complete(self) -> None:
        """At a step that `ends`."""
        self._age += 1
        self._end_stretch()
        if not self.step.next:
            self.step = self.root
        self._grow_old()

    def interrupt(self) -> None:
        """The host does something else."""
        if self.stretch:
            self._leave()
        else:
            self.note_stop()
        self.step = self.root
        self._end_stretch()
        self._grow_old()

    def note_stop(self) -> None:
        """Where the program mostly stops, the launches had better run at once."""
        step = self.step
        step.stops += 1
        if step.stops > 1 and 2 * step.stops > step.visits:
            step.runs = True

    def _grow_old(self) -> None:
        if self._age > self._life or self._steps > _MOST_STEPS:
            self._life = min(2 * self._life, _LONGEST_LIFE)
            self.forget()

    def _leave(self) -> None:
        step, path, self.step = self.step, [], self.root
        if not step.ends:
            while step.before:
                path.append(step.token)
                step = step.before
            self._extend(path[::-1])

    def _extend(self, tokens: Sequence[Token]) -> None:
        stretch = self.stretch
        stretch += tokens
        if len(stretch) < self._next_look:
            return
        self._next_look = len(stretch) * 3 // 2
        length, period = periodic_tail(stretch)
        if length >= _FEWEST_PERIODIC:
            rounds = max(1, LONGEST_BATCH // period) if self._unrolls else 1
            sequence = stretch[-length:][:period]
            del stretch[-length:]
            self._end_stretch()
            self.step = self._learn(sequence * rounds)[length % period]
        elif len(stretch) > _LONGEST_STRETCH:
            self._end_stretch()
            self._grow_old()

    def _end_stretch(self) -> None:
        if not self.stretch:
            return
        stretch, self.stretch, self._next_look = tuple(self.stretch), [], _FEWEST_PERIODIC
        if stretch in self._seen_once:
            self._learn(stretch)
        elif 1 < len(stretch) <= _LONGEST_STRETCH:
            if self._remembered > _MOST_REMEMBERED:
                self._seen_once, self._remembered = set(), 0
            self._seen_once.add(stretch)
            self._remembered += len(stretch)

    def _learn(self, sequence: Sequence[Token]) -> list[Step]:
        """Gives the root, and the step of each token."""
        steps, waiting = [self.root], 0
        for token in sequence:
            if token not in steps[-1].next:
                steps[-1].next[token] = Step(steps[-1], token)
                self._steps += 1
            steps.append(step := steps[-1].next[token])
            step.runs |= waiting == LONGEST_BATCH - 1
            waiting = 0 if step.runs else waiting + 1
        steps[-1].runs = steps[-1].ends = True
        return steps


def periodic_tail(tokens: Sequence[Token]) -> tuple[int, int]:
    """The length and the period of the longest tail that holds its period twice, or zeros.

    This is the prefix function of Knuth, Morris and Pratt, over the tokens from last to first.
    """
    tokens, borders, border, best = tokens[::-1], [0], 0, (0, 0)
    for length, token in enumerate(tokens[1:], 2):
        while border and tokens[border] != token:
            border = borders[border - 1]
        border += tokens[border] == token
        borders.append(border)
        if 2 * border >= length:
            best = length, length - border
    return best
