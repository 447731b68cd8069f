"""describe: ingest, over pictures."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from pcadist.dataflow.lookups import rows_named, take
from pcadist.errors import InputError, require
from pcadist.jobs.archives import Archive
from pcadist.jobs.context import Job, start_job
from pcadist.jobs.ingesting import add_batches, check_replaceable, find_archive
from pcadist.jobs.inspecting import kind_of
from pcadist.jobs.result import Result
from pcadist.model import load
from pcadist.options import (
    DescribeOptions,
    OutputOptions,
    Path,
    ReadOptions,
    RunOptions,
    changed_fields,
    flag,
)
from pcadist.plan.fits import MAX_DIMENSIONS
from pcadist.retrieval import described, vlad
from pcadist.retrieval.describers import Describer, Pixels, Vlad, describer_of, parse_size
from pcadist.retrieval.pictures import ENDINGS, Picture, UnreadablePictureError, find_pictures
from pcadist.storage import locate
from pcadist.storage.arrays import read_facts
from pcadist.storage.artefacts import make_key

DEFAULT_WORDS = 64
_OPTIONS_OF = {"vlad": {"words", "vocabulary", "seed"}, "pixels": {"color", "size", "gain", "bias"}}


def describe(
    images: Path,
    archive: Path,
    *,
    append: bool = False,
    invalid: Literal["error", "skip"] = "error",
    how: DescribeOptions,
    run: RunOptions,
    output: OutputOptions,
) -> Result:
    require("cv2", "pictures")
    place, pictures, skip = locate(archive), find_pictures(images), invalid == "skip"
    if not pictures:
        raise InputError(
            f"There are no pictures ({', '.join(ENDINGS)}) in {images}. Check the path."
        )
    root = pictures[0].root
    with start_job(run, locate(images), [place], dry_run=output.dry_run) as job:
        job.runner.prepare([root], None if output.dry_run else job.work.folder)
        existing = find_archive(place, append, output)
        key = make_key(vars(how), output.dtype, [(each.key, each.token) for each in pictures])
        if existing and not append and existing.facts.get("pictures_key") != key:
            check_replaceable(place, output)
            existing = None
        describer = _given_describer(how, existing)
        if existing and describer:
            pictures = _new_pictures(job, existing, pictures, describer)
        if output.dry_run:
            return job.result("describe", None, rows=len(pictures), dry_run=True, plan={})
        describer = describer or _new_describer(job, how, pictures, skip)

        def attempt() -> dict[str, Any]:
            shelf, batches = (
                described.describe_all(job, pictures, describer, skip) if pictures else (None, [])
            )
            filled = [batch for batch in batches if batch.ids]
            if not (filled or existing):
                raise InputError(
                    f"No picture in {images} can be read. Leave out --invalid skip to see why."
                )
            sources = (
                [described.DescribedSource(pictures, describer, shelf, filled)]
                if shelf and filled
                else []
            )
            facts = add_batches(
                job, place, existing, sources, ReadOptions(), output, pictures_key=key
            )
            return facts | {
                "featureless": [name for batch in batches for name in batch.featureless],
                "unreadable": [name for batch in batches for name in batch.unreadable],
            }

        facts = job.despite_damage(job.checkpoints(), attempt)
        if facts["featureless"]:
            job.notes.append(
                f"Pictures with no features, which are rows of zeros: {len(facts['featureless']):,}."
            )
        if facts["unreadable"]:
            job.notes.append(
                f"Pictures that could not be read, and were left out: {len(facts['unreadable']):,}."
            )
        about = {name: describer.description.get(name) for name in ("method", "vocabulary_hash")}
        return job.result("describe", None, **facts, **about)


def _given_describer(how: DescribeOptions, existing: Archive | None) -> Describer | None:
    """That of the archive appended to, or the vocabulary asked for; options must agree with it."""
    given, describer = changed_fields(how), None
    if how.vocabulary:
        place = locate(how.vocabulary)
        is_archive = kind_of(place) == "archive"
        facts = read_facts(place) if is_archive else load(place).provenance
        describer = describer_of(facts.get("description"), place)
        if not isinstance(describer, Vlad):
            raise InputError(f"{place} holds pixels, and has no vocabulary. Give a VLAD archive.")
    if existing:
        own = describer_of(existing.rows.description, existing.place)
        wanted = given | {"vocabulary": describer.description["vocabulary"]} if describer else given
        if how.size:
            wanted = wanted | {"size": "x".join(map(str, parse_size(how.size)))}
        for name, value in wanted.items():
            if own.description.get(name) != value:
                raise InputError(
                    f"{existing.place} was described with another {flag(name)}, and all its rows "
                    "must be made alike. Leave that option out, or describe into a new archive."
                )
        return own
    method = how.method or "vlad"
    for name in sorted(given.keys() - _OPTIONS_OF[method] - {"method"}):
        raise InputError(
            f"{flag(name)} does not apply to --method {method}. Leave it out, or change the method."
        )
    return describer


def _new_describer(
    job: Job, how: DescribeOptions, pictures: Sequence[Picture], skip: bool
) -> Describer:
    if how.method != "pixels":
        words = how.words or DEFAULT_WORDS
        _check_width(words * vlad.SIFT_WIDTH, "Choose fewer --words")
        return described.learn(job, pictures, words, how.seed or 0, skip)
    size = parse_size(how.size) if how.size else _first_size(pictures, skip)
    gain = 1.0 if how.gain is None else how.gain
    pixels = Pixels(size, bool(how.size), bool(how.color), gain, how.bias or 0.0)
    _check_width(pixels.width, "Give a smaller --size, such as 64x64")
    return pixels


def _check_width(width: int, remedy: str) -> None:
    if width > MAX_DIMENSIONS:
        raise InputError(
            f"Rows of {width:,} numbers are past the limit of {MAX_DIMENSIONS:,}. {remedy}."
        )


def _first_size(pictures: Sequence[Picture], skip: bool) -> tuple[int, int]:
    for picture in pictures:
        with suppress(*[UnreadablePictureError] * skip):
            width, height = picture.open(color=False).size
            return width, height
    return 1, 1  # none is readable, which describing them will say


def _new_pictures(
    job: Job, archive: Archive, pictures: list[Picture], describer: Describer
) -> list[Picture]:
    assert archive.rows.ids
    by_id = {picture.id: picture for picture in pictures}
    known = rows_named(job.runner, archive.rows.ids, by_id)
    if known and archive.rows.pictures != str(pictures[0].root):
        # The same folder in a new place, or another whose pictures would be lost under old names?
        rows = np.fromiter(known, np.int64)[:: -(-len(known) // 3)]
        for row, stored in zip(rows.tolist(), take(job.runner, archive.rows, rows), strict=True):
            picture = by_id[known[row]]
            if np.linalg.norm(describer(picture) - stored) > 0.1 * np.linalg.norm(
                stored.astype(float)
            ):
                raise InputError(
                    f"{archive.place} holds another picture under the id {picture.id!r}. Ids are "
                    "paths below IMAGES: put new pictures in a subfolder of "
                    f"{archive.rows.pictures}, and describe that whole folder."
                )
    present = set(known.values())
    return [picture for picture in pictures if picture.id not in present]
