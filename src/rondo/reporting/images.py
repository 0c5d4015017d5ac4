"""Logged arrays as pictures: a PNG for one frame, and a GIF for several."""

import io
from typing import Any, NamedTuple

import numpy as np

_CHANNELS = 1, 3, 4
_FRAME_MS = 50


class Picture(NamedTuple):
    """An encoded picture."""

    content: bytes
    suffix: str
    height: int
    width: int


def as_picture(value: Any) -> Picture | None:
    """The picture that an array holds, if it holds one.

    A frame has a height, a width and channels, which may come first; a matrix of bytes is a grey
    one. A video has a leading axis of frames, and in RLlib's form one more of size 1. Whole numbers
    must lie between 0 and 255, and others between 0 and 1.
    """
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "iuf":
        return None
    frames = value[..., None] if value.ndim == 2 and value.dtype == np.uint8 else value
    frames = frames[0] if frames.ndim == 5 and len(frames) == 1 else frames
    frames = frames[None] if frames.ndim == 3 else frames
    if frames.ndim == 4 and frames.shape[3] not in _CHANNELS:
        frames = frames.transpose(0, 2, 3, 1)
    if frames.ndim != 4 or frames.shape[3] not in _CHANNELS:
        return None
    if frames.dtype != np.uint8:
        frames = np.rint(255 * frames) if frames.dtype.kind == "f" else frames
        if not 0 <= frames.min() <= frames.max() <= 255:
            return None
        frames = frames.astype(np.uint8)

    from PIL import Image

    first, *later = (Image.fromarray(f[..., 0] if f.shape[2] == 1 else f) for f in frames)
    file = io.BytesIO()
    if later:
        first.save(file, "gif", save_all=True, append_images=later, duration=_FRAME_MS, loop=0)
    else:
        first.save(file, "png")
    return Picture(file.getvalue(), ".gif" if later else ".png", *frames.shape[1:3])
