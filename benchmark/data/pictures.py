"""Decoding image files into upright 8-bit RGB."""

import io

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError

MAX_PIXELS = 80_000_000
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError)


def open_picture(content: bytes, name: object) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has over {MAX_PIXELS:,} pixels, the limit. Shrink it.") from None
    except _PILLOW_ERRORS as error:
        cause = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{name} is not a readable image ({cause}). Replace the file.") from None
    return image if image.mode == "RGB" else image.convert("RGB")


def resized(image: Image.Image, size: int) -> np.ndarray:
    """uint8 [size, size, 3], by bilinear resizing with antialiasing."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
