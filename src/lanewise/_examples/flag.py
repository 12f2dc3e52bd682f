"""A flag in a snowstorm, drawn as a 3D scene by ti.ui.

With --window it runs until it is closed. Sliders set the weather, W, A, S, D, E and Q move the camera, and the right
mouse button turns it.
"""

import collections
import math

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise._examples._shading import vec3

COLUMNS, ROWS, SPACING = 48, 32, 0.025
POLE_HEIGHT = 1.8
STEPS_A_FRAME, TIME_STEP = 60, 1 / 1500
GRAVITY = 4.0
#: Of each spring, for a vertex of unit mass.
STIFFNESS, DAMPING = 1.2e5, 12.0
#: How hard the wind presses on the cloth, and how hard it pulls along it.
PRESSURE, FRICTION = 6.0, 0.9
SPRINGS = [(i, j) for i in range(-2, 3) for j in range(-2, 3) if 0 < abs(i) + abs(j) <= 2]
#: The snow falls in a box that reaches this far from the pole.
REACH, SKY = 3.0, 3.0


def grid_triangles(columns, rows):
    corner = np.arange(columns * rows, dtype=np.int32).reshape(columns, rows)[:-1, :-1].reshape(-1, 1)
    return corner + np.array([0, rows, 1, 1, rows, rows + 1], np.int32)


@ti.data_oriented
class Storm:
    def __init__(self, flakes):
        cloth = (ti.Vector.field(3, ti.f32, (COLUMNS, ROWS)) for _ in range(4))
        self.position, self.velocity, self.force, self.color = cloth
        self.snow = ti.Vector.field(3, ti.f32, flakes)
        self.time = 0.0
        self.create()

    @ti.kernel
    def create(self):
        for i, j in self.position:
            self.position[i, j] = vec3(i * SPACING, POLE_HEIGHT - (ROWS - j) * SPACING, 0.02 * ti.sin(0.3 * i))
            self.velocity[i, j] = 0
            self.color[i, j] = vec3(1.0, 0.75, 0.1) if (i + ti.abs(j - ROWS // 2)) // 8 % 2 else vec3(0.85, 0.12, 0.15)
        for n in self.snow:
            self.snow[n] = vec3(REACH * (2 * ti.random() - 1), SKY * ti.random(), REACH * (2 * ti.random() - 1))

    @ti.func
    def air(self, place, wind, time):
        return wind * vec3(1, 0.1 * ti.sin(3 * place.z + 2 * time), 0.3 * ti.sin(6 * place.x + 2 * place.y - 7 * time))

    @ti.kernel
    def move_cloth(self, wind: ti.f32, time: ti.f32):
        for i, j in self.position:
            here, speed = self.position[i, j], self.velocity[i, j]
            force = vec3(0, -GRAVITY, 0)
            for di, dj in ti.static(SPRINGS):
                if 0 <= i + di < COLUMNS and 0 <= j + dj < ROWS:
                    offset = self.position[i + di, j + dj] - here
                    along = offset.normalized()
                    stretch = offset.norm() - ti.static(SPACING * math.hypot(di, dj))
                    force += along * (STIFFNESS * stretch + DAMPING * along.dot(self.velocity[i + di, j + dj] - speed))
            across = self.position[ti.min(i + 1, COLUMNS - 1), j] - self.position[ti.max(i - 1, 0), j]
            up = self.position[i, ti.min(j + 1, ROWS - 1)] - self.position[i, ti.max(j - 1, 0)]
            normal, breeze = across.cross(up).normalized(1e-12), self.air(here, wind, time) - speed
            self.force[i, j] = force + breeze.norm() * (PRESSURE * normal.dot(breeze) * normal + FRICTION * breeze)
        for i, j in self.position:
            if i > 0:  # the first column is tied to the pole
                self.velocity[i, j] += TIME_STEP * self.force[i, j]
                self.position[i, j] += TIME_STEP * self.velocity[i, j]

    @ti.kernel
    def move_snow(self, wind: ti.f32, time: ti.f32):
        for n in self.snow:
            speed = 0.3 * self.air(self.snow[n], wind, time + n % 7) - vec3(0, 0.3 + 0.04 * (n % 5), 0)
            corner = vec3(REACH, 0, REACH)
            moved = self.snow[n] + STEPS_A_FRAME * TIME_STEP * speed
            self.snow[n] = (moved + corner) % vec3(2 * REACH, SKY, 2 * REACH) - corner

    def step(self, wind):
        for _ in range(STEPS_A_FRAME):
            self.move_cloth(wind, self.time)
            self.time += TIME_STEP
        self.move_snow(wind, self.time)


def cone(radius_below, radius_above, height, sides=24):
    """Its vertices and indices."""
    angles = np.linspace(0, -2 * np.pi, sides + 1)[:, np.newaxis]
    radii = np.array([radius_below, radius_above])
    corners = np.broadcast_arrays(radii * np.cos(angles), np.array([0, height]), radii * np.sin(angles))
    return np.stack(corners, axis=-1), grid_triangles(sides + 1, 2)


def forest(trees=60):
    """A transform for each of a tree's three tiers."""
    generator, tiers = np.random.default_rng(0), []
    for angle, distance, size in generator.uniform((-3.6, 3.5, 0.5), (0.2, 7, 1.0), (trees, 3)):
        for tier in range(3):
            tiers.append(np.diag([size * (1 - 0.22 * tier)] * 3 + [1]))
            tiers[-1][:3, 3] = distance * np.cos(angle), 0.5 * size * tier, distance * np.sin(angle)
    return np.array(tiers)


def frames(window, storm, is_interactive):
    """Draws frames while the window is open, and yields before it shows each."""
    canvas, scene, camera = window.get_canvas(), window.get_scene(), ti.ui.Camera()
    camera.position(0.9, 1.2, 2.7)
    camera.lookat(0.5, 1.15, 0)
    canvas.set_background_color((0.16, 0.22, 0.34))
    cloth, trees, wind, flakes, is_wireframe = grid_triangles(COLUMNS, ROWS), forest(), 3.0, storm.snow.shape[0], False
    while window.running and not window.is_pressed(ti.ui.ESCAPE):
        if is_interactive:
            camera.track_user_inputs(window, movement_speed=0.03, hold_key=ti.ui.RMB)
            with window.get_gui().sub_window("Weather", 0.02, 0.7, 0.3, 0.27) as panel:
                wind = panel.slider_float("wind", wind, 0, 6)
                flakes = panel.slider_int("flakes", flakes, 0, storm.snow.shape[0])
                is_wireframe = panel.checkbox("wireframe", is_wireframe)
                if panel.button("Restart"):
                    storm.create()
        storm.step(wind)
        scene.set_camera(camera)
        scene.ambient_light((0.35, 0.38, 0.46))
        scene.point_light((-3, 5, 4), (0.8, 0.72, 0.6))
        scene.mesh(storm.position, cloth, per_vertex_color=storm.color, two_sided=True, show_wireframe=is_wireframe)
        scene.mesh(*cone(9, 0, 0), color=(0.8, 0.85, 0.9))
        scene.mesh(*cone(0.02, 0.012, POLE_HEIGHT), color=(0.7, 0.7, 0.72))
        scene.mesh_instance(*cone(0.55, 0, 1.1), color=(0.13, 0.36, 0.28), transforms=trees)
        scene.particles([(0, POLE_HEIGHT + 0.02, 0)], 0.035, color=(1.0, 0.8, 0.3))
        scene.particles(storm.snow, 0.0035, color=(1.2, 1.2, 1.2), index_count=flakes)
        canvas.scene(scene)
        yield
        window.show()


def main(argv=None):
    parser = _animation.make_parser("flag", __doc__, frames=80, size=640)
    parser.add_argument("--flakes", type=_animation.positive, default=30_000, help="the most snowflakes")
    options = _animation.start(parser, argv)
    size = options.size, max(options.size * 3 // 4, 1)
    with ti.ui.Window("flag", size, show_window=options.window, fps_limit=30) as window:
        drawn = frames(window, Storm(options.flakes), options.window)
        # The user may resize the window, and a GIF has one size.
        pictures = (ti.tools.imresize(window.get_image_buffer_as_numpy()[:, :, :3], *size) for _ in drawn)
        _animation.save_frames(pictures, options)
        if options.window:
            collections.deque(drawn, maxlen=0)


if __name__ == "__main__":
    main()
