"""3D scenes, against a ray tracer in NumPy."""

import dataclasses
import itertools
import time

import numpy as np
import pytest
from ui_helpers import CENTRES, HEIGHT, SIZE, WIDTH, assert_pictures_agree, remove_adapters, rgb

import lanewise as ti

EYE, NEAR, FAR, FOV = np.array([0.0, 0.0, 3.0]), 0.5, 20.0, 50
AMBIENT, LIGHTS = np.array([0.1, 0.15, 0.2]), [((2, 2, 3), (0.7, 0.6, 0.5)), ((-3, 0, 1), (0.1, 0.2, 0.4))]
FOCAL = HEIGHT / 2 / np.tan(np.radians(FOV / 2))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclasses.dataclass
class Tracer:
    """The camera looks along -z, so a ray's parameter is the distance along that axis."""

    is_orthogonal: bool = False

    def __post_init__(self):
        aside = np.dstack([CENTRES - np.divide(SIZE, 2), np.zeros(SIZE)])
        self.origin = EYE + aside * (2 / HEIGHT if self.is_orthogonal else 0)
        self.ray = aside * (0 if self.is_orthogonal else 1 / FOCAL) - (0, 0, 1)
        self.picture, self.distance = np.zeros((*SIZE, 3)), np.full(SIZE, FAR)

    def _paint(self, is_hit, distance, normal, color, two_sided=False, alpha=1.0):
        point, light = self.origin + distance[..., np.newaxis] * self.ray, AMBIENT
        for position, strength in LIGHTS:
            facing = (unit(position - point) * unit(normal)).sum(axis=2, keepdims=True)
            light = light + strength * (np.abs(facing) if two_sided else facing.clip(0))
        seen = is_hit & (distance > NEAR) & (distance < self.distance)
        self.picture[seen] = (alpha * (color * light).clip(0, 1) + (1 - alpha) * self.picture)[seen]
        self.distance[seen] = distance[seen]

    def sphere(self, centre, radius, color, alpha=1.0):
        offset = self.origin - centre
        a, b, c = (self.ray**2).sum(axis=2), (self.ray * offset).sum(axis=2), (offset**2).sum(axis=2) - radius**2
        distance = (-b - np.sqrt((b * b - a * c).clip(0))) / a
        self._paint(b * b >= a * c, distance, offset + distance[..., np.newaxis] * self.ray, color, alpha=alpha)

    def triangle(self, corners, normals, colors, two_sided=False):
        scaled = self.ray @ np.linalg.inv(corners - EYE)
        distance = 1 / scaled.sum(axis=2)
        weights = scaled * distance[..., np.newaxis]
        self._paint((weights >= 0).all(axis=2), distance, weights @ unit(normals), weights @ colors, two_sided)

    def check(self, window, edge_pixels=2):
        assert_pictures_agree(rgb(window), self.picture, edge_pixels, levels=2)
        depth = (FAR - self.distance) / (FAR - NEAR) * (1 if self.is_orthogonal else NEAR / self.distance)
        assert (np.abs(window.get_depth_buffer_as_numpy() - depth) > 2e-4).sum() <= edge_pixels


def lit(scene, is_orthogonal=False):
    camera = ti.ui.Camera()
    camera.position(*EYE)
    camera.lookat(0, 0, 0)
    camera.fov(FOV)
    camera.z_near(NEAR)
    camera.z_far(FAR)
    if is_orthogonal:
        camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
        camera.left(-WIDTH / HEIGHT)
        camera.right(WIDTH / HEIGHT)
    scene.set_camera(camera)
    camera.position(9, 9, 9)  # which the scene must not see
    scene.ambient_light(AMBIENT)
    for light in LIGHTS:
        scene.point_light(*light)
    return scene


@pytest.mark.parametrize("is_orthogonal", [False, True])
@pytest.mark.parametrize("count", [30, 400])  # many are splatted, except for the large ones
def test_particles_are_true_spheres(gpu_window, count, is_orthogonal):
    generator = np.random.default_rng(count)
    centres, colors = generator.uniform(-1.6, 1.6, (count, 3)), generator.random((count, 3))
    radii = np.where(generator.random(count) < 0.03, 0.5, generator.uniform(0.03, 0.12, count))
    # One crosses the near plane, and the others are behind the camera, around it, beyond the far plane, and nowhere.
    centres[2:7], radii[2:7] = [(0.3, 0, 2.4), (0, 0, 5), EYE, (0, 0, -30), (np.nan, 0, 0)], (0.15, 1, 1, 4, 1)
    scene, tracer = lit(gpu_window.get_scene(), is_orthogonal), Tracer(is_orthogonal)
    scene.particles(centres, 9, per_vertex_color=colors, per_vertex_radius=radii, index_offset=1, index_count=count - 3)
    gpu_window.get_canvas().scene(scene)
    for sphere in itertools.islice(zip(centres, radii, colors), 1, count - 2):
        tracer.sphere(*sphere)
    tracer.check(gpu_window)


def test_two_clouds_and_a_translucent_sphere_share_the_depth(gpu_window):
    scene, tracer = lit(ti.ui.Scene()), Tracer()
    for seed, color in enumerate([(1, 0.2, 0.2, 1), (0.2, 1, 0.2, 1)]):
        centres, colors = np.random.default_rng(seed).uniform(-1, 1, (200, 3)), np.tile(color, (200, 1))
        if seed:
            centres[-1], colors[-1] = (0, 0, 1.3), (1, 1, 1, 0.4)
        scene.particles(centres, 0.08, per_vertex_color=colors)
        for centre, own in zip(centres, colors):
            tracer.sphere(centre, 0.08, own[:3], own[3])
    gpu_window.get_canvas().scene(scene)
    tracer.check(gpu_window)


VERTICES = np.array([(-1, -1, 0), (0.1, -0.9, 0.8), (0, 1, 0.7), (-1.1, 0.9, 0), (1.5, -1, 0), (1.2, 0.8, -0.5)])
TRIANGLES = np.array([(0, 1, 2), (0, 2, 3), (1, 4, 2), (2, 4, 5)])
COLORS = np.random.default_rng(0).uniform(0.3, 1, (6, 3))


def vertex_normals(vertices, triangles):
    a, b, c = np.moveaxis(vertices[triangles], 1, 0)
    np.add.at(sums := np.zeros_like(vertices), triangles, unit(np.cross(b - a, c - a))[:, np.newaxis])
    return sums


@pytest.mark.parametrize(("order", "two_sided"), [(1, False), (-1, False), (-1, True)])
def test_a_part_of_a_mesh_is_shaded_as_within_the_whole(gpu_window, order, two_sided):
    scene, tracer, triangles = lit(gpu_window.get_scene()), Tracer(), TRIANGLES[:, ::order]
    padded = [np.vstack([np.ones((2, 3)), rows]) for rows in (VERTICES, COLORS)]
    indices = [*triangles.ravel(), 0, 0, 1, 0, 1, 6]  # one has no area, and one a vertex that does not exist
    scene.mesh(padded[0], indices, per_vertex_color=padded[1], two_sided=two_sided, vertex_offset=2, index_offset=3)
    gpu_window.get_canvas().scene(scene)
    for corners in triangles[1:]:
        tracer.triangle(VERTICES[corners], vertex_normals(VERTICES, triangles)[corners], COLORS[corners], two_sided)
    tracer.check(gpu_window)


def test_instances_transform_positions_and_normals(gpu_window):
    generator, scene, tracer = np.random.default_rng(1), lit(gpu_window.get_scene()), Tracer()
    transforms = np.tile(np.diag([0.5, 0.5, 0.5, 1]), (5, 1, 1))
    transforms[:, :3] += generator.uniform(-1, 1, (5, 3, 4)) * (0.2, 0.2, 0.2, 1)
    transforms[2, :, 0] *= -1
    vertices, normals = VERTICES[TRIANGLES].reshape(-1, 3), generator.uniform((-1, -1, 1), (1, 1, 2), (12, 3))
    chosen = {"instance_offset": 1, "instance_count": 3, "vertex_offset": 3, "vertex_count": 7}
    scene.mesh_instance(vertices, normals=normals, color=(1, 0.8, 0.6), transforms=transforms, **chosen)
    gpu_window.get_canvas().scene(scene)
    for matrix, corners in itertools.product(transforms[1:4], [slice(3, 6), slice(6, 9)]):
        linear, colors = matrix[:3, :3], np.tile((1, 0.8, 0.6), (3, 1))
        tracer.triangle(vertices[corners] @ linear.T + matrix[:3, 3], normals[corners] @ np.linalg.inv(linear), colors)
    tracer.check(gpu_window, edge_pixels=4)


def distance_to_segment(ends):
    a, b = ends[:, :2] * FOCAL / (EYE[2] - ends[:, 2:]) + np.divide(SIZE, 2)
    fraction = ((CENTRES - a) @ (b - a) / ((b - a) @ (b - a))).clip(0, 1)
    return np.linalg.norm(CENTRES - a - fraction[..., np.newaxis] * (b - a), axis=2)


def test_a_wireframe_has_each_edge_and_no_face(gpu_window):
    scene = lit(gpu_window.get_scene())
    scene.mesh(VERTICES, TRIANGLES[3], show_wireframe=True)
    gpu_window.get_canvas().scene(scene)
    drawn = rgb(gpu_window).any(axis=2)
    distances = np.array([distance_to_segment(VERTICES[list(edge)]) for edge in [(2, 4), (4, 5), (5, 2)]])
    assert distances.min(axis=0)[drawn].max() < 0.75
    assert all(drawn[distance < 0.25].mean() > 0.9 for distance in distances)


def test_a_line_keeps_its_width_in_pixels_and_is_cut_at_the_camera(gpu_window):
    scene = lit(gpu_window.get_scene())
    scene.lines([(0, 0, 0), (9, 9, 9), (0.5, 0, -2), (0.5, 0, 8), (0, 1, 4), (1, 0, 5)], 4, None, (1, 0.5, 0), None, 2)
    gpu_window.get_canvas().scene(scene)
    offset = CENTRES - np.divide(SIZE, 2)
    covered = (offset[..., 0] > 0.5 * FOCAL / 5) & (np.abs(offset[..., 1]) < 2)
    assert_pictures_agree(rgb(gpu_window), covered[..., np.newaxis] * (1, 0.5, 0))


def test_the_camera_and_ambient_light_last_and_the_rest_does_not(gpu_window):
    scene, canvas = lit(gpu_window.get_scene()), gpu_window.get_canvas()
    scene.particles([(1, 0, 0)], 0.3)
    canvas.scene(scene)
    gpu_window.show()
    scene.particles([(0, 0, 0)], 0.3, (1, 1, 1))
    canvas.scene(scene)
    covered = np.linalg.norm(CENTRES - np.divide(SIZE, 2), axis=2) < FOCAL * np.tan(np.arcsin(0.1))
    assert_pictures_agree(rgb(gpu_window), covered[..., np.newaxis] * AMBIENT)


def test_without_an_adapter_a_scene_says_what_to_install(monkeypatch):
    remove_adapters(monkeypatch)
    scene = ti.ui.Window("test", SIZE, show_window=False).get_scene()
    with pytest.raises(RuntimeError, match=r"A 3D scene needs a graphics adapter.*(Install|virtual machine|not load)"):
        scene.particles([(0, 0, 0)], 1)


def test_the_matrices_take_row_vectors_to_reversed_depth():
    camera = ti.ui.Camera()
    camera.position(1, 2, 3)
    camera.lookat(5, 2, 3)
    camera.fov(90)
    camera.z_near(1)
    camera.z_far(5)
    points = np.array([(2, 3, 3, 1), (6, 2, 13, 1)]) @ camera.get_view_matrix() @ camera.get_projection_matrix(2)
    np.testing.assert_allclose(points / points[:, 3:], [(0, 1, 1, 1), (1, 0, 0, 1)], atol=1e-6)
    camera.lookat(1, 0, 3)  # along `up`
    np.testing.assert_allclose((1, 0, 3, 1) @ camera.get_view_matrix(), (0, 0, -2, 1), atol=1e-6)
    camera.z_near(0)
    with pytest.raises(ValueError, match="0 < z_near < z_far"):
        ti.ui.Scene().set_camera(camera)
    camera.lookat(1, 2, 3)
    with pytest.raises(ValueError, match="looks at its own position"):
        camera.get_view_matrix()


def test_keys_move_the_camera_by_time_and_the_mouse_turns_it(monkeypatch):
    class User:
        held, cursor = (), (0.5, 0.5)

        def is_pressed(self, key):
            return key in self.held

        def get_cursor_pos(self):
            return self.cursor

    camera, user, clock = ti.ui.Camera(), User(), itertools.count(0, 0.1)
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    for user.held, user.cursor in [((), (0.5, 0.5)), (("w", "d", "e"), (0.2, 0.2)), (("RMB",), (0.3, 0.4))]:
        camera.track_user_inputs(user, movement_speed=0.5, hold_key=ti.ui.RMB)
    np.testing.assert_allclose(list(camera.curr_position), (-3, 3, 3))
    front = camera.curr_lookat - camera.curr_position
    np.testing.assert_allclose(list(front), (np.sin(-0.2) * np.cos(0.4), np.sin(0.4), np.cos(0.2) * np.cos(0.4)))
    np.testing.assert_allclose(ti.ui.utils.vec_to_euler(front), (-0.2, 0.4))
