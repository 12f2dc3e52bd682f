import copy
import itertools

import numpy as np
import pytest
from PIL import Image

import lanewise as ti

Format, RANDOM = ti.Format, np.random.default_rng(0)


def writer(fmt, rank):
    @ti.kernel
    def write(texture: ti.types.rw_texture(rank, fmt=fmt), values: ti.types.ndarray(ti.math.vec4)):
        for index in ti.grouped(texture):
            texture.store(index, values[index])

    return write


@ti.kernel
def fetch_all(texture: ti.types.texture(2), values: ti.types.ndarray(ti.math.vec4)):
    for i, j in values:
        values[i, j] = texture.fetch(ti.Vector([i - 1, j - 1]), 0)


def unorm(high):
    return lambda x: np.rint(x.clip(0, 1) * high) / high


def srgb(x):
    curve = np.where(x <= 0.0031308, 12.92 * x, 1.055 * abs(x) ** (1 / 2.4) - 0.055)
    stored = unorm(255)(np.dstack([curve[..., :3], x[..., 3]]))
    linear = np.where(stored <= 0.04045, stored / 12.92, ((stored + 0.055) / 1.055) ** 2.4)
    return np.dstack([linear[..., :3], stored[..., 3]])


@pytest.mark.parametrize(
    ("name", "channels", "scale", "kept"),
    [
        ("r8", 1, 1, unorm(255)),
        ("bgra8", 4, 1, unorm(255)),
        ("rgb16", 3, 1, unorm(65535)),
        ("rgba8srgb", 4, 1, srgb),
        ("rg16f", 2, 9, np.float16),
        ("depth32f", 1, 9, np.float32),
        ("rg8i", 2, 99, np.trunc),
        ("r32u", 1, 999, lambda x: np.trunc(x).clip(0)),
    ],
)
def test_each_kind_of_format_keeps_what_it_can(arch, name, channels, scale, kept):
    texture, values = ti.Texture(Format[name], (5, 3)), np.random.default_rng(1).uniform(-0.2, 1.2, (5, 3, 4)) * scale
    writer(Format[name], 2)(texture, values := values.astype(np.float32))
    wanted = np.zeros((7, 5, 4))  # with a border that is outside the texture
    wanted[1:-1, 1:-1, :channels] = kept(values.astype(np.float64))[..., :channels]
    wanted[..., 3] += channels < 4
    fetch_all(texture, found := np.zeros((7, 5, 4), np.float32))
    np.testing.assert_allclose(found, wanted, atol=2e-6)
    np.testing.assert_allclose(texture.to_numpy(), wanted[1:-1, 1:-1, :channels], atol=2e-6)


@pytest.mark.parametrize("shape", [(5,), (4, 1), (3, 4, 2)])
def test_sampling_is_linear_and_repeats(arch, shape):
    rank = len(shape)
    texture, texels = ti.Texture(Format.rgba32f, shape), RANDOM.random((*shape, 4), np.float32)
    writer(Format.rgba32f, rank)(texture, texels)

    @ti.func
    def look_up(texture: ti.types.texture(rank), uv):
        return texture.sample_lod(uv, 2.0)

    @ti.kernel
    def sample(
        texture: ti.types.texture(rank),
        at: ti.types.ndarray(ti.types.vector(rank, float)),
        out: ti.types.ndarray(ti.math.vec4),
    ):
        for i in at:
            out[i] = look_up(texture, at[i])

    at = np.vstack([RANDOM.uniform(-2, 3, (40, rank)), [[u] * rank for u in (0, 1, -1e-9, 0.5)]]).astype(np.float32)
    sample(texture, at, found := np.zeros((len(at), 4), np.float32))
    low, weight = np.divmod(at.astype(np.float64) * shape - 0.5, 1)
    wanted = sum(
        np.where(corner, weight, 1 - weight).prod(1)[:, None] * texels[tuple(((low + corner) % shape).astype(int).T)]
        for corner in itertools.product((0, 1), repeat=rank)
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_loads_and_stores_outside_are_harmless_even_under_debug(init):
    init(debug=True)
    texture = ti.Texture(Format.r32f, (3, 2))

    @ti.kernel
    def count(texture: ti.types.rw_texture(2, fmt=Format.r32f)):
        for i, j in ti.ndrange((-1, texture.shape[0] + 1), (-1, texture.shape[1] + 1)):
            texture.store([i, j], texture.load(ti.Vector([i, j])) + i + 10 * j)

    count(texture)
    count(texture)
    assert texture.to_numpy()[..., 0].tolist() == [[0, 20], [2, 22], [4, 24]]


def test_arrays_and_fields_are_taken_in_the_order_of_their_memory(arch):
    texture, colours = ti.Texture(Format.rgba8, (3, 2)), RANDOM.integers(256, size=(3, 2, 4), dtype=np.uint8)
    rows, pixel = np.ascontiguousarray(colours.swapaxes(0, 1)), ti.types.vector(4, ti.u8)
    for source, values in [
        (ti.ndarray(pixel, (2, 3)), rows),
        (ti.ndarray(ti.u32, 6), rows.view(np.uint32).ravel()),
        (ti.field(ti.f32, (2, 3, 4), offset=(-1, 0, 1)), rows / 255),
        (ti.field(pixel, (3, 2), order="ji"), colours),
    ]:
        source.from_numpy(values)
        texture = ti.Texture(Format.rgba8, (3, 2))
        (texture.from_ndarray if isinstance(source, ti.Ndarray) else texture.from_field)(source)
        assert np.array_equal(np.rint(texture.to_numpy() * 255), colours)
    (swapped := ti.Texture(Format.bgra8, (3, 2))).from_field(source)
    assert np.array_equal(np.rint(swapped.to_numpy() * 255), colours[..., [2, 1, 0, 3]])


def test_images_copies_and_checkpoints(arch, tmp_path):
    pixels, texture = RANDOM.integers(256, size=(2, 3, 3), dtype=np.uint8), ti.Texture(Format.rgba8, (3, 2))
    texture.from_image(Image.fromarray(pixels))
    assert np.rint(texture.to_numpy()[0, 1] * 255).tolist() == [*pixels[1, 2], 0]
    ti.save(tmp_path / "state.npz", picture=copy.deepcopy(texture))
    ti.load(tmp_path / "state.npz", picture=(loaded := ti.Texture(Format.rgba8, (3, 2))))
    assert np.array_equal(loaded.to_image(), pixels)


def test_textures_in_a_graph(arch):
    Arg, Kind, write = ti.graph.Arg, ti.graph.ArgKind, writer(Format.rgba32f, 2)
    builder, values = ti.graph.GraphBuilder(), Arg(Kind.NDARRAY, "values", ti.math.vec4, ndim=2)
    builder.dispatch(write, Arg(Kind.RWTEXTURE, "texture", fmt=Format.rgba32f, ndim=2), values)
    builder.dispatch(fetch_all, Arg(Kind.TEXTURE, "texture", ndim=2), values)
    graph, array = builder.compile(), ti.ndarray(ti.math.vec4, (2, 2))
    first, second = (ti.Texture(Format.rgba32f, (2, 2)) for _ in range(2))
    for value, texture in enumerate([first, first, second], 1):
        array.fill(value)
        graph.run({"texture": texture, "values": array})
        assert array.to_numpy()[..., 0].tolist() == [[0, 0], [0, value]]
    assert (first.to_numpy().min(), second.to_numpy().min()) == (2, 3)
    with pytest.raises(ti.TaichiCompilationError, match="does not match"):
        builder.dispatch(write, Arg(Kind.RWTEXTURE, "texture", fmt=Format.r8, ndim=2), values)
    with pytest.raises(ti.TaichiRuntimeTypeError, match="not declared"):
        graph.run({"texture": ti.Texture(Format.r8, (2, 2)), "values": array})


def test_mistakes_are_named():
    ti.init(ti.cpu)
    texture, values, write = ti.Texture(Format.r8, (2, 2)), np.zeros((2, 2, 4), np.float32), writer(Format.r8, 2)
    write(texture, values)

    @ti.kernel
    def store(texture: ti.types.texture(2)):
        texture.store(ti.Vector([0, 0]), ti.math.vec4(1))

    for cause, mistake in {
        "format r8, not r8u": lambda: write(ti.Texture(Format.r8u, (2, 2)), values),
        "2 dimensions, not 1": lambda: write(ti.Texture(Format.r8, (2,)), values),
        "must be a ti.Texture": lambda: write(values, values),
        "read-only": lambda: store(texture),
        "needs the texture's format": lambda: ti.types.rw_texture(2),
        "cannot have the format unknown": lambda: ti.Texture(Format.unknown, (2,)),
        "1, 2 or 3 dimensions": lambda: ti.Texture(Format.r8, (1, 1, 1, 1)),
        "takes 4 numbers, and was given 5": lambda: texture.from_field(ti.field(ti.u8, 5)),
        "needs a texture of rgba8": texture.to_image,
    }.items():
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiCompilationError), match=cause):
            mistake()
