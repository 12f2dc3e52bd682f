"""Numbered frames on disk, and the GIF and MP4 files that are made from them."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .._errors import TaichiRuntimeError
from .._gui import pixels
from .._system.files import replacing
from .image import imresize

_FRAME_NAME = "%06d.png"
_NO_FFMPEG = "An MP4 needs the program ffmpeg, which is missing. Install it, or pass mp4=False."

# A GIF counts time in hundredths of a second, and viewers slow down any frame that is shorter than two.
_GIF_TICK_MS = 10
_GIF_SHORTEST_TICKS = 2

_GIF_MANY_COLORS = 1 << 15


class VideoManager:
    """Collects frames in `output_dir/frames`, and makes `output_dir/video.gif` and `video.mp4` of them.

    Each frame goes through `post_processor` and is resized to `width` and `height`, which default to those of the
    first frame. With `automatic_build`, the videos are brought up to date after 4, 8, 16... frames.
    It continues after the frames that are there already, unless `clean_frames` deletes them.

    An MP4 needs the program ffmpeg. If that is missing, `mp4=True` raises at once, and the default warns.
    With `mp4=False` it makes only the GIF.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Callable[[Any], Any] | None = None,
        framerate: float = 24,
        automatic_build: bool = True,
        *,
        mp4: bool | None = None,
    ) -> None:
        if mp4 is not False and shutil.which("ffmpeg") is None:
            if mp4:
                raise TaichiRuntimeError(_NO_FFMPEG)
            warnings.warn(_NO_FFMPEG, stacklevel=2)
        self._wants_mp4 = mp4 is not False
        if not framerate > 0:
            raise ValueError(f"framerate is a positive number of frames a second, not {framerate!r}.")
        self.directory = os.fspath(output_dir)
        self.frame_directory = os.path.join(self.directory, "frames")
        self.video_filename = video_filename
        self.width, self.height = width, height
        self.post_processor = post_processor
        self.framerate = framerate
        self.automatic_build = automatic_build
        os.makedirs(self.frame_directory, exist_ok=True)
        #: The number of the next frame.
        self.frame_counter = max((int(path.stem) + 1 for path in self._frames()), default=0)

    def get_output_filename(self, suffix: str) -> str:
        """The path of the video with this suffix, such as ".gif"."""
        return os.path.join(self.directory, os.path.splitext(self.video_filename or "video")[0] + suffix)

    def get_frame_directory(self) -> str:
        """The folder that holds the frames."""
        return self.frame_directory

    def _frames(self) -> list[Path]:
        """In order. Some may have been deleted, so their numbers can have gaps."""
        found = Path(self.frame_directory).glob("*.png")
        frames = [path for path in found if path.stem.isdecimal() and path.name == _FRAME_NAME % int(path.stem)]
        return sorted(frames, key=lambda path: int(path.stem))

    def write_frame(self, img: Any) -> None:
        """Save an image as the next frame."""
        image = pixels.as_image(self.post_processor(pixels.as_array(img)) if self.post_processor else img)
        self.width, self.height = self.width or image.shape[0], self.height or image.shape[1]
        data = pixels.encoded(imresize(image, self.width, self.height), ".png")
        while (path := Path(self.frame_directory, _FRAME_NAME % self.frame_counter)).exists():  # another manager's
            self.frame_counter += 1
        with replacing(path) as file:  # a run that is killed must leave no half frame for the next
            file.write(data)
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter >= 4 and self.frame_counter.bit_count() == 1:
            # A preview is no reason to stop a simulation, so it does without ffmpeg.
            self.make_video(mp4=self._wants_mp4 and shutil.which("ffmpeg") is not None)

    def write_frames(self, images: Iterable[Any]) -> None:
        """Add several frames, in order."""
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Delete the numbered frames, those of earlier runs too, and start again from the first."""
        for path in self._frames():
            path.unlink()
        self.frame_counter = 0

    def make_video(self, mp4: bool | None = None, gif: bool = True) -> None:
        """Make videos of all the frames, at the size of the last. By default, an MP4 unless the manager has none."""
        from PIL import Image

        frames = self._frames()
        if not frames:
            raise TaichiRuntimeError("There are no frames to make a video of. Call write_frame first.")
        with Image.open(frames[-1]) as last:
            size = last.size
        if gif:
            self._make_gif(frames, size)
        if self._wants_mp4 if mp4 is None else mp4:
            self._make_mp4(frames, size)

    def _make_gif(self, frames: list[Path], size: tuple[int, int]) -> None:
        from PIL import Image

        def read(path: Path) -> Image.Image:
            frame = _frame(path, size)
            # Pillow's own choice of palette is finer, but takes a second for a frame of very many colours.
            return frame if frame.getcolors(_GIF_MANY_COLORS) else frame.quantize(method=Image.Quantize.FASTOCTREE)

        # The times are rounded and not the durations, so that the whole plays at the frame rate.
        ticks = max(1000 / self.framerate / _GIF_TICK_MS, _GIF_SHORTEST_TICKS)
        durations = [(round((n + 1) * ticks) - round(n * ticks)) * _GIF_TICK_MS for n in range(len(frames))]
        with replacing(Path(os.path.realpath(self.get_output_filename(".gif")))) as file:
            others = map(read, frames[1:])
            read(frames[0]).save(file, "GIF", save_all=True, append_images=others, duration=durations, loop=0)

    def _make_mp4(self, frames: list[Path], size: tuple[int, int]) -> None:
        kept = f"The frames are in {self.frame_directory}."
        if shutil.which("ffmpeg") is None:
            raise TaichiRuntimeError(f"{_NO_FFMPEG} {kept}")
        command = [
            *("ffmpeg", "-y", "-loglevel", "error"),
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{size[0]}x{size[1]}"),
            *("-framerate", str(self.framerate), "-i", "-"),
            # Most players take only this pixel format, which needs an even width and height.
            *("-pix_fmt", "yuv420p", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"),
            os.path.abspath(self.get_output_filename(".mp4")),
        ]
        # The frames are piped, since ffmpeg would stop at a gap in their numbers.
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors)
            with contextlib.suppress(BrokenPipeError), ffmpeg:
                for path in frames:
                    ffmpeg.stdin.write(_frame(path, size).tobytes())  # type: ignore[union-attr]
            if ffmpeg.wait():
                errors.seek(0)
                raise TaichiRuntimeError(f"ffmpeg failed: {errors.read().strip()}\n{kept}")


def _frame(path: Path, size: tuple[int, int]) -> Any:
    """As a Pillow image. An earlier run's may have another size."""
    from PIL import Image

    with Image.open(path) as file:
        return file.convert("RGB").resize(size, Image.Resampling.NEAREST)
