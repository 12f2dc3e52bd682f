"""`ti.GUI`: a canvas that NumPy draws on, shown in a pygame window or saved to files."""

from .colors import hex_to_rgb, rgb_to_hex
from .gui import GUI

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]
