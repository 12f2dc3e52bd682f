"""`ti.GUI` without a window."""

import numpy as np
import pytest
from PIL import Image

from lanewise._gui import GUI


def test_a_frame_is_saved_upright_and_then_cleared(tmp_path):
    gui = GUI(res=(3, 2), background_color=0x0000FF, show_gui=False)
    gui.set_image(np.array([[0, 1], [0.2, 7], [np.nan, -1]]))
    gui.show(tmp_path / "frame.png")
    with Image.open(tmp_path / "frame.png") as file:
        assert np.asarray(file)[:, :, 0].tolist() == [[255, 255, 0], [0, 51, 0]]
    assert gui.frame == 1
    assert (gui.get_image() == (0, 0, 1, 1)).all()


def test_fast_gui_keeps_its_image():
    gui = GUI(res=2, show_gui=False, fast_gui=True)
    gui.set_image(np.ones((2, 2)))
    gui.show()
    assert (gui.get_image() == 1).all()


def test_there_is_no_input_without_a_window():
    with GUI(show_gui=False) as gui:
        assert gui.running
        assert not (gui.get_event() or gui.is_pressed(GUI.LMB) or gui.has_key_event())
        assert gui.slider("radius", 2, 9).value == 2
        with pytest.raises(RuntimeError, match="no window"):
            gui.get_key_event()
    assert not gui.running


def test_the_environment_limits_and_saves_the_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_GUI_FRAMES", "3")
    monkeypatch.setenv("LANEWISE_GUI_OUTPUT", str(tmp_path / "new folder"))
    gui = GUI(res=4)
    while gui.running:
        gui.show()
    names = sorted(path.name.partition("_")[2] for path in (tmp_path / "new folder").iterdir())
    assert names == ["000000.png", "000001.png", "000002.png"]
    with pytest.raises(SystemExit) as stop:
        gui.show()
    assert stop.value.code == 0


@pytest.mark.parametrize(("name", "value"), [("LANEWISE_GUI_FRAMES", "0"), ("TI_GUI_SHOW", "no")])
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        GUI()
