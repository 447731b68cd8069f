"""Lists of names, such as ids and labels."""

import os
from typing import Any

from pcadist.errors import InputError
from pcadist.storage import locate


def read_names(names: Any) -> list[str]:
    """Names given as they are, or as a file with one on each line."""
    if not isinstance(names, str | os.PathLike):
        return list(map(str, names))
    place = locate(names)
    if not place.is_file():
        raise InputError(f"There is no file at {names}. Give a file with one name on each line.")
    try:
        text = str(place.parent.read(place.name), "utf-8-sig")
        if "\0" in text:
            raise ValueError("it has zero bytes, as UTF-16 does")
    except ValueError as error:
        raise InputError(f"{names} is not UTF-8 text ({error}). Save it again as UTF-8.") from error
    return list(filter(None, map(str.strip, text.splitlines())))
