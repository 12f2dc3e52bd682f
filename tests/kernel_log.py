"""A way to carry many values out of one kernel, since compiling is what a test spends its time on."""

import lanewise as ti


@ti.data_oriented
class Log:
    """A kernel calls `log.add([a, b])`, or `log.add(vector)`. The test then reads `log.take()`."""

    def __init__(self, dtype=ti.i32, capacity=256):
        self.dtype = dtype
        self.values = ti.field(dtype, shape=capacity)
        self.count = ti.field(ti.i32, shape=())

    @ti.func
    def add(self, values: ti.template()):
        first = ti.atomic_add(self.count[None], len(values))
        for k in ti.static(range(len(values))):
            self.values[first + k] = ti.cast(values[k], self.dtype)

    def take(self):
        """The values that were added since the last call."""
        count = self.count[None]
        self.count[None] = 0
        return self.values.to_numpy()[:count].tolist()
