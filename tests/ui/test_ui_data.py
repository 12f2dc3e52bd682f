"""Fields and ndarrays of each back end draw as NumPy arrays do, whose pictures the other files check."""

import numpy as np
import pytest
from ui_helpers import SIZE, assert_pictures_agree, remove_adapters, require_adapter, rgb

import lanewise as ti

POINTS = np.random.default_rng(0).integers(1, 64, (12, 2)).astype(np.float32) / 64


def new_window():
    return ti.ui.Window("test", SIZE, show_window=False)


def drawn(window, method, *arguments, **options):
    getattr(window.get_canvas(), method)(*arguments, **options)
    return rgb(window)


def filled(container, values):
    container.from_numpy(values.reshape(container.to_numpy().shape))
    return container


def sparse_points():
    field = ti.Vector.field(2, ti.f32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 4).place(field)
    field.from_coo(np.arange(12)[:, np.newaxis], POINTS)
    return field


LAYOUTS = {
    "dense": lambda: ti.Vector.field(2, ti.f32, 12),
    "components apart, with an offset": lambda: ti.Vector.field(2, ti.f32, 12, offset=-5, layout=ti.Layout.SOA),
    "a member": lambda: ti.Struct.field({"mass": ti.f32, "at": ti.math.vec2}, shape=(3, 4)).at,
    "scalars": lambda: ti.field(ti.f32, (12, 2), order="ji"),
    "ndarray": lambda: ti.Vector.ndarray(2, ti.f32, 12),
    "ndarray of f16": lambda: ti.Vector.ndarray(2, ti.f16, 12),
}


def test_vertices_may_have_any_layout(arch):
    window = new_window()
    expected = drawn(window, "triangles", POINTS)
    for name, make in LAYOUTS.items():
        assert np.array_equal(drawn(window, "triangles", filled(make(), POINTS)), expected), name
    assert np.array_equal(drawn(window, "triangles", sparse_points()), expected)
    indices = filled(ti.Vector.field(3, ti.u16, 4), np.arange(12, dtype=np.uint16)[::-1])
    assert_pictures_agree(drawn(window, "triangles", POINTS[::-1], indices=indices), expected)


@pytest.mark.parametrize("has_adapter", [True, False])
def test_each_call_takes_the_data_as_it_is_then(arch, has_adapter, monkeypatch):
    @ti.kernel
    def shift(points: ti.template()):
        for n in points:
            points[n].x += 1 / 128

    if not has_adapter:
        remove_adapters(monkeypatch)
    window, points = new_window(), filled(ti.Vector.field(2, ti.f32, 12), POINTS)
    for frame in range(6):  # by then the launches are replayed, and the buffers are used again
        for step in range(3):
            shift(points)
            window.get_canvas().circles(points, 0.03, np.identity(3)[step])
        found = rgb(window)
        for step in range(3):
            window.get_canvas().circles(POINTS + ((3 * frame + step + 1) / 128, 0), 0.03, np.identity(3)[step])
        assert_pictures_agree(found, rgb(window))


def test_images_contours_and_arrows_are_made_by_the_back_end(arch):
    window, values = new_window(), np.random.default_rng(1).random((12, 8, 3), np.float32)
    for method, container, data, options in [
        ("set_image", ti.Vector.field(3, ti.f32, (12, 8), offset=(-3, 2)), values, {}),
        ("set_image", ti.ndarray(ti.u8, (12, 8, 3)), (values * 255).astype(np.uint8), {}),
        ("contour", ti.field(ti.f32, (12, 8)), 5 * values[:, :, 0] - 9, {"normalize": True}),
        ("vector_field", ti.Vector.ndarray(3, ti.f32, (12, 8)), values, {"width": 0.03, "color": (1, 1, 1)}),
    ]:
        found = drawn(window, method, filled(container, data), **options)
        assert_pictures_agree(found, drawn(window, method, data, **options), edge_pixels=2, levels=3)


def test_large_data_arrives_whole_and_stays_on_its_gpu(arch, monkeypatch):
    require_adapter()
    window, count = new_window(), 140_000
    values = np.full((count, 2), -1, np.float32)
    values[[0, count // 2, -1]] = POINTS[:3]
    first, second = (filled(ti.Vector.field(2, ti.f32, count), data) for data in (values, values[:, ::-1]))
    image = ti.field(ti.f32, (600, 600))
    with monkeypatch.context() as patch:
        if arch in (ti.vulkan, ti.metal):
            patch.setattr("lanewise._devices.webgpu.memory.WgpuMemory.read", lambda *_: pytest.fail("it was read"))
        window.get_canvas().set_image(image)
        for points in (first, second):
            window.get_canvas().circles(points, 0.05)
    assert_pictures_agree(rgb(window), drawn(window, "circles", np.vstack([POINTS[:3], POINTS[:3, ::-1]]), 0.05))


def test_the_depth_goes_into_fields_and_ndarrays(arch):
    require_adapter()
    window = new_window()
    window.get_scene().particles([(0.3, 0.2, 2)], 0.5)
    window.get_canvas().scene(window.get_scene())
    expected = window.get_depth_buffer_as_numpy()
    assert 0.1 < (expected > 0).mean() < 0.5
    for target in (ti.field(ti.f32, SIZE), ti.ndarray(ti.f32, SIZE), ti.field(ti.f32, SIZE, order="ji")):
        window.get_depth_buffer(target)
        assert np.array_equal(target.to_numpy(), expected)
    with pytest.raises(ValueError, match=r"\(96, 64\), and its target \(4, 4\)"):
        window.get_depth_buffer(ti.field(ti.f32, (4, 4)))


def test_a_window_outlives_ti_init_and_leaves_a_tape_alone(init):
    init()
    window = new_window()
    expected = drawn(window, "set_image", filled(ti.field(ti.f32, (12, 2)), POINTS))
    init()
    x, loss = ti.field(ti.f32, (12, 2), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(POINTS)

    @ti.kernel
    def squares():
        for i, j in x:
            loss[None] += x[i, j] ** 2

    with ti.ad.Tape(loss):
        squares()
        assert_pictures_agree(drawn(window, "set_image", x), expected)
    assert np.array_equal(x.grad.to_numpy(), 2 * POINTS)


def test_a_captured_function_cannot_draw(arch):
    canvas, points = new_window().get_canvas(), ti.Vector.field(2, ti.f32, 3)
    with pytest.raises(RuntimeError, match="A captured function cannot draw"):
        ti.capture(lambda: canvas.circles(points, 0.1))()
