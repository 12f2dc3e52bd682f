"""Runs one of Taichi's examples with no window, a steady clock and a scripted mouse, for shipped_examples.py.

Under `python` the import below gives Taichi, and under `lanewise run` it gives lanewise. Both get the same treatment.
Pictures are left in the current folder.
"""

import argparse
import contextlib
import functools
import io
import itertools
import math
import random
import runpy
import sys
import time
import types

import numpy as np
import taichi as ti
from PIL import Image

SHAPES = ("circle", "line", "triangle", "arrow")
DRAWING_METHODS = ("clear", "set_image", "contour", "vector_field", "rect", *SHAPES, *(f"{name}s" for name in SHAPES))


def fix_options(arch: str, seed: int, serial: bool, shared: bool) -> None:
    original, own_random = ti.init, ti.random

    def init(*_: object, **options: object) -> None:
        options.update(arch=getattr(ti, arch), random_seed=seed, print_ir=False, enable_fallback=False)
        original(**options, **({"cpu_max_num_threads": 1} if serial else {}))
        if shared:
            ti.random, ti.randn = shared_generators(own_random)

    ti.init = init
    if shared and not serial:
        order_random_loops()


def order_random_loops() -> None:
    """Make lanewise run the loops that draw random numbers in order. The others keep their lanes and threads."""
    from lanewise._ir.analysis import walk
    from lanewise._kernel import kernels

    original = kernels.trace

    def trace(*arguments):
        traced = original(*arguments)
        for op in traced.program.ops:
            if op.kind in ("parallel", "cells") and any(inner.kind == "random" for inner in walk(op.regions[0])):
                op.attr.threads = 1
        return traced

    kernels.trace = trace


def shared_generators(own_random):
    """Stand-ins for `ti.random` and `ti.randn` that give both compilers the same numbers, if loops run in order."""
    state = ti.field(ti.u32, shape=())

    @ti.func
    def draw(dtype: ti.template() = float):
        own_random()  # marks the loop for order_random_loops
        state[None] = state[None] * ti.u32(1664525) + ti.u32(1013904223)
        bits = (state[None] ^ (state[None] >> 16)) * ti.u32(0x45D9F3B)
        scale = ti.static(2.0**-24 if dtype in (float, ti.f32, ti.f64) else 1)
        return ti.cast((bits >> 8) * scale, dtype)

    @ti.func
    def draw_normal():
        return ti.sqrt(-2 * ti.log(1 - draw())) * ti.cos(2 * math.pi * draw())

    return draw, draw_normal


def fix_clock() -> None:
    """Modules imported from now on get a clock that moves 20 ms at each reading."""
    readings = itertools.count(1)
    steady = types.ModuleType("time")
    vars(steady).update(vars(time))
    steady.time = steady.perf_counter = lambda: 0.02 * next(readings)
    steady.time_ns = lambda: 20_000_000 * next(readings)
    original_import = __import__

    def import_with_steady_clock(name, namespace=None, *rest, **options):
        if name == "time" and namespace and namespace.get("__name__") == "__main__":
            return steady
        return original_import(name, namespace, *rest, **options)

    sys.modules["builtins"].__import__ = import_with_steady_clock


class FrameTimer:
    """The CPU time of each frame, split into the window's drawing and the rest, which is the program's step."""

    def __init__(self) -> None:
        self.frames: list[tuple[float, float]] = []
        self.start, self.drawing, self.is_drawing = time.process_time(), 0.0, False

    def as_drawing(self, method):
        def timed(*arguments, **options):
            if self.is_drawing:
                return method(*arguments, **options)
            self.is_drawing, start = True, time.process_time()
            result = method(*arguments, **options)
            self.is_drawing, self.drawing = False, self.drawing + time.process_time() - start
            return result

        return timed

    def end_frame(self) -> None:
        now = time.process_time()
        self.frames.append((now - self.start - self.drawing, self.drawing))
        self.start, self.drawing = now, 0.0

    def save(self) -> None:
        """The later half of the frames are steady. What the first takes beyond them is set-up and compiling."""
        self.end_frame()
        later = self.frames[max(len(self.frames) // 2, 1) :]
        step, drawing = np.median(later, axis=0) if later else (0.0, 0.0)
        np.savetxt("cpu_times", [self.frames[0][0] - step, step, drawing])


def save_picture(image: np.ndarray, name: str) -> None:
    levels = np.nan_to_num(image[:, :, :3]).clip(0, 1) * 255
    Image.fromarray(np.rot90(levels).astype(np.uint8)).save(name)


def cursor_at(frame: int) -> tuple[float, float]:
    return 0.5 + 0.25 * math.cos(0.15 * frame), 0.5 + 0.25 * math.sin(0.15 * frame)


def script_windows(frames: int, drag: bool, timer: FrameTimer) -> None:
    numbers = itertools.count()

    def save(image: np.ndarray) -> None:
        save_picture(image, f"window{next(numbers)}.png")

    class ScriptedGUI(ti.GUI):
        def __init__(self, name="", res=512, background_color=0, fast_gui=False, **_):
            super().__init__(name, res, background_color, show_gui=False)
            self.keeps_image = fast_gui
            self.will_click = drag

        def show(self, file=None):
            if self.frame + 1 == frames:
                timer.as_drawing(lambda: save(self.get_image()))()
                raise SystemExit(0)
            if self.keeps_image:
                self.frame += 1
            else:
                timer.as_drawing(super().show)(file)
            timer.end_frame()

        def text(self, content, *_, **__):
            # The fonts differ, so the words are compared as printed text.
            if self.frame + 1 == frames:
                print(content)

        def get_events(self, *_):
            if self.will_click:
                self.will_click = False
                yield types.SimpleNamespace(type=self.PRESS, key=self.LMB, pos=self.get_cursor_pos())

        def is_pressed(self, *keys):
            return drag and self.LMB in keys

        def get_cursor_pos(self):
            return cursor_at(self.frame)

    def imshow(image, title=""):
        image = image.to_numpy() if hasattr(image, "to_numpy") else image
        gui = ScriptedGUI(title, image.shape[:2])
        gui.set_image(image)
        save(gui.get_image())

    for name in DRAWING_METHODS:
        setattr(ScriptedGUI, name, timer.as_drawing(getattr(ScriptedGUI, name)))
    ti.GUI, ti.tools.imshow = ScriptedGUI, imshow


class IdleWidgets:
    """The versions of Dear ImGui look different, so widgets keep their values and are not drawn."""

    def sub_window(self, *_):
        return contextlib.nullcontext(self)

    def _unchanged(self, _, value=False, *__, **___):
        return value

    text = button = checkbox = slider_int = slider_float = color_edit_3 = _unchanged


def mend_scene(scene, aspect: float) -> None:
    """Taichi's particles grow with the window's aspect, and on the CPU its `mesh` draws nothing if it has indices."""
    particles, identity = scene.particles, ti.Matrix.field(4, 4, ti.f32, 1)
    identity.from_numpy(np.identity(4, np.float32)[np.newaxis])
    scene.particles = lambda centers, radius, **options: particles(centers, radius / aspect, **options)
    scene.mesh = functools.partial(scene.mesh_instance, transforms=identity)


def script_ui_windows(frames: int, drag: bool, timer: FrameTimer) -> None:
    class ScriptedWindow(ti.ui.Window):
        event = types.SimpleNamespace(key="")

        def __init__(self, name, res, **_):
            super().__init__(name, res, show_window=False)
            self.frame = 0

        def show(self):
            picture = timer.as_drawing(self.get_image_buffer_as_numpy)()  # which ends the frame
            self.frame += 1
            if self.frame == frames:
                save_picture(picture, "ui_window.png")
                raise SystemExit(0)
            timer.end_frame()

        def get_scene(self):
            scene = super().get_scene()
            if ti.__name__ == "taichi":
                mend_scene(scene, np.divide(*self.get_window_shape()))
            return scene

        def get_gui(self):
            return IdleWidgets()

        def get_events(self, *_):
            return []

        def get_event(self, *_):
            return False

        def is_pressed(self, *keys):
            return drag and ti.ui.LMB in keys

        def get_cursor_pos(self):
            return cursor_at(self.frame)

    ti.ui.Window = ScriptedWindow


def script_plots(frames: int) -> None:
    from matplotlib import pyplot

    shown = itertools.count(1)

    def show(*_: object) -> None:
        pyplot.savefig("plot.png")
        if next(shown) == frames:
            raise SystemExit(0)

    pyplot.switch_backend("agg")
    pyplot.show = pyplot.pause = show


def silence_timings() -> None:
    original = ti.profiler.print_kernel_profiler_info

    def print_quietly() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            original()

    ti.profiler.print_kernel_profiler_info = print_quietly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--arch", required=True)
    parser.add_argument("--frames", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drag", action="store_true")
    parser.add_argument("--serial", action="store_true")
    parser.add_argument("--shared-random", action="store_true")
    parser.add_argument("--arguments", default="", help="the example's own")
    options = parser.parse_args()
    with open(options.path, encoding="utf-8") as file:
        source = file.read()

    random.seed(0)
    np.random.seed(0)
    fix_options(options.arch, options.seed, options.serial, options.shared_random)
    timer = FrameTimer()
    script_windows(options.frames, options.drag, timer)
    if "ti.ui." in source:
        script_ui_windows(options.frames, options.drag, timer)
    if "pyplot" in source:
        script_plots(options.frames)
    if "ti.profiler" in source:
        silence_timings()
    fix_clock()
    sys.argv = [options.path, *options.arguments.split()]
    timer.start = time.process_time()
    try:
        runpy.run_path(options.path, run_name="__main__")
    finally:
        timer.save()


if __name__ == "__main__":
    main()
