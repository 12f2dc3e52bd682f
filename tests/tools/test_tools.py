import base64
import shutil
import struct
import subprocess
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageSequence

import lanewise as ti
from lanewise import tools

RANDOM = np.random.default_rng(0).integers(256, size=(5, 3, 4), dtype=np.uint8)


@pytest.mark.parametrize(("channels", "name"), [(1, "a.png"), (3, "a.BMP"), (4, "größe 1.PNG"), (4, "a.webp")])
def test_an_image_survives_a_file(tmp_path, channels, name):
    tools.imwrite(RANDOM[:, :, :channels], tmp_path / name)
    assert np.array_equal(tools.imread(tmp_path / name), RANDOM[:, :, :channels])


def test_floats_are_clamped_and_y_points_up(tmp_path):
    tools.imwrite(np.array([[-1, 0.2], [1, 9]]), tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as file:
        assert np.asarray(file).tolist() == [[51, 255], [0, 255]]


def test_a_jpeg_drops_the_alpha_channel(tmp_path):
    tools.imwrite(np.full((8, 8, 4), 0.5), tmp_path / "a.JPG")
    np.testing.assert_allclose(tools.imread(tmp_path / "a.JPG"), np.full((8, 8, 3), 127), atol=1)


def test_files_of_other_depths_and_orientations(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(np.uint16([[0x8000]])).save(path)
    assert tools.imread(path, channels=3).tolist() == [[[128, 128, 128]]]
    Image.new("RGB", (1, 1), (255, 0, 51)).convert("P").save(path)
    assert tools.imread(path).tolist() == [[[255, 0, 51]]]
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("L", (4, 2)).save(path, exif=turned)
    assert tools.imread(path).shape == (2, 4, 1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.tif", np.float32([0, 0.5, 1])),
        ("a.tif", np.uint16([0, 0x7FFF, 0xFFFF])),
        ("a.tif", np.array([0, 0x7FFF, 0xFFFF], ">u2")),
        ("a.pgm", np.int32([0, 0x7FFF, 0xFFFF])),
    ],
)
def test_deep_grey_is_scaled(tmp_path, name, values):
    Image.fromarray(values[None]).save(tmp_path / name)
    assert tools.imread(tmp_path / name).tolist() == [[[0]], [[127]], [[255]]]


@pytest.mark.parametrize(
    "values", [np.float32([0, 2]), np.float32([-0.5, 1]), np.float32([0, np.nan]), np.int32([0, 70_000]), np.int32([3])]
)
def test_values_with_no_standard_scale_are_refused(tmp_path, values):
    Image.fromarray(values[None]).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a\.tif holds .* no standard scale"):
        tools.imread(tmp_path / "a.tif")


def png_of_two_pixels(bits, color_type, row, **chunks):
    header = struct.pack(">IIBBBBB", 2, 1, bits, color_type, 0, 0, 0)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"\0" + row), "IEND": b""}
    tagged = [name.encode() + data for name, data in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in tagged
    )


@pytest.mark.parametrize(
    ("bits", "color_type", "row", "chunks"),
    [
        (1, 0, b"\x80", {"tRNS": b"\0\1"}),
        (2, 0, b"\xc0", {"tRNS": b"\0\3"}),
        (4, 0, b"\xf0", {"tRNS": b"\0\x0f"}),
        (8, 0, b"\xff\0", {"tRNS": b"\0\xff"}),
        (16, 0, b"\xff\x12\0\0", {"tRNS": b"\xff\x12"}),
        (8, 2, b"\xff" * 3 + bytes(3), {"tRNS": b"\0\xff" * 3}),
        (16, 2, b"\xff\0" * 3 + bytes(6), {"tRNS": b"\xff\0" * 3}),
        (8, 3, b"\0\1", {"PLTE": b"\xff" * 3 + bytes(3), "tRNS": b"\0"}),
        (8, 3, b"\0\1", {"PLTE": b"\xff" * 3 + bytes(6), "tRNS": b"\0\xff\x80"}),
        (8, 4, b"\xff\0\0\xff", {}),
        (16, 4, b"\xff\xff\0\0\0\0\xff\xff", {}),
    ],
)
def test_clear_white_beside_opaque_black(tmp_path, bits, color_type, row, chunks):
    (path := tmp_path / "a.png").write_bytes(png_of_two_pixels(bits, color_type, row, **chunks))
    assert tools.imread(path)[:, 0, [0, -1]].tolist() == tools.imread(path, 2)[:, 0].tolist() == [[255, 0], [0, 255]]
    assert tools.imread(path, 4)[:, 0].tolist() == [[255, 255, 255, 0], [0, 0, 0, 255]]
    assert tools.imread(path, 1)[:, 0].tolist() == [[255], [0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_levels_survive_as_floats(tmp_path, dtype):
    levels = np.arange(256).reshape(16, 16, 1)
    tools.imwrite(levels.astype(dtype) / 255, tmp_path / "a.png")
    assert np.array_equal(tools.imread(tmp_path / "a.png"), levels)


def test_an_image_that_cannot_be_written_keeps_the_old_file(tmp_path):
    (tmp_path / "a.xbm").write_bytes(b"old")
    with pytest.raises(OSError, match="XBM"):
        tools.imwrite(RANDOM, tmp_path / "a.xbm")
    assert (tmp_path / "a.xbm").read_bytes() == b"old"
    with pytest.raises(ValueError, match="suffix"):
        tools.imwrite(RANDOM, tmp_path / "a.pgn")


def test_resizing_repeats_and_drops_pixels():
    image = np.arange(8).reshape(2, 4)
    assert tools.imresize(image, 4, 2).tolist() == [[0, 2], [0, 2], [4, 6], [4, 6]]
    assert tools.imresize(RANDOM, 7).shape == (7, 7, 4)


def test_imshow_shows_the_image_in_a_window(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_GUI_FRAMES", "1")
    monkeypatch.setenv("LANEWISE_GUI_OUTPUT", str(tmp_path))
    tools.imshow(RANDOM[:, :, :3])
    (frame,) = tmp_path.iterdir()
    assert np.array_equal(tools.imread(frame), RANDOM[:, :, :3])


def test_a_gif_has_every_frame_at_the_chosen_size(tmp_path):
    video = tools.VideoManager(tmp_path, "clip.mp4", width=6, framerate=20, post_processor=lambda image: 1 - image)
    video.write_frames(np.full((3, 4), level) for level in (0.0, 1.0, 0.5))
    video.make_video(mp4=False)
    with Image.open(tmp_path / "clip.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (3, (6, 4), 50)
        assert gif.convert("L").getpixel((0, 0)) == 255
    video.clean_frames()
    assert not list((tmp_path / "frames").iterdir())
    with pytest.raises(RuntimeError, match="no frames"):
        video.make_video()


def test_a_gif_keeps_frames_of_very_many_colours(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    video = tools.VideoManager(tmp_path)
    video.write_frame(noise)
    video.make_video(mp4=False)
    assert np.abs(tools.imread(tmp_path / "video.gif", 3) - noise.astype(int)).mean() < 16


def test_without_ffmpeg_only_an_explicit_mp4_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="ffmpeg"):
        tools.VideoManager(tmp_path, mp4=True)
    silent = tools.VideoManager(tmp_path / "gif", mp4=False)
    silent.write_frame(RANDOM)
    silent.make_video()
    with pytest.warns(match="ffmpeg"):
        video = tools.VideoManager(tmp_path)
    video.write_frames([RANDOM] * 4)
    assert (tmp_path / "video.gif").exists() and (tmp_path / "gif/video.gif").exists()
    with pytest.raises(RuntimeError, match="ffmpeg"):
        video.make_video()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_an_mp4_of_odd_size_has_the_frames_of_every_run(tmp_path):
    for count, image in ((5, RANDOM[:2, :, 0]), (3, RANDOM)):
        video = tools.VideoManager(tmp_path / "100% done", automatic_build=False)
        video.write_frames([image] * count)
    (tmp_path / "100% done/frames/000002.png").unlink()
    video.make_video(gif=False)
    decode = ["ffmpeg", "-i", video.get_output_filename(".mp4"), "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    assert len(subprocess.run(decode, capture_output=True, check=True).stdout) == 7 * 6 * 4
    (tmp_path / "100% done/blocked.mp4").mkdir()
    video.video_filename = "blocked"
    with pytest.raises(RuntimeError, match=r"(?s)ffmpeg failed.*blocked"):
        video.make_video(gif=False)


def gif_frames(path):
    with Image.open(path) as gif:
        return [(frame.convert("L").getpixel((0, 0)), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]


def test_managers_continue_after_the_frames_that_are_there(tmp_path):
    def write(video, *levels):
        video.write_frames(np.full((2 + len(levels), 2), level, np.uint8) for level in levels)

    write(first := tools.VideoManager(tmp_path), 10, 20, 30)
    (tmp_path / "frames/000001.png").unlink()
    tools.imwrite(RANDOM, tmp_path / "frames/7.png")  # which is not a frame
    write(second := tools.VideoManager(tmp_path), 40)
    write(first, 50)
    write(second, 60)
    tools.VideoManager(tmp_path, framerate=30).make_video(mp4=False)
    assert gif_frames(tmp_path / "video.gif") == [(10, 30), (30, 40), (40, 30), (50, 30), (60, 40)]
    second.clean_frames()
    write(second, 70)
    assert sorted(path.name for path in (tmp_path / "frames").iterdir()) == ["000000.png", "7.png"]


@pytest.fixture
def triangle():
    writer = tools.PLYWriter(num_vertices=3, num_faces=1, comment="two\nlines")
    writer.add_vertex_pos([0, 1, 0], [0, 0, 0.5], np.zeros(3))
    writer.add_vertex_id()
    writer.add_faces(np.array([0, 2, 1]))
    writer.add_face_channel("heat", "double", [0.25])
    return writer


def test_an_ascii_ply_file(triangle, tmp_path):
    triangle.export_frame_ascii(7, tmp_path / "mesh.ply")
    assert (tmp_path / "mesh_000007.ply").read_text().splitlines() == [
        *("ply", "format ascii 1.0", "comment two", "comment lines"),
        *("element vertex 3", "property float x", "property float y", "property float z", "property int id"),
        *("element face 1", "property list uchar int vertex_indices", "property double heat", "end_header"),
        *("0.0 0.0 0.0 0", "1.0 0.0 0.0 1", "0.0 0.5 0.0 2", "3 0 2 1 0.25"),
    ]


def test_a_binary_ply_file(triangle, tmp_path):
    triangle.export_frame(0, tmp_path / "mesh")
    header, body = (tmp_path / "mesh_000000.ply").read_bytes().split(b"end_header\n")
    assert b"format binary_little_endian 1.0" in header
    assert np.frombuffer(body[:48], "<f4,<f4,<f4,<i4").tolist() == [(0, 0, 0, 0), (1, 0, 0, 1), (0, 0.5, 0, 2)]
    assert np.frombuffer(body[48:], "u1,<i4,<i4,<i4,<f8").tolist() == [(3, 0, 2, 1, 0.25)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda writer: writer.add_vertex_alpha([1, 2]), "needs 3 values"),
        (lambda writer: writer.add_vertex_channel("a b", "int", [1, 2, 3]), "one word"),
        (lambda writer: writer.add_faces([0, 1, 3]), "there are 3 vertices"),
        (lambda writer: writer.add_faces([0, 1, 1.5]), "whole numbers"),
        (lambda writer: writer.add_vertex_channel("red", "uchar", [0, 1, 256]), "0 to 256, which the type uchar"),
        (lambda writer: writer.add_vertex_piece([0, 1, np.nan]), "cannot hold"),
        (lambda writer: writer.add_vertex_alpha([0, 1, 1e300]), "cannot hold"),
        (lambda writer: writer.add_vertex_alpha([0, 1, 1j]), "real numbers"),
        (lambda writer: tools.PLYWriter(1).sanity_check(), "add_vertex_pos"),
    ],
)
def test_mistakes_in_a_mesh_are_named(triangle, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(triangle)


def test_a_channel_of_an_unknown_type_gets_one_that_holds_it(triangle, tmp_path, caplog):
    triangle.add_vertex_channel("age", "long", [1, 2, 3])
    triangle.add_vertex_channel("tag", "long", [1 << 40, 2, 3])
    triangle.add_vertex_channel("red", "uint8", [255.9, 2, 3])
    triangle.export_ascii(tmp_path / "mesh.ply")
    assert "'long' is not one of char" in caplog.text
    lines = (tmp_path / "mesh.ply").read_text().splitlines()
    assert lines[9:12] == ["property int age", "property double tag", "property uchar red"]
    assert [float(word) for word in lines[16].split()[4:]] == [1, 1 << 40, 255]


def test_a_vtk_file_holds_the_cells_with_x_running_fastest(tmp_path):
    tools.write_vtk(np.arange(6, dtype=np.int16).reshape(2, 3), tmp_path / "a&b")
    piece = ElementTree.parse(tmp_path / "a&b.vtr").find("RectilinearGrid/Piece")
    cells = piece.find("CellData/DataArray")
    assert (piece.get("Extent"), cells.get("Name"), cells.get("type")) == ("0 2 0 3 0 1", "a&b", "Int16")
    assert np.frombuffer(base64.b64decode(cells.text), "<i2", offset=8).tolist() == [0, 3, 1, 4, 2, 5]


def test_a_2d_field_of_vectors_is_no_volume(tmp_path):
    velocity, values = ti.Vector.field(3, ti.f32, (2, 4)), np.arange(24).reshape(2, 4, 3)
    velocity.from_numpy(values)
    tools.write_vtk(velocity, tmp_path / "v")
    piece = ElementTree.parse(tmp_path / "v.vtr").find("RectilinearGrid/Piece")
    cells = piece.find("CellData[@Vectors='v']/DataArray")
    assert (piece.get("Extent"), cells.get("NumberOfComponents")) == ("0 2 0 4 0 1", "3")
    assert np.array_equal(np.frombuffer(base64.b64decode(cells.text), "<f4", offset=8), values.swapaxes(0, 1).ravel())
    with pytest.raises(ValueError, match="real numbers"):
        tools.write_vtk(np.ones((2, 2), complex), tmp_path / "c")


def test_a_radiance_picture_in_plain_rows_and_in_runs(tmp_path):
    rgbe = np.random.default_rng(0).integers(120, 132, size=(2, 9, 4), dtype=np.uint8)
    rgbe[:, 2:] = rgbe[:, 2:3]
    runs = b"".join(
        bytes([2, 2, 0, 9, *(byte for one in row.T for byte in (2, *one[:2], 128 + 7, one[2]))]) for row in rgbe
    )
    light = rgbe[..., :3] * 2.0 ** (rgbe[..., 3:] - 136.0)
    wanted = np.rint(light.clip(0, 1) ** (1 / 2.2) * 255)[::-1].swapaxes(0, 1)
    header, path = b"#?RADIANCE\n# made by hand\nFORMAT=32-bit_rle_rgbe\n\n-Y 2 +X 9\n", tmp_path / "sky.hdr"
    for data in (rgbe.tobytes(), runs):
        path.write_bytes(header + data)
        assert np.array_equal(tools.imread(path), wanted)
        assert tools.imread(path, 4).shape == (9, 2, 4)
        path.write_bytes(header + data[:-1])
        with pytest.raises(ValueError, match="cut short"):
            tools.imread(path)
