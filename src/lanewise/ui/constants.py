"""The names of keys, mouse buttons and kinds of event. A key that prints is named by its lower-case character."""

SHIFT, CTRL, ALT, CAPSLOCK = "Shift", "Control", "Alt", "CapsLock"
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
LMB, MMB, RMB = "LMB", "MMB", "RMB"

PRESS, RELEASE = "Press", "Release"
