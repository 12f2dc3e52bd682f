"""`ti.GUI`: a canvas that NumPy draws on, shown in a pygame window or saved to files."""

from lanewise._gui.colors import hex_to_rgb, rgb_to_hex
from lanewise._gui.gui import GUI

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]
