#!/usr/bin/env python3
"""Time ti.ui off screen: a kernel moves particles, and a scene draws them as lit spheres.

Each row is the mean of whole frames, with one wait for the GPU at the end. The last picture is checked against NumPy.
"""

import argparse
import sys
import time

import numpy as np

import lanewise as ti
from lanewise._runtime.context import current

FOV, DISTANCE = 45, 2.0


@ti.kernel
def move(position: ti.template(), home: ti.template(), seconds: ti.f32):
    for n in position:
        p = home[n]
        position[n] = p + 0.05 * ti.sin(8 * p.yzx + seconds)


def wrong_pixels(depth: np.ndarray, position: np.ndarray, radius: float, near: float = 0.1) -> float:
    """The fraction of centres in view whose pixel lies behind them. Each must show its own sphere, or a nearer one."""
    width, height = depth.shape
    distance, focal = DISTANCE - position[:, 2], height / 2 / np.tan(np.radians(FOV / 2))
    x, y = np.floor(position[:, :2].T * focal / distance + [[width / 2], [height / 2]]).astype(int)
    seen = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (radius * focal / distance > 0.8)
    return float(np.mean(depth[x[seen], y[seen]] < 0.997 * near / (distance[seen] + radius))) if seen.any() else 0.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--arch", choices=("cpu", "cuda", "metal", "vulkan"), default="vulkan", help="of the kernel")
    parser.add_argument("--particles", type=int, default=1_000_000, help="in a cube of side 1")
    parser.add_argument("--radius", type=float, default=0.004, help="of a particle")
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080), help="of the picture")
    parser.add_argument("--frames", type=int, default=120, help="for each row")
    parser.add_argument("--output", help="where to save the last picture")
    options = parser.parse_args()

    ti.init(arch=getattr(ti, options.arch), enable_fallback=False)
    ti.ui.check_ggui_availability()
    position, home, color = (ti.Vector.field(3, ti.f32, options.particles) for _ in range(3))
    points = np.random.default_rng(0).random((options.particles, 3), np.float32)
    home.from_numpy(points - 0.5)
    color.from_numpy(points)
    window = ti.ui.Window("drawing", options.size, show_window=False)
    canvas, scene, camera = window.get_canvas(), window.get_scene(), ti.ui.Camera()
    camera.position(0, 0, DISTANCE)
    camera.lookat(0, 0, 0)
    camera.fov(FOV)
    gpu = window._frame.store.gpu
    print(f"Kernels on {current().device.name}, drawing on {gpu.device.adapter.info['device']}")
    print(f"{options.particles:,} particles of radius {options.radius}, at {options.size[0]} by {options.size[1]}")

    def frame(number, centres, colors, finish):
        """Gives the seconds that the host spent handing the data over."""
        move(position, home, number / 60)
        scene.set_camera(camera)
        scene.ambient_light((0.3, 0.3, 0.3))
        scene.point_light((2, 3, 4), (0.8, 0.8, 0.8))
        start = time.perf_counter()
        scene.particles(centres, options.radius, color=(0.2, 0.5, 0.9), per_vertex_color=colors)
        handing = time.perf_counter() - start
        canvas.scene(scene)
        finish()
        return handing

    rows = {
        "one colour": (position, None, window.show),
        "one colour, from NumPy": (points - 0.5, None, window.show),
        "a colour each": (position, color, window.show),
        "a colour each, read back as f32": (position, color, window.get_image_buffer_as_numpy),
    }
    print(f"{'':32} {'ms a frame':>11} {'frames/s':>9} {'ms in particles()':>18}")
    for name, row in rows.items():
        for number in range(min(options.frames, 10)):
            frame(number, *row)
        gpu.synchronize()
        start = time.perf_counter()
        handing = sum(frame(number, *row) for number in range(options.frames)) / options.frames
        gpu.synchronize()
        seconds = (time.perf_counter() - start) / options.frames
        print(f"{name:32} {1e3 * seconds:11.2f} {1 / seconds:9.1f} {1e3 * handing:18.2f}", flush=True)

    if options.output:
        window.save_image(options.output)
    depth = window.get_depth_buffer_as_numpy()
    wrong = wrong_pixels(depth, position.to_numpy(), options.radius)
    print(f"Particles cover {np.mean(depth > 0):.1%} of the picture, and {wrong:.3%} of them are missing")
    return int(wrong > 0 or not depth.any())


if __name__ == "__main__":
    sys.exit(main())
