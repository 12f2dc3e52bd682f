"""Numbered frames on disk, and the GIF and MP4 files that are made from them."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lanewise._errors import TaichiRuntimeError
from lanewise._gui import pixels
from lanewise.tools.image import imresize

_FRAME_NAME = "%06d.png"
_FRAME_GLOB = "[0-9]" * 6 + ".png"

# A GIF counts time in hundredths of a second, and viewers slow down any frame that is shorter than two.
_GIF_TICK_MS = 10
_GIF_SHORTEST_TICKS = 2

_GIF_MANY_COLORS = 1 << 15


class VideoManager:
    """Collects frames in `output_dir/frames`, and makes `output_dir/video.gif` and `video.mp4` of them.

    Each frame goes through `post_processor` and is resized to `width` and `height`, which default to those of the
    first frame. With `automatic_build`, the videos are brought up to date after 4, 8, 16... frames.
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
    ) -> None:
        if not framerate > 0:
            raise ValueError(f"framerate is a positive number of frames a second, not {framerate!r}.")
        self.directory = os.fspath(output_dir)
        self.frame_directory = os.path.join(self.directory, "frames")
        self.video_filename = video_filename
        self.width, self.height = width, height
        self.post_processor = post_processor
        self.framerate = framerate
        self.automatic_build = automatic_build
        self.frame_counter = 0
        os.makedirs(self.frame_directory, exist_ok=True)

    def get_output_filename(self, suffix: str) -> str:
        """The path of the video with this suffix, such as ".gif"."""
        return os.path.join(self.directory, os.path.splitext(self.video_filename or "video")[0] + suffix)

    def get_frame_directory(self) -> str:
        return self.frame_directory

    def _frame_path(self, index: int) -> str:
        return os.path.join(self.frame_directory, _FRAME_NAME % index)

    def write_frame(self, img: Any) -> None:
        """Save an image as the next frame."""
        image = pixels.as_image(self.post_processor(pixels.as_array(img)) if self.post_processor else img)
        self.width, self.height = self.width or image.shape[0], self.height or image.shape[1]
        pixels.save(imresize(image, self.width, self.height), self._frame_path(self.frame_counter))
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter >= 4 and self.frame_counter.bit_count() == 1:
            # A preview is no reason to stop a simulation, so it does without ffmpeg.
            self.make_video(mp4=shutil.which("ffmpeg") is not None)

    def write_frames(self, images: Iterable[Any]) -> None:
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Delete the numbered frames, those of earlier runs too, and start again from the first."""
        for path in Path(self.frame_directory).glob(_FRAME_GLOB):
            path.unlink()
        self.frame_counter = 0

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        """Make videos of the frames so far. An MP4 needs the program ffmpeg."""
        if not self.frame_counter:
            raise TaichiRuntimeError("There are no frames to make a video of. Call write_frame first.")
        if gif:
            self._make_gif()
        if mp4:
            self._make_mp4()

    def _make_gif(self) -> None:
        from PIL import Image

        def read(index: int) -> Image.Image:
            with Image.open(self._frame_path(index)) as file:
                frame = file.convert("RGB")
            # Pillow's own choice of palette is finer, but takes a second for a frame of very many colours.
            return frame if frame.getcolors(_GIF_MANY_COLORS) else frame.quantize(method=Image.Quantize.FASTOCTREE)

        ticks = max(round(1000 / self.framerate / _GIF_TICK_MS), _GIF_SHORTEST_TICKS)
        others = map(read, range(1, self.frame_counter))
        path = self.get_output_filename(".gif")
        read(0).save(path, save_all=True, append_images=others, duration=ticks * _GIF_TICK_MS, loop=0)

    def _make_mp4(self) -> None:
        kept = f"The frames are in {self.frame_directory}."
        if shutil.which("ffmpeg") is None:
            raise TaichiRuntimeError(f"An MP4 needs the program ffmpeg. Install it, or pass mp4=False. {kept}")
        command = [
            *("ffmpeg", "-nostdin", "-y", "-loglevel", "error"),
            *("-framerate", str(self.framerate), "-i", _FRAME_NAME, "-frames:v", str(self.frame_counter)),
            # Most players take only this pixel format, which needs an even width and height.
            *("-pix_fmt", "yuv420p", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"),
            os.path.abspath(self.get_output_filename(".mp4")),
        ]
        result = subprocess.run(command, cwd=self.frame_directory, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise TaichiRuntimeError(f"ffmpeg failed: {result.stderr.strip()}\n{kept}")
