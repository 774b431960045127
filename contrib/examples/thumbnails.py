"""Thumbnails with Pillow. A picture that hangs or crashes the decoder costs one answer, no more.

mwpool serve --python thumbnails.py --timeout 10s
mwpool call --raw thumbnails.make @photo.jpg 256 > small.jpg
"""

import io

from PIL import Image, ImageOps

Image.init()  # load every decoder now, so that the workers share them


def make(picture: bytes, size: int = 128) -> bytes:
    """A JPEG of the picture that fits in a square of `size` pixels."""
    if not 1 <= size <= 4096:
        raise ValueError(f"size must be from 1 to 4096, not {size}")
    with Image.open(io.BytesIO(picture)) as original:
        original.thumbnail((size, size))
        upright = ImageOps.exif_transpose(original)
    jpeg = io.BytesIO()
    upright.convert("RGB").save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()
