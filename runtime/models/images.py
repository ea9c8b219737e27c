"""Images as models take them. Pillow is imported only when there is one."""

import functools
import io
import os
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Image
from ivralo.runtime.opening import open_file

LARGEST_FILE = 20 << 20
MOST_PIXELS = 150_000_000
LONGEST_SIDE = 2000
"""The most that every provider takes, however many images a request has."""
LARGEST_SENT = 3 << 20
LARGEST_REDUCED = 300 << 10
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_SENT = ("PNG", "JPEG", "WEBP")
# Pillow would hand some other formats to outside programs.
_READ = (*_SENT, "GIF", "BMP", "TIFF")


def is_image(place: Path, content: bytes | None = None) -> bool:
    """Whether a file is an image, going by its name or else by its first bytes."""
    if place.suffix.lower() in SUFFIXES:
        return True
    with open_file(place) if content is None else io.BytesIO(content) as file:
        return file.read(8).startswith(_SIGNATURES)


def read_image(place: Path, name: str) -> Image:
    with open_file(place) as file:
        _require_small(os.fstat(file.fileno()).st_size, name)
        return fit_image(file.read(LARGEST_FILE + 1), name)


@functools.lru_cache(64)
def reduced(image: Image) -> Image:
    """A smaller copy, for a server that limits the bytes of a request."""
    with suppress(Problem):
        return fit_image(b64decode(image.data), "", LARGEST_REDUCED)
    return image


def fit_image(data: bytes, name: str, most_bytes: int = LARGEST_SENT) -> Image:
    """The image as it is, or scaled down and converted if some provider would refuse it."""
    from PIL import Image as Pictures, ImageOps

    _require_small(len(data), name)
    Pictures.MAX_IMAGE_PIXELS = None  # Its own check prints a warning.
    try:
        opened = Pictures.open(io.BytesIO(data), formats=_READ)
        if opened.width * opened.height > MOST_PIXELS:
            raise Problem(f"{name} has over {MOST_PIXELS // 10**6} million pixels: crop it or scale it down")
        opened.load()
        plain = opened.format in _SENT and opened.mode != "CMYK" and not getattr(opened, "is_animated", False)
        upright = opened.getexif().get(0x0112, 1) == 1
        if plain and upright and max(opened.size) <= LONGEST_SIDE and len(data) <= most_bytes:
            return _encoded(data, str(opened.format))
        picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith("I;16"):
            picture = picture.point(lambda value: value / 256)
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    except (OSError, ValueError, SyntaxError, EOFError, IndexError):
        raise Problem(f"{name} is a broken image, or none: it must be PNG, JPEG, GIF, WebP, BMP or TIFF") from None
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    kind = "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
    while True:
        picture.save(saved := io.BytesIO(), kind, quality=85)
        if saved.tell() <= most_bytes:
            return _encoded(saved.getvalue(), kind)
        if kind == "PNG" and picture.mode == "RGB":
            kind = "JPEG"
        else:
            picture.thumbnail((picture.width * 3 // 4, picture.height * 3 // 4))


def _encoded(data: bytes, kind: str) -> Image:
    return Image(f"image/{kind.lower()}", b64encode(data).decode())


def _require_small(size: int, name: str) -> None:
    if size > LARGEST_FILE:
        raise Problem(f"{name} is an image of over {LARGEST_FILE >> 20} MB: crop it or scale it down")


def is_image_file(place: Path) -> bool:
    """Like `is_image`, for a path that may name anything. It never raises."""
    with suppress(Problem, OSError):
        return place.is_file() and is_image(place.resolve())
    return False
