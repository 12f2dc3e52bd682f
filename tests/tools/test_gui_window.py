"""Windows, on SDL's invisible driver. The tests post the events that a user would cause."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from lanewise._gui import GUI

pygame = pytest.importorskip("pygame")


@pytest.fixture
def gui(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with GUI(res=(400, 100)) as gui:
        gui.fps_limit = None
        yield gui


@pytest.mark.parametrize(("missing", "advice"), [("IS_CE", "Uninstall both"), ("Window", "a later pygame-ce")])
def test_another_pygame_is_named(monkeypatch, missing, advice):
    monkeypatch.delattr(pygame, missing)
    monkeypatch.delitem(sys.modules, "lanewise._gui.window", raising=False)
    with pytest.raises(RuntimeError, match=rf'{advice}.*-m pip install "lanewise\[gui\]"'):
        runpy.run_module("lanewise._gui.window")


def post(gui, kind, **details):
    pygame.event.post(pygame.event.Event(kind, window=gui._window.native, **details))


def drag(gui, start, end):
    post(gui, pygame.MOUSEBUTTONDOWN, pos=start, button=pygame.BUTTON_LEFT)
    post(gui, pygame.MOUSEMOTION, pos=end)
    post(gui, pygame.MOUSEBUTTONUP, pos=end, button=pygame.BUTTON_LEFT)


def test_the_window_shows_the_canvas_upright(gui):
    image = np.random.default_rng(0).integers(2, size=(400, 100, 3), dtype=np.uint8) * 255
    gui.set_image(image)
    gui.show()
    assert np.array_equal(pygame.surfarray.array3d(gui._window.native.get_surface()), image[:, ::-1])


def test_a_script_that_imports_jupyter_still_gets_a_window(monkeypatch):
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with GUI(res=8) as gui:
        assert gui._window.native.size == (8, 8)


def test_keys_have_taichi_names_and_modifiers(gui):
    for key in (pygame.K_LEFT, pygame.K_ESCAPE, pygame.K_SPACE, pygame.K_F1, pygame.K_LSHIFT, pygame.K_a):
        post(gui, pygame.KEYDOWN, key=key)
    post(gui, pygame.KEYUP, key=pygame.K_LEFT)
    events = list(gui.get_events(GUI.PRESS))
    assert [event.key for event in events] == [GUI.LEFT, GUI.ESCAPE, GUI.SPACE, "F1", "Shift_L", "a"]
    assert events[0].modifier == [] and events[-1].modifier == [GUI.SHIFT]
    assert gui.is_pressed("a") and gui.is_pressed("b", GUI.SHIFT) and not gui.is_pressed(GUI.LEFT)


def test_a_filter_drops_the_events_before_its_match(gui):
    drag(gui, (100, 49), (200, 74))
    post(gui, pygame.MOUSEWHEEL, x=0, y=-1)
    assert gui.get_event((GUI.RELEASE, GUI.LMB))
    assert gui.event.pos == gui.get_cursor_pos() == (0.5, 0.25)
    wheel = gui.get_key_event()
    assert (wheel.key, wheel.delta) == (GUI.WHEEL, (0, -120))
    assert not gui.get_event()


def test_widgets_take_their_clicks(gui):
    slider, label, button = gui.slider("radius", 0, 50, step=5), gui.label("count"), gui.button("go")
    label.value = 3
    drag(gui, (220, 10), (303, 90))
    drag(gui, (300, 70), (300, 70))
    assert [event.key for event in gui.get_events(GUI.PRESS)] == [button]
    assert (slider.value, label.value) == (25, 3)
    gui.show()
    screen = pygame.surfarray.array3d(gui._window.native.get_surface()).any(axis=2)
    assert screen[200:, :84].all() and screen.sum() == 200 * 84


def test_closing_ends_even_a_loop_that_does_not_ask(gui):
    post(gui, pygame.WINDOWCLOSE)
    assert gui.get_event(GUI.EXIT) and not gui.running
    gui.running = True
    for _ in range(10):
        gui.show()
    post(gui, pygame.WINDOWCLOSE)
    with pytest.raises(SystemExit):
        for _ in range(10):
            gui.show()


def test_each_window_gets_its_own_events(gui):
    with GUI(res=8) as other:
        post(other, pygame.KEYDOWN, key=pygame.K_x)
        assert not gui.get_event()
        assert other.get_event("x")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_a_missing_display_is_an_error_that_says_what_to_do():
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    program = "from lanewise._gui import GUI; GUI()"
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "show_gui=False" in result.stderr
