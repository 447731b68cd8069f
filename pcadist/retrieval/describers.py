"""How a picture becomes a row. Its description, as JSON, travels with archives and models."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcadist.errors import InputError
from pcadist.retrieval import vlad
from pcadist.retrieval.pictures import Picture
from pcadist.storage.artefacts import Arrays

Description = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Vlad:
    vocabulary: np.ndarray
    seed: int

    @property
    def width(self) -> int:
        return self.vocabulary.size

    @property
    def description(self) -> Description:
        data = self.vocabulary.astype("<f4").tobytes()
        return {
            "method": "vlad",
            "words": len(self.vocabulary),
            "seed": self.seed,
            "vocabulary_hash": hashlib.sha256(data).hexdigest()[:32],
            "vocabulary": base64.b64encode(data).decode(),
        }

    def __call__(self, picture: Picture, known: Arrays | None = None) -> np.ndarray:
        features = known["features"] if known else vlad.sift(picture.open(color=False))
        return vlad.vlad(features, self.vocabulary)


@dataclass(frozen=True)
class Pixels:
    size: tuple[int, int]  # width and height
    resize: bool
    color: bool
    gain: float
    bias: float

    @property
    def width(self) -> int:
        return self.size[0] * self.size[1] * (3 if self.color else 1)

    @property
    def description(self) -> Description:
        return {"method": "pixels", **vars(self), "size": _spell(self.size)}

    def __call__(self, picture: Picture, known: Arrays | None = None) -> np.ndarray:
        image = picture.open(self.color)
        if image.size != self.size and not self.resize:
            raise InputError(
                f"{picture} is {_spell(image.size)} pixels, but the other pictures are "
                f"{_spell(self.size)}. Describe them all with --size {_spell(self.size)}."
            )
        values = np.asarray(image.resize(self.size), np.float64)
        return (values.reshape(-1) * self.gain + self.bias).astype(np.float32)

    def draw(self, row: np.ndarray, *, stretch: bool = False) -> Any:
        """A row as a Pillow image. `stretch` is for a component: zero becomes middle grey."""
        from PIL import Image

        values = (
            127.5 * (1 + row / (np.abs(row).max() or 1))
            if stretch
            else (row - self.bias) / self.gain
        )
        pixels = np.nan_to_num(values).round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels.reshape(*self.size[::-1], *[3] * self.color))


Describer = Vlad | Pixels


def parse_size(size: str) -> tuple[int, int]:
    width, _, height = size.partition("x")
    return int(width), int(height or width)


def _spell(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"


def describer_of(description: Description | None, owner: object) -> Describer:
    if not description:
        raise InputError(
            f"The rows of {owner} did not come from pcadist describe, so they have no pictures or vocabulary."
        )
    try:
        if description["method"] == "pixels":
            settings = {name: description[name] for name in ("resize", "color", "gain", "bias")}
            return Pixels(parse_size(description["size"]), **settings)
        words = np.frombuffer(base64.b64decode(description["vocabulary"]), "<f4")
        describer = Vlad(words.reshape(-1, vlad.SIFT_WIDTH), description["seed"])
        if describer.description != description:
            raise ValueError("the vocabulary does not match its hash")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"The description in {owner} is damaged ({error}). Restore it from a copy."
        ) from error
    return describer
