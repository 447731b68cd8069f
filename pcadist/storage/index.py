"""The folders of an index, and the commits that say which generation is in service."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pcadist.errors import InputError, PcadistError
from pcadist.storage import INDEX_MARKER
from pcadist.storage.arrays import FORMAT_VERSION, METADATA, check_version
from pcadist.storage.artefacts import Shelf, make_key
from pcadist.storage.folder import Folder
from pcadist.storage.workspace import WORK_SUFFIX

Commit = dict[str, Any]


@dataclass(frozen=True)
class IndexFolder:
    root: Folder

    @property
    def commits(self) -> Folder:
        return self.root / "commits"

    @property
    def generations(self) -> Folder:
        return self.root / "generations"

    @property
    def models(self) -> Folder:
        return self.root / "models"

    @property
    def summaries(self) -> Shelf:
        return Shelf(self.root / "summaries")

    def exists(self) -> bool:
        return self.root.holds(INDEX_MARKER)

    def check_usable(self) -> None:
        others = [
            name
            for name in self.root.children()
            if not name.startswith((WORK_SUFFIX, INDEX_MARKER))
        ]
        if not self.exists() and (others or self.root.is_file()):
            raise InputError(
                f"{self.root} already exists and is not an index. Choose another path."
            )

    def create(self) -> None:
        if not self.exists():
            self.root.drop_temporaries(INDEX_MARKER)
            self.root.write_json(INDEX_MARKER, {"kind": "index", "format_version": FORMAT_VERSION})
        for folder in (self.commits, self.generations, self.models, self.summaries.folder):
            folder.create()

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.commits.children())
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def latest(self) -> Commit | None:
        numbers = self.numbers()
        return self.read(numbers[-1]) if numbers else None

    def in_service(self, generation: int | None = None) -> Commit:
        """The commit of a generation whose vectors are still there; by default, the newest."""
        numbers = self.numbers()
        if not numbers:
            raise InputError(f"{self.root} has no generation yet. Make one with pcadist reindex.")
        if generation is not None and generation not in numbers:
            raise InputError(
                f"{self.root} has no generation {generation}. "
                f"Choose from {numbers[0]} to {numbers[-1]}."
            )
        commit = self.read(numbers[-1] if generation is None else generation)
        if not self.has_vectors(commit):
            raise InputError(
                f"The vectors of generation {commit['generation']} of {self.root} were pruned or "
                "lost. Choose a later generation, or make one with pcadist reindex."
            )
        return commit

    def history(self) -> list[Commit]:
        return list(map(self.read, self.numbers()))

    def has_vectors(self, commit: Commit) -> bool:
        return (self.root / commit["vectors"]).holds(METADATA)

    def read(self, number: int) -> Commit:
        try:
            commit: Commit = self.commits.read_json(f"{number}.json")
            check_version(commit, self.root)
            if commit.pop("checksum") != make_key(commit):
                raise ValueError("it fails its checksum")
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{self.commits}/{number}.json is damaged ({error}). Restore it from a copy."
            ) from error
        return commit

    def commit(self, facts: Commit) -> Commit:
        """Put a generation in service, unless another run has taken its number."""
        commit = {"format_version": FORMAT_VERSION, **facts}
        name = f"{commit['generation']}.json"
        try:
            self.commits.write_json(name, {**commit, "checksum": make_key(commit)}, exclusive=True)
        except FileExistsError as error:
            raise PcadistError(
                f"Another run committed generation {commit['generation']} of {self.root} first, "
                "so this one has changed nothing. Run the command again."
            ) from error
        self.commits.drop_temporaries(name)
        return commit

    def tidy(self, latest: Commit, keep: int | None, grace: float) -> list[int]:
        """Delete what killed runs left, what a purge disowned, and old vectors.

        Returns the generations whose vectors went.
        """
        newest, oldest = latest["generation"], latest["purged_before"]
        names = {name: name.partition("-")[0] for name in self.generations.children()}
        stored = {name: int(number) for name, number in names.items() if number.isdecimal()}
        rivals, pruned = Counter(stored.values()), []
        for name, number in stored.items():
            abandoned = number > newest or (
                number >= oldest
                and rivals[number] > 1
                and not self.read(number)["vectors"].endswith(name)
            )
            expired = number < oldest or (
                keep is not None and number <= newest - keep and self._replaced(number, grace)
            )
            if abandoned or expired:
                # Metadata first, so that a half-deleted array cannot be opened.
                (self.generations / name).delete([METADATA])
                (self.generations / name).clear()
                pruned += [] if abandoned else [number]
        if disowned := [number for number in self.numbers() if number < oldest]:
            models = [self.read(number)["model_id"] for number in range(oldest, newest + 1)]
            self.models.keep_only(models)
            self.commits.keep_only(
                f"{number}.json" for number in range(disowned[-1] + 1, newest + 1)
            )
        return sorted(pruned)

    def _replaced(self, number: int, grace: float) -> bool:
        successor = datetime.fromisoformat(self.read(number + 1)["created"])
        return not grace or datetime.now(UTC) - successor >= timedelta(seconds=grace)
