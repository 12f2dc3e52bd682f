"""Widgets, notebooks and scripted runs, and real windows that xdotool types and clicks in."""

import io
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ui_helpers import SIZE, assert_pictures_agree, remove_adapters, require_adapter, rgb

import lanewise as ti


def test_widgets_look_the_same_without_an_adapter(monkeypatch):
    pytest.importorskip("imgui_bundle")
    require_adapter()
    pictures = []
    for _ in range(2):
        window = ti.ui.Window("test", (200, 200), show_window=False)
        with window.get_gui().sub_window("", 0.1, 0.2, 0.8, 0.7) as panel:
            panel.text("100% %s %n", color=(0, 1, 0))
            values = panel.slider_float("", 0.1, 0, 1), panel.slider_int("n", 30, 0, 9), panel.checkbox("on", 1)
            assert (*values, panel.color_edit_3("c", [0.1, 0.2, 0.3])) == (0.1, 30, True, (0.1, 0.2, 0.3))
        pictures.append(rgb(window))
        remove_adapters(monkeypatch)
    x, y = np.nonzero(pictures[0].any(axis=2))
    assert (x.min(), x.max(), y.min(), y.max()) == (20, 179, 20, 159)
    assert (pictures[0] == (0, 1, 0)).all(axis=2).sum() > 50
    assert_pictures_agree(*pictures, edge_pixels=20, levels=3)


def test_unbalanced_sub_windows_do_no_harm(window):
    pytest.importorskip("imgui_bundle")
    window.GUI.begin("left open", 0, 0, 1, 1)
    window.show()
    shown = rgb(window)
    with window.GUI.sub_window("left open", 0, 0, 1, 1):
        assert shown.any() and np.array_equal(rgb(window), shown)
    with pytest.raises(RuntimeError, match="No sub-window is open"):
        window.GUI.end()
    with pytest.raises(ValueError, match="maximum of this slider"):
        window.GUI.slider_int("n", 0, 0, 2**31)
    window.show()
    window.show()
    assert not rgb(window).any()


def test_widgets_name_their_extra(window, monkeypatch):
    monkeypatch.setitem(sys.modules, "imgui_bundle", None)
    monkeypatch.delitem(sys.modules, "lanewise.ui._widgets", raising=False)
    with pytest.raises(RuntimeError, match=r'imgui-bundle.*pip install "lanewise\[gui\]"'):
        window.get_gui().text("hello")


def test_a_scripted_run_saves_its_frames_and_ends(renderer, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_GUI_FRAMES", "2")
    monkeypatch.setenv("LANEWISE_GUI_OUTPUT", str(tmp_path / "frames"))
    window = ti.ui.Window("test", SIZE)
    while window.running:
        window.get_canvas().circles([(0.25, 0.5)], 0.1, (1, 0, 0))
        window.save_image(tmp_path / "half.png")  # a window that is shown goes on with its frame
        window.get_canvas().circles([(0.75, 0.5)], 0.1, (0, 1, 0))
        assert not window.get_events() and not window.is_pressed("a")
        window.show()
    frames = [ti.tools.imread(path)[24::48, 32].tolist() for path in (tmp_path / "frames").iterdir()]
    assert frames == [[[255, 0, 0], [0, 255, 0]]] * 2
    with pytest.raises(SystemExit):
        window.show()


def test_in_a_notebook_each_cell_has_one_picture_that_changes(renderer, monkeypatch):
    display = pytest.importorskip("IPython.display")
    shell, outputs = types.SimpleNamespace(execution_count=1, kernel=object()), []

    def add_output(image, display_id):
        outputs.append(frames := [image])
        return types.SimpleNamespace(update=frames.append)

    monkeypatch.setattr(display, "display", add_output)
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    window = ti.ui.Window("test", SIZE)
    for shell.execution_count, color in zip([1, 1, 2], np.identity(3)):
        window.get_canvas().circles([(0.25, 0.75)], 0.1, color)
        window.show()
    shown = [[Image.open(io.BytesIO(image.data)).getpixel((24, 16)) for image in frames] for frames in outputs]
    assert shown == [[(255, 0, 0), (0, 255, 0)], [(0, 0, 255)]]


def run_python(*arguments, renderer, **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    for name in ("WAYLAND_DISPLAY", "XDG_SESSION_TYPE", "SDL_VIDEODRIVER"):
        environment.pop(name, None)
    if renderer == "no adapter":
        environment["VK_DRIVER_FILES"] = environment["VK_ICD_FILENAMES"] = os.devnull
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def display():
    """An X server of its own, so that the events reach no other window."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        if os.environ.get("LANEWISE_TEST_WINDOWS"):
            pytest.fail("needs Xvfb and xdotool")
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()


def test_a_real_window_takes_real_keys_and_clicks(renderer, display):
    for library in ("glfw", "imgui_bundle", "pygame"):
        pytest.importorskip(library)
    result = run_python(Path(__file__).with_name("real_window.py"), renderer=renderer, DISPLAY=display)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["GpuWindow" if renderer == "adapter" else "CopiedWindow", "done"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_a_window_says_how_to_do_without(renderer):
    result = run_python("-c", "import lanewise as ti; ti.ui.Window('test', (8, 8))", renderer=renderer, DISPLAY="")
    assert result.returncode == 1 and "pass show_window=False or set LANEWISE_GUI_FRAMES" in result.stderr
