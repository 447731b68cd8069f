"""Self-contained HTML pages. Templates escape every value."""

import base64
from typing import Any

from pcadist.errors import InputError, require
from pcadist.options import Path
from pcadist.retrieval.pictures import Picture, UnreadablePictureError, encode
from pcadist.storage import Folder, locate

THUMBNAIL = (160, 160)


def check_page(path: Path) -> Folder:
    """A page is replaced without asking, so its name must show that it is one."""
    require("jinja2", "report")
    place = locate(path)
    if not place.name.lower().endswith((".html", ".htm")):
        raise InputError(f"{path} does not end in .html. Name the page to write, such as page.html")
    return place


def write(place: Folder, template: str, **values: Any) -> None:
    import jinja2

    loader = jinja2.PackageLoader("pcadist.retrieval")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template(template).render(values)
    place.parent.create()
    place.parent.write(place.name, page.encode(errors="backslashreplace"), durable=True)


def data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def thumbnail(picture: Picture) -> str | None:
    try:
        image = picture.open(color=True)
    except UnreadablePictureError:
        return None
    image.thumbnail(THUMBNAIL)
    return data_url(encode(image, "jpeg"), "jpeg")
