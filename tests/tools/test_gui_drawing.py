import numpy as np
import pytest

import lanewise as ti
from lanewise._gui import GUI, hex_to_rgb, rgb_to_hex

RES = (48, 32)
PIXELS = np.moveaxis(np.indices(RES), 0, 2)


@pytest.fixture
def gui():
    return GUI(res=RES, background_color=0x204060, show_gui=False)


def rgb(gui):
    return gui.get_image()[:, :, :3]


def painted(gui):
    return np.abs(rgb(gui) - hex_to_rgb(gui.background_color)).max(axis=2) > 1e-3


def paint_in_turn(background, coverages, colors):
    image = np.broadcast_to(hex_to_rgb(background), (*RES, 3))
    for coverage, color in zip(coverages, colors):
        image = image + (hex_to_rgb(color) - image) * coverage.clip(0, 1)[:, :, np.newaxis]
    return image


def distance_to_segment(points, begin, end):
    step = end - begin
    along = ((points - begin) @ step / (step @ step or 1)).clip(0, 1)
    return np.linalg.norm(points - begin - along[..., np.newaxis] * step, axis=-1)


def test_colours_convert_both_ways():
    assert rgb_to_hex((1, 0.5, 0)) == 0xFF7F00
    assert rgb_to_hex((2, -1, 0.2)) == 0xFF0033
    assert rgb_to_hex(np.eye(3)).tolist() == [0xFF0000, 0x00FF00, 0x0000FF]
    assert hex_to_rgb(0xFF3300) == (1, 0.2, 0)


@pytest.mark.parametrize("one_colour", [False, True])
def test_many_circles_blend_as_if_drawn_in_turn(gui, one_colour):
    rng = np.random.default_rng(0)
    centres, radii = rng.uniform(-0.2, 1.2, (900, 2)), rng.uniform(0, 4, 900) ** 2 * (rng.random(900) < 0.7)
    colors = np.full(900, 0xFF8800) if one_colour else rng.integers(1 << 24, size=900)
    radii /= 1 + 7 * one_colour
    gui.circles(centres, radii, 0xFF8800 if one_colour else colors)
    coverages = [radius - np.linalg.norm(PIXELS - centre * RES, axis=2) for centre, radius in zip(centres, radii)]
    np.testing.assert_allclose(rgb(gui), paint_in_turn(gui.background_color, coverages, colors), atol=1e-5)


def test_lines_of_every_slope_and_of_no_length(gui):
    rng = np.random.default_rng(1)
    begin, end = rng.uniform(-0.5, 1.5, (2, 30, 2))
    end[27, 0], end[28, 1] = begin[27, 0], begin[28, 1]
    begin[29] = end[29] = 0.5
    radii, colors = rng.uniform(0.5, 3, 30), rng.integers(1 << 24, size=30)
    gui.lines(begin, end, radii, colors)
    coverages = [r - distance_to_segment(PIXELS + 0.5, a * RES, b * RES) for a, b, r in zip(begin, end, radii)]
    np.testing.assert_allclose(rgb(gui), paint_in_turn(gui.background_color, coverages, colors), atol=1e-5)


def test_triangles_fill_the_pixels_whose_centres_are_inside(gui):
    rng = np.random.default_rng(2)
    corners, colors = rng.uniform(-0.2, 1.2, (12, 3, 2)), rng.integers(1 << 24, size=12)
    gui.triangles(*corners.swapaxes(0, 1), colors)
    centres = np.dstack([(PIXELS + 0.5) / RES, np.ones(RES)])
    inside = [(centres @ np.linalg.inv(np.c_[triangle, np.ones(3)]) > 0).all(axis=2) * 1.0 for triangle in corners]
    np.testing.assert_allclose(rgb(gui), paint_in_turn(gui.background_color, inside, colors), atol=1e-5)


def test_neighbouring_triangles_leave_no_gap():
    gui = GUI(res=32, show_gui=False)
    gui.triangle((0, 0), (1, 0), (1, 1))
    gui.triangle((1, 1), (0, 1), (0, 0))
    assert painted(gui).all()


def test_shapes_are_drawn_whatever_the_arch_and_its_state(init, gui):
    init(default_fp=ti.f64, default_ip=ti.i64, debug=True)
    gui.circle((0.25, 0.5), radius=3)
    ti.reset()
    gui.img = np.asfortranarray(gui.img, np.float64)
    gui.circle((0.75, 0.5), radius=3)
    distance = np.minimum(*(np.linalg.norm(PIXELS - centre, axis=2) for centre in [(12, 16), (36, 16)]))
    assert np.array_equal(painted(gui), distance < 3)


def test_a_palette_colours_each_circle(gui):
    gui.circles([(0.25, 0.5), (0.75, 0.5)], radius=3, palette=[0xFF0000, 0x0000FF], palette_indices=np.array([1, 0]))
    np.testing.assert_allclose(rgb(gui)[[12, 36], 16], [(0, 0, 1), (1, 0, 0)], atol=1e-6)


def test_shapes_that_are_far_away_or_not_finite_are_skipped(gui):
    gui.circles([(np.nan, 0), (np.inf, 0), (1e30, -1e30)], radius=3, color=[1, 2, 3])
    gui.lines([(np.nan, 0), (5, 5)], [(1, 1), (1e30, 9)])
    gui.triangles([(0, 0), (0, 0)], [(1, np.nan), (np.inf, 0)], [(0, 1), (0, 1)])
    gui.circles(np.empty((0, 2)))
    gui.text("gone", (np.nan, 0))
    gui.text("gone", (-5, 9))
    assert not painted(gui).any()


def test_a_rectangle_is_an_outline(gui):
    gui.rect((0.25, 0.75), (0.75, 0.25))
    expected = np.zeros(RES, bool)
    expected[11:37, 7:25] = True
    expected[13:35, 9:23] = False
    assert np.array_equal(painted(gui), expected)


def test_an_arrow_has_its_barbs_at_the_tip(gui):
    gui.arrow((0.1, 0.5), (0.8, 0), tip_scale=0.25)
    height = painted(gui).sum(axis=1)
    assert set(height[6:30]) == {2}
    assert height[38] > 4


def test_grids_of_points_and_arrows(gui):
    gui.point_field(np.array([[2, 0], [0, 2]]))
    assert painted(gui)[np.ix_([12, 36], [8, 24])].tolist() == [[True, False], [False, True]]
    gui.clear()
    gui.arrow_field(np.array([[(0.4, 0.0)]]))
    assert painted(gui)[24:43, 16].all() and not painted(gui)[:22].any()
    gui.clear()
    gui.vector_field(np.tile([0.0, 7.0], (4, 4, 1)), arrow_spacing=2)
    assert painted(gui)[24, 16:19].all() and not painted(gui)[24, 21:].any() and not painted(gui)[12].any()


def test_text_hangs_from_its_upper_left_corner(gui):
    gui.text("Hi", (0.25, 0.75), font_size=16)
    x, y = np.nonzero(painted(gui))
    assert 12 <= x.min() <= 15 and x.max() < 30
    assert 8 <= y.min() and 17 <= y.max() < 24


@pytest.mark.parametrize(
    ("pixel", "expected"),
    [
        (np.float64(0.25), (0.25, 0.25, 0.25, 1)),
        (np.uint8(51), (0.2, 0.2, 0.2, 1)),
        (np.uint16([65535, 13107]), (1, 0.2, 0, 1)),
        (np.float32([0.1, 0.2, 0.3]), (0.1, 0.2, 0.3, 1)),
        (np.float16([0, 1, 0, 0.5]), (0, 1, 0, 0.5)),
    ],
)
def test_images_of_each_type_and_number_of_channels(gui, pixel, expected):
    gui.set_image(np.broadcast_to(pixel, RES + pixel.shape))
    np.testing.assert_allclose(gui.get_image(), np.broadcast_to(expected, (*RES, 4)), atol=1e-6)


def test_a_contour_runs_from_blue_to_yellow(gui):
    gui.contour(np.array([[3.0, 3.0], [7.0, 7.0]]), normalize=True)
    np.testing.assert_allclose(rgb(gui)[[0, -1], 5], [hex_to_rgb(0x0D0887), hex_to_rgb(0xF0F921)], atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda gui: gui.set_image(np.zeros((32, 48))), "32 by 48, and the window 48 by 32"),
        (lambda gui: gui.set_image(np.zeros((*RES, 5))), "1 to 4"),
        (lambda gui: gui.set_image(np.zeros(RES, np.int32)), "int32"),
        (lambda gui: gui.circles(np.zeros((4, 3))), r"pos needs the shape \(n, 2\)"),
        (lambda gui: gui.circles(np.zeros((4, 2)), radius=[1, 2]), "each of 4 shapes"),
        (lambda gui: gui.circles([(0, 0)], palette=[1]), "palette_indices"),
        (lambda gui: gui.circles([(0, 0)], palette=[1], palette_indices=[1]), "has 1 colours"),
        (lambda gui: gui.circle((0, 0), color="red"), "0xFF8800"),
        (lambda gui: gui.lines(np.zeros((2, 2)), np.zeros((3, 2))), "differ in length"),
        (lambda gui: gui.slider("size", 1, 1), "minimum below"),
        (lambda gui: GUI(res=(0, 4), show_gui=False), "positive number of pixels"),
    ],
)
def test_mistakes_are_named(gui, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(gui)
