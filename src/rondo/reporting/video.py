"""A video file that is encoded frame by frame, and appears only once it is whole."""

import functools
import importlib.util
import os
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rondo.errors import ConfigError
from rondo.maths.trees import Array
from rondo.reporting.run_folder import writing_to

INSTALL_VIDEO = "pip install '.[video]' in a clone of Rondo"

# Players want yuv420p, whose sides must be even.
_PLAYABLE = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"
_ENCODINGS = {
    ".mp4": f"-f mp4 -c:v libx264 -preset veryfast -crf 20 -movflags +faststart {_PLAYABLE}",
    ".webm": f"-f webm -c:v libvpx-vp9 -deadline realtime -cpu-used 5 -crf 28 -b:v 0 {_PLAYABLE}",
    # A palette for each frame, since one for the file would need all frames in memory. And whole
    # frames, since ffmpeg's differences between frames overlook a change of palette.
    ".gif": "-f gif -gifflags 0 -vf {thinning}split[a][b];[a]palettegen=stats_mode=single[p];"
    "[b][p]paletteuse=new=1:dither=none",
}
_FASTEST_GIF = 50  # Frames a second. Browsers play faster GIFs slowly.
_CAPTION_HEIGHT = 28


class VideoFile:
    """A video that is written frame by frame, in a `with` block.

    The first frame sets the size, and later ones are fitted to it.

    This drives ffmpeg itself: imageio's writers hold a GIF's frames in memory, and do not tell
    when the encoder fails.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.frames = path.expanduser(), 0
        if self.path.is_dir():
            raise ConfigError(f"{path} is a folder. Name a file, such as {path / 'episodes.mp4'}.")
        if self.path.suffix.lower() not in _ENCODINGS:
            raise ConfigError(f"A video's name ends in {', '.join(_ENCODINGS)}; {path} does not.")
        if not self.path.parent.is_dir():
            raise ConfigError(f"Cannot write {path}: make the folder {self.path.parent} first.")
        if not importlib.util.find_spec("imageio_ffmpeg"):
            raise ConfigError(f"Writing a video needs imageio-ffmpeg: {INSTALL_VIDEO}")
        import imageio_ffmpeg

        try:
            self._ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
        except RuntimeError as error:
            raise ConfigError(f"Writing a video needs ffmpeg. {error}") from None
        self._draft = self.path.absolute().with_name(f".video-{uuid.uuid4().hex[:8]}.tmp")
        self._encoder: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with writing_to(self.path):
            self._draft.touch()
        self._stderr = tempfile.TemporaryFile()
        return self

    def add(self, frame: Array, fps: float, caption: str = "") -> None:
        """Append a frame of RGB bytes. The first frame's `fps` holds for the whole file."""
        image = Image.fromarray(frame)
        if caption:
            image = _captioned(image, caption)
        if self._encoder is None:
            self._size = image.size
            self._encoder = self._start(fps)
        if image.size != self._size:
            image = ImageOps.pad(image, self._size)
        assert self._encoder.stdin is not None
        try:
            self._encoder.stdin.write(image.tobytes())
        except OSError:
            raise self._failure() from None
        self.frames += 1

    def _start(self, fps: float) -> subprocess.Popen[bytes]:
        width, height = self._size
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {fps:g} -i pipe:"
        thinning = f"fps={_FASTEST_GIF}," * (fps > _FASTEST_GIF)
        encoding = _ENCODINGS[self.path.suffix.lower()].format(thinning=thinning)
        options = f"-y -loglevel error {source} {encoding}".split()
        with writing_to(self.path):
            return subprocess.Popen(
                [self._ffmpeg, *options, f"file:{self._draft}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
            )

    def _finish(self) -> int:
        assert self._encoder is not None and self._encoder.stdin is not None
        with suppress(OSError):
            self._encoder.stdin.close()
        return self._encoder.wait()

    def _failure(self) -> ConfigError:
        status = self._finish()
        self._stderr.seek(0)
        said = self._stderr.read(500).decode(errors="replace").strip()
        return ConfigError(f"Cannot write {self.path}: ffmpeg ended with status {status}. {said}")

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None and self._encoder is not None:
                if self._finish():
                    raise self._failure()
                with writing_to(self.path):
                    os.replace(self._draft, self.path)
        finally:
            if self._encoder is not None:
                self._encoder.kill()
                self._finish()
            self._stderr.close()
            self._draft.unlink(missing_ok=True)


def as_rgb(rendered: object) -> Array | None:
    """A grey, RGB or RGBA image of whole numbers from 0 to 255 as RGB bytes; otherwise None."""
    if not isinstance(rendered, np.ndarray) or rendered.dtype.kind not in "iu" or not rendered.size:
        return None
    if rendered.dtype != np.uint8 and not 0 <= rendered.min() <= rendered.max() <= 255:
        return None
    image = rendered[..., None] if rendered.ndim == 2 else rendered
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        return None
    return np.ascontiguousarray(image[..., [0, 0, 0] if image.shape[2] == 1 else slice(3)], "u1")


def _captioned(image: Image.Image, caption: str) -> Image.Image:
    """The image with the caption on a strip below it, where it hides nothing."""
    taller = ImageOps.expand(image, (0, 0, 0, _CAPTION_HEIGHT))
    taller.paste(_strip(caption, image.width), (0, image.height))
    return taller


@functools.lru_cache(maxsize=1)
def _strip(caption: str, width: int) -> Image.Image:
    from matplotlib.font_manager import findfont

    font = ImageFont.truetype(str(findfont("DejaVu Sans")), 16)
    strip = Image.new("RGB", (max(width, int(font.getlength(caption)) + 16), _CAPTION_HEIGHT))
    ImageDraw.Draw(strip).text((8, 5), caption, "white", font)
    return ImageOps.pad(strip, (width, _CAPTION_HEIGHT))
