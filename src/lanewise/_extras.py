"""How to install what an extra needs."""

import sys


def install_command(extra: str) -> str:
    """For this Python, in any shell. pip reads the extra from the installed lanewise, whether a wheel or a checkout."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{python} -m pip install "lanewise[{extra}]"'
