"""The oracle's memory. It runs iterations one after another, and refuses a program whose result depends on that."""

import itertools
import math
import operator

import numpy as np

from .tree import FLOATS, limits, path_shape

#: In place of an iteration's number.
SEVERAL = -1
#: Multiples of 1/4 up to here are exact in f32, with bits to spare for another order of operations.
LARGEST_FLOAT, LARGEST_SUM = 2.0**18, 2.0**22
COMBINE = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
}


class Undefined(Exception):
    """The language does not fix this program's result."""


class Machine:
    """The state of one run."""

    def __init__(self, program):
        self.program = program
        self.is_debug = dict(program.options).get("debug", False)
        self.iteration = 0
        #: Whether a store was out of range, and whether an iteration depended on another.
        self.dropped = self.depended = False
        #: The active cells of sparse nodes, and the lengths of lists. A struct-for's own nodes are frozen.
        self.active, self.lengths, self.frozen = set(), {}, ()
        self.stores = {array.name: Store(self, array) for array in program.arrays if not array.base}
        self.views = {array.name: View(self, array) for array in program.arrays}

    def fail_check(self):
        if self.is_debug:
            raise Undefined("debug=True raises")

    def parallel(self, iterations, written, carried):
        """Gives the iterations, and watches the accesses that they make to the arrays in `written`."""
        stores = [self.stores[name] for name in written]
        for store in stores:
            store.watch(store.name in carried)
        for self.iteration, index in enumerate(iterations):
            yield index
        for store in stores:
            store.is_watched = False


class Store:
    """The cells of one allocation. A cell that several iterations stored to holds the set of their values."""

    def __init__(self, machine, array):
        self.machine, self.name = machine, array.name
        self.values = array.contents().ravel().tolist()
        self.limits = None if array.dtype in FLOATS else limits(array.dtype)
        self.is_watched = False

    def watch(self, is_carried):
        self.is_watched, self.is_carried = True, is_carried
        self.readers, self.writers, self.updaters, self.operators, self.magnitudes = {}, {}, {}, {}, {}

    def _note(self, cell, mine, first, second):
        """Record an access, which conflicts with two other kinds. Gives whether another iteration made this kind."""
        me = self.machine.iteration
        if first.get(cell, me) != me or second.get(cell, me) != me:
            self._conflict()
        if mine.setdefault(cell, me) == me:
            return False
        mine[cell] = SEVERAL
        return True

    def _conflict(self):
        if not self.is_carried:
            raise Undefined(f"a race on {self.name}")
        self.machine.depended = True

    def settled(self, cell):
        value = self.values[cell]
        if type(value) is set:
            raise Undefined(f"a read of {self.name}, which any of several stores may have set")
        return value

    def load(self, cell):
        if self.is_watched:
            self._note(cell, self.readers, self.writers, self.updaters)
        return self.settled(cell)

    def store(self, cell, value):
        if self.is_watched and self._note(cell, self.writers, self.readers, self.updaters) and not self.is_carried:
            held = self.values[cell]
            if type(held) is set:
                held.add(value)
            elif held != value:
                self.values[cell] = {held, value}
        else:
            self.values[cell] = value

    def update(self, cell, name, value):
        old = self.settled(cell)
        new = COMBINE[name](old, value)
        magnitude = abs(new)
        if self.is_watched:
            is_shared = self._note(cell, self.updaters, self.readers, self.writers)
            kind = "add" if name == "sub" else name
            if self.operators.setdefault(cell, kind) != kind:
                self.operators[cell] = None
            if is_shared and self.operators[cell] is None:
                self._conflict()
            if self.limits is None and kind == "add":  # the sum must be exact in any order
                magnitude = self.magnitudes[cell] = self.magnitudes.get(cell, abs(old)) + abs(value)
        if self.limits:
            low, high = self.limits
            new = (new - low & high - low) + low
        elif magnitude > LARGEST_SUM:
            raise Undefined("an inexact sum")
        self.values[cell] = new
        return old


class View:
    """An array as the kernel indexes it."""

    def __init__(self, machine, array):
        self.machine, self.array, self.cells = machine, array, machine.stores[array.owner]
        self.shape = machine.program.shape(array)
        if 0 in self.shape:
            raise Undefined("an empty view")
        numbers = array.view_of(np.arange(len(self.cells.values)).reshape(machine.program.array(array.owner).shape))
        self.first = int(numbers.flat[0])
        strides = [stride // numbers.itemsize for stride in numbers.strides]
        self.axes = [(array.begin(axis), *sizes) for axis, sizes in enumerate(zip(self.shape, strides))]
        #: Each sparse node, with the number of the field's cells that one of its own spans along each axis.
        self.levels = [
            (level, [whole // own for whole, own in zip(self.shape, path_shape(array.path[: depth + 1]))])
            for depth, level in enumerate(array.path)
            if level.kind != "dense"
        ]
        self.reached = set()

    def _cell(self, index):
        cell = self.first
        for value, (begin, extent, stride) in zip(index, self.axes):
            value -= begin
            if not 0 <= value < extent:
                return None
            cell += value * stride
        return cell

    def load(self, index):
        cell = self._cell(index)
        if cell is not None:
            return self.cells.load(cell)
        if not self.levels:
            raise Undefined(f"a read outside {self.array.name}")
        self.machine.fail_check()
        return 0

    def peek(self, index, other):
        """A read whose value is thrown away where it is out of range."""
        if self._cell(index) is not None:
            return self.load(index)
        self.machine.fail_check()
        return other

    def _target(self, index):
        cell = self._cell(index)
        if cell is None:
            if not self.machine.program.strays:
                raise Undefined(f"a store outside {self.array.name}")
            self.machine.fail_check()
            self.machine.dropped = True
        elif self.levels and cell not in self.reached:
            self.reached.add(cell)
            self._activate(index)
        return cell

    def store(self, value, index):
        if (cell := self._target(index)) is not None:
            self.cells.store(cell, value)

    def update(self, index, name, value):
        """Gives the old value, which only an iteration that draws a ticket may use."""
        if (cell := self._target(index)) is not None:
            return self.cells.update(cell, name, value)

    def fetch(self, index, name, value):
        old = self.load(index)
        self.update(index, name, value)
        return old

    def _is_active(self, level, spans, index):
        if level.kind == "dynamic":
            return index[-1] < self.machine.lengths.get((level.name, index[:-1]), 0)
        return (level.name, tuple(map(operator.floordiv, index, spans))) in self.machine.active

    def _activate(self, index):
        for level, spans in self.levels:
            if self._is_active(level, spans, index):
                continue
            if level in self.machine.frozen:
                raise Undefined("an activation under the struct-for's own nodes")
            if level.kind == "dynamic":
                self.machine.lengths[level.name, index[:-1]] = index[-1] + 1
            else:
                self.machine.active.add((level.name, tuple(map(operator.floordiv, index, spans))))

    def _length(self, row):
        if self._cell((*row, 0)) is None:
            raise Undefined("a list out of range")
        return self.machine.lengths.get((self.array.path[-1].name, row), 0)

    def length(self, row):
        if self.cells.is_watched:
            raise Undefined("the length of a list that is growing")
        return self._length(row)

    def append(self, row, value):
        if (slot := self._length(row)) == self.shape[-1]:
            raise Undefined("a full list")
        self.store(value, (*row, slot))

    def indices(self):
        """Those of a struct-for, in ascending order."""
        axes = self.axes[: -1 if self.array.is_vector else None]
        everything = itertools.product(*(range(begin, begin + extent) for begin, extent, _ in axes))
        if not self.levels:
            yield from everything
            return
        self.machine.frozen = self.array.path
        try:
            yield from [index for index in everything if all(self._is_active(*one, index) for one in self.levels)]
        finally:
            self.machine.frozen = ()


def exact(value):
    if not (-LARGEST_FLOAT <= value <= LARGEST_FLOAT and value * 4 == math.floor(value * 4)):
        raise Undefined("an inexact float")
    return value
