"""What the examples share: their options, the progress bar and the GIF."""

import argparse
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

import lanewise as ti
from lanewise._runtime.context import current

ARCHS = ("gpu", "cpu", "cuda", "metal", "vulkan")
FRAMES_A_SECOND = 25

# An ordered dither hides the steps between 256 colours and, unlike error diffusion, holds still between frames.
DITHER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]) // 3 - 1


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def gif_path(text: str) -> Path:
    """Checked before the simulation starts, so that its frames are not lost at the end."""
    path = Path(text)
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a .gif file")
    if not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written: its folder is missing, or it is read-only")
    return path


def make_parser(name: str, description: str | None, frames: int, size: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"lanewise example {name}", description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--frames", type=positive, default=frames, help="length of the animation")
    parser.add_argument("--size", type=positive, default=size, help="width of the picture, in pixels")
    parser.add_argument("--arch", choices=ARCHS, default="gpu", help="'gpu' takes the best device, or else the CPU")
    parser.add_argument("--output", type=gif_path, default=f"{name}.gif", help="where the animation goes")
    parser.add_argument("--window", action="store_true", help="also show it live, which needs lanewise[gui]")
    return parser


def start(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the options, and start lanewise on the chosen device."""
    options = parser.parse_args(argv)
    ti.init(arch=[*ti.gpu, ti.cpu] if options.arch == "gpu" else getattr(ti, options.arch))
    print(f"Running on {current().device.name}")
    return options


def start_rank(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """As `start`, for one rank of an MPI job. The parser has the option --gpus."""
    options = parser.parse_args(argv)
    try:
        device = ti.mpi.local_rank() % options.gpus
    except ImportError as error:
        parser.error(str(error))
    arch = [*ti.gpu, ti.cpu] if options.arch == "gpu" else getattr(ti, options.arch)
    ti.init(arch=arch, device=device, cpu_num_threads=ti.mpi.local_threads())
    return options


def record(images: Iterator[ti.Field], options: argparse.Namespace) -> None:
    """Save the first frames of `images`, an endless series of RGB fields."""
    if options.window:
        images = shown(images, options.output.stem)
    save_frames((image.to_numpy() for image in images), options)


def save_frames(images: Iterator[np.ndarray], options: argparse.Namespace) -> None:
    """Ctrl-C keeps those that are finished."""
    frames = []
    try:
        for image in tqdm(itertools.islice(images, options.frames), total=options.frames, unit="frame"):
            frames.append(np.rot90(image.clip(0, 1) * 255).astype(np.uint8))
    finally:
        if frames:
            save_gif(frames, options.output)
            print(f"Wrote {len(frames)} frames to {options.output.resolve()}")


def shown(images: Iterator[ti.Field], title: str) -> Iterator[ti.Field]:
    first = next(images)
    with ti.GUI(title, first.shape) as gui:
        for image in itertools.chain([first], images):
            gui.set_image(image)
            gui.show()
            yield image
            if gui.get_event(gui.ESCAPE) or not gui.running:
                break


def save_gif(frames: list[np.ndarray], path: Path) -> None:
    """All frames share one palette, so that what does not move does not flicker."""
    samples = np.concatenate(frames[:: len(frames) // 12 + 1])[::2, ::2]
    samples = samples & 0xFC | 2  # the time goes with the number of colours, and Pillow maps them by six bits anyway
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=2)
    rows, columns = np.indices(frames[0].shape[:2]) % len(DITHER)
    dither = DITHER[rows, columns, np.newaxis].astype(np.int16)
    first, *others = (
        Image.fromarray((frame + dither).clip(0, 255).astype(np.uint8)).quantize(
            palette=palette, dither=Image.Dither.NONE
        )
        for frame in frames
    )
    first.save(path, save_all=True, append_images=others, duration=1000 // FRAMES_A_SECOND, loop=0, optimize=False)
