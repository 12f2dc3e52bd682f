import base64
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from lanewise import tools

RANDOM = np.random.default_rng(0).integers(256, size=(5, 3, 4), dtype=np.uint8)


@pytest.mark.parametrize(("channels", "name"), [(1, "a.png"), (3, "a.BMP"), (4, "größe 1.PNG")])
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
    video = tools.VideoManager(tmp_path)
    video.write_frames([RANDOM] * 4)
    assert (tmp_path / "video.gif").exists()
    with pytest.raises(RuntimeError, match="ffmpeg"):
        video.make_video()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_an_mp4_of_odd_size_leaves_out_the_frames_of_an_earlier_run(tmp_path):
    for count in (5, 3):
        video = tools.VideoManager(tmp_path / "100% done", automatic_build=False)
        video.write_frames([RANDOM] * count)
    video.make_video(gif=False)
    decode = ["ffmpeg", "-i", video.get_output_filename(".mp4"), "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    assert len(subprocess.run(decode, capture_output=True, check=True).stdout) == 3 * 6 * 4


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
        (lambda writer: tools.PLYWriter(1).sanity_check(), "add_vertex_pos"),
    ],
)
def test_mistakes_in_a_mesh_are_named(triangle, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(triangle)


def test_a_channel_of_an_unknown_type_is_left_out_with_a_warning(triangle, tmp_path, caplog):
    triangle.add_vertex_channel("age", "long", [1, 2, 3])
    triangle.export(tmp_path / "mesh.ply")
    assert "'long' is not one of char" in caplog.text
    assert b"age" not in (tmp_path / "mesh.ply").read_bytes()


def test_a_vtk_file_holds_the_cells_with_x_running_fastest(tmp_path):
    tools.write_vtk(np.arange(6, dtype=np.int16).reshape(2, 3), tmp_path / "a&b")
    piece = ElementTree.parse(tmp_path / "a&b.vtr").find("RectilinearGrid/Piece")
    cells = piece.find("CellData/DataArray")
    assert (piece.get("Extent"), cells.get("Name"), cells.get("type")) == ("0 2 0 3 0 1", "a&b", "Int16")
    assert np.frombuffer(base64.b64decode(cells.text), "<i2", offset=8).tolist() == [0, 3, 1, 4, 2, 5]
