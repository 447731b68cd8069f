"""Finding pictures, and decoding them the way a viewer shows them."""

import io
import os
import re
import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from pcadist.errors import InputError, PcadistError, require
from pcadist.options import Path
from pcadist.sources.folders import in_natural_order
from pcadist.storage import Folder, locate

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
ENDINGS = tuple(
    f".{ending}"
    for ending in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "tif",
        "tiff",
        "bmp",
        "gif",
        "webp",
        "pgm",
        "ppm",
        "pbm",
        "pnm",
        "jp2",
        "avif",
        "heic",
        "heif",
    ]
)
MAX_PIXELS = 80_000_000
# Decoded as RGBA, and again when it is turned or converted.
DECODE_BYTES = 8 * MAX_PIXELS


class UnreadablePictureError(InputError):
    pass


@dataclass(frozen=True)
class Picture:
    root: Folder
    key: str
    token: str = ""

    def __str__(self) -> str:
        return str(self.root / self.id)

    @property
    def id(self) -> str:
        """The path below the root; bytes that are not UTF-8 are spelt out."""
        return os.fsencode(self.key).decode(errors="backslashreplace")

    def open(self, color: bool) -> Any:
        """A Pillow image, upright and on white: RGB, L or, from 16 bits, F. All run to 255."""
        require("PIL", "pictures")
        from PIL import Image, ImageOps

        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is lower
        try:
            with self.root.open(self.key) as file:
                image: Any = Image.open(file, formats=FORMATS)
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.draft("RGB" if color else "L", None)
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
                return _flatten(image, color)
        except Image.DecompressionBombError:
            problem = f"is past the limit of {MAX_PIXELS:,} pixels. Scale it down"
        except Image.UnidentifiedImageError:
            problem = (
                f"is no picture in a known format ({', '.join(FORMATS)}). Convert or delete it"
            )
        except (PcadistError, MemoryError):
            raise
        except Exception as error:  # each decoder has failures of its own
            problem = f"cannot be read ({error}). Restore or delete it"
        raise UnreadablePictureError(
            f"{self} {problem}, or leave it out with describe --invalid skip."
        )


def _flatten(image: Any, color: bool) -> Any:
    from PIL import Image

    if image.mode.startswith("I"):
        image = Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.mode == "F" and not color:
        return image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if color else "L")


def is_picture(name: str) -> bool:
    parts = PurePosixPath(name).parts
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
    return name.lower().endswith(ENDINGS) and not hidden


def _split_pattern(path: Path) -> tuple[Folder, str | None]:
    """The folder to look in, and what must match below it."""
    place = locate(path)
    if not place.children() and (wildcard := re.search(r"[*?\[]", place.url)):
        cut = place.url.rindex("/", 0, wildcard.start())
        return locate(place.url[:cut] or "/"), place.url[cut + 1 :]
    return place, None


def find_pictures(path: Path) -> list[Picture]:
    """One picture, or those in and below a folder or that match a glob, in natural order."""
    place = locate(path)
    if place.children() == [] and (entry := place.parent.stat(place.name)):
        is_one = place.name.lower().endswith(ENDINGS)
        return [Picture(place.parent, place.name, entry.token)] if is_one else []
    root, pattern = _split_pattern(path)
    tokens = {
        entry.key: entry.token
        for entry in root.walk()
        if is_picture(entry.key) and (pattern is None or _matches(entry.key, pattern))
    }
    return [Picture(root, key, tokens[key]) for key in in_natural_order(tokens)]


def _matches(key: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(key, pattern.replace("**/", "*"))
    names, parts = key.split("/"), pattern.split("/")
    return len(names) >= len(parts) and all(map(fnmatchcase, names, parts))


def encode(image: Any, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def stays_inside(name: str) -> bool:
    """Whether an id, used as a path, cannot lead out of its folder."""
    path = PurePosixPath(name)
    return (
        bool(path.name) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
    )
