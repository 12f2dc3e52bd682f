"""Make the pictures of docs/gallery.md: each is the last frame of a short run of `lanewise example NAME`.

With names as arguments, only those pictures are made. `flag` needs a graphics adapter, and `ripples` needs MPI.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "gallery"
#: The frame at which each example has something to show.
FRAMES = {
    "active_blocks": 90,
    "elastic_energy": 45,
    "fit_material": 12,
    "flag": 30,
    "galaxies": 110,
    "learn_to_throw": 25,
    "mandelbrot": 50,
    "ripples": 45,
    "smoke": 130,
    "sparse_mpm": 60,
    "splash": 24,
    "wave_tank": 150,
}
LARGEST_SIZE = (520, 340)


def make_picture(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        animation = Path(scratch) / f"{name}.gif"
        options = ["--frames", str(FRAMES[name]), "--output", str(animation)]
        subprocess.run([sys.executable, "-m", "lanewise", "example", name, *options], cwd=scratch, check=True)
        with Image.open(animation) as frames:
            frames.seek(frames.n_frames - 1)
            picture = frames.convert("RGB")
    picture.thumbnail(LARGEST_SIZE, Image.Resampling.LANCZOS)
    picture.save(FOLDER / f"{name}.webp", quality=80, method=6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"one of: {', '.join(FRAMES)}")
    names = parser.parse_args().names or list(FRAMES)
    if unknown := [name for name in names if name not in FRAMES]:
        parser.error(f"there is no picture for {', '.join(unknown)}")
    for name in names:
        make_picture(name)
