"""The 2D canvas, with and without a graphics adapter, against geometry in NumPy."""

import numpy as np
import pytest
from PIL import Image
from ui_helpers import CENTRES, HEIGHT, SIZE, assert_pictures_agree, barycentric, rgb

import lanewise as ti


def on_segment(a, b, width):
    """Which pixels a line covers, and how far along it each is."""
    along, offset = (b - a) * SIZE, CENTRES - a * SIZE
    fraction, aside = offset @ along / (along @ along), offset @ (along[1], -along[0]) / np.linalg.norm(along)
    return (fraction >= 0) & (fraction <= 1) & (np.abs(aside) <= width * HEIGHT / 2), fraction


@pytest.mark.parametrize("count", [20, 600])  # the GPU splats many, except for the large ones
def test_later_circles_cover_earlier_ones(window, count):
    generator = np.random.default_rng(count)
    centres, colors = generator.uniform(-0.1, 1.1, (count, 2)), generator.random((count, 4))
    radii = np.where(generator.random(count) < 0.05, 0.25, generator.uniform(0.01, 0.06, count))
    centres[3], centres[4, 0], radii[5], radii[6] = np.nan, np.inf, np.nan, -0.2
    window.get_canvas().set_background_color((0.2, 0.4, 0.6))
    window.get_canvas().circles(centres, 0.5, per_vertex_color=colors, per_vertex_radius=radii)
    expected = np.full((*SIZE, 3), (0.2, 0.4, 0.6))
    for centre, radius, color in zip(centres, radii, colors):
        expected[np.linalg.norm(CENTRES - centre * SIZE, axis=2) < radius * HEIGHT] = color[:3]
    assert_pictures_agree(rgb(window), expected, edge_pixels=1)


def test_lines_and_triangles_blend_their_vertices_colours_and_skip_bad_indices(window):
    points = np.array([(0.11, 0.13), (0.83, 0.27), (0.41, 0.93), (0.97, 0.71)])
    colors = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)])
    window.get_canvas().triangles(points, indices=[0, 2, 1, 1, 2, 4, -1, 2, 3, 0], per_vertex_color=colors)
    window.get_canvas().lines(points, 0.1, indices=[0, 3, 2, 99, 1, 1], per_vertex_color=colors)
    weights = barycentric(points[:3] * SIZE)
    expected = (weights >= 0).all(axis=2, keepdims=True) * (weights @ colors[:3])
    covered, fraction = on_segment(points[0], points[3], 0.1)
    expected[covered] = (colors[0] + fraction[..., np.newaxis] * (colors[3] - colors[0]))[covered]
    assert_pictures_agree(rgb(window), expected, edge_pixels=3)


@pytest.mark.parametrize(
    ("channels", "dtype", "white"), [((), "f4", 1), ((2,), ">f8", 1), ((3,), "u1", 255), ((4,), "u2", 65535)]
)
def test_an_image_of_the_windows_size_is_shown_exactly(window, channels, dtype, white):
    levels = np.random.default_rng(0).integers(256, size=(*SIZE, *channels))
    window.get_canvas().set_image(((levels + 0.5 * (white == 1)) * (white / 255)).astype(dtype))
    expected = np.full((*SIZE, 4), (0, 0, 0, 255))
    expected[:, :, : (channels or [3])[0]] = np.atleast_3d(levels)
    assert np.array_equal(np.rint(window.get_image_buffer_as_numpy() * 255), expected)


def test_a_texture_is_stretched_and_clamped_over_earlier_shapes(window):
    class Texture:
        shape = (2, 1)

        def to_numpy(self):
            return np.array([[(-1, np.nan, 7)], [(1, 0, 0)]], np.float32)

    window.get_canvas().circles([(0.5, 0.5)], 0.3, (0, 1, 0))
    window.get_canvas().set_image(Texture())
    ramp = np.clip(2 * CENTRES[..., 0] / SIZE[0] - 0.5, 0, 1)
    assert_pictures_agree(rgb(window), np.dstack([ramp, 0 * ramp, 1 - ramp]))


def test_a_contour_runs_through_plasma(window):
    values = np.zeros(SIZE)
    values[32:], values[64:], values[0, 0] = 2, 4, np.inf
    ends = np.array([(0x0D, 0x08, 0x87), (0xCC, 0x47, 0x78), (0xF0, 0xF9, 0x21)]) / 255
    window.get_canvas().contour(values, normalize=True)
    np.testing.assert_allclose(rgb(window)[16::32, 9], ends, atol=2 / 255)
    window.get_canvas().contour(values)
    np.testing.assert_allclose(rgb(window)[16::32, 9], ends[[0, 2, 2]], atol=2 / 255)


def test_arrows_are_scaled_by_the_longest_vector(window):
    vectors = np.zeros((7, 7, 2))
    vectors[2, 2], vectors[1, 1], vectors[4, 4] = (3, 2), (0, -6), np.nan
    window.get_canvas().vector_field(vectors, arrow_spacing=2, scale=0.9, width=0.04, color=(1, 1, 1))
    tail, arrow = np.array([1, 1]) / 3, np.array([3, 2]) * 0.9 / 6
    barbs = complex(*arrow) * 0.2 * np.exp(np.radians([30, -30]) * 1j)
    ends = [tail, *(tail + arrow - (barb.real, barb.imag) for barb in barbs)]
    covered = np.any([on_segment(tail + arrow, end, 0.04)[0] for end in ends], axis=0)
    assert_pictures_agree(rgb(window), np.dstack([covered * 1.0] * 3), edge_pixels=2)


def test_off_screen_a_read_ends_the_frame_which_can_be_read_again(window, tmp_path):
    canvas = window.get_canvas()
    canvas.circles([(0.25, 0.75)], 0.1, (1, 0, 0))
    first = window.get_image_buffer_as_numpy()
    window.show()
    window.save_image(tmp_path / "frame.png")
    with Image.open(tmp_path / "frame.png") as saved:
        assert np.array_equal(np.asarray(saved), np.rot90(first) * 255) and saved.getpixel((24, 16))[0] == 255
    canvas.circles([(0.75, 0.25)], 0.1, (0, 1, 0))
    assert rgb(window)[[24, 72], [48, 16]].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert not window.get_depth_buffer_as_numpy().any()
    window.show()
    window.show()
    assert not rgb(window).any()


def test_nothing_to_draw_is_no_error(window):
    window.get_canvas().circles([], 0.1)
    window.get_canvas().triangles(np.zeros((2, 2)))
    window.get_canvas().lines(np.identity(2), 0.1, indices=np.zeros(0, int))
    assert not rgb(window).any()


MISTAKES = {
    r"centers needs vectors of 2 or 3 or 4 numbers.*\(5,\)": lambda canvas: canvas.circles(np.zeros(5), 0.1),
    "per_vertex_color has 1 elements, and centers has 2": lambda canvas: canvas.circles(
        np.zeros((2, 2)), 0.1, per_vertex_color=[(1, 1, 1)]
    ),
    "color is 3 or 4 numbers, not 16711680": lambda canvas: canvas.set_background_color(0xFF0000),
    "radius is a number": lambda canvas: canvas.circles(np.zeros((2, 2)), "big"),
    "vertices is a field, an ndarray or an array of numbers": lambda canvas: canvas.lines(None, 0.1),
    r"img needs the shape.*\(4, 4, 5\)": lambda canvas: canvas.set_image(np.zeros((4, 4, 5))),
    "img is of type int32": lambda canvas: canvas.set_image(np.zeros((4, 4), np.int32)),
    "arrow_spacing is a whole number of at least 1": lambda canvas: canvas.vector_field(np.ones((4, 4, 2)), 0),
    "Each extent of res": lambda canvas: ti.ui.Window("", (0, 5), show_window=False),
}


def test_mistakes_are_named(window):
    for message, mistake in MISTAKES.items():
        with pytest.raises((ValueError, TypeError), match=message):
            mistake(window.get_canvas())
    window.destroy()
    with pytest.raises(RuntimeError, match="has been destroyed"):
        window.show()
