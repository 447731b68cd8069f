"""What a job reports."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from pcadist.model import Model


class Result(Mapping[str, Any]):
    """The facts that --json prints, as items or as attributes; and the model, if there is one."""

    def __init__(self, facts: Mapping[str, Any], model: Model | None = None) -> None:
        self._facts, self.model = dict(facts), model

    def __getitem__(self, name: str) -> Any:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._facts:
            raise AttributeError(name)
        return self._facts[name]

    def warn(self) -> None:
        """For a caller that hands on the model alone, so that its notes are not lost."""
        for note in self["notes"]:
            warnings.warn(note, stacklevel=3)

    def __repr__(self) -> str:
        return f"Result({self._facts})"


def model_facts(model: Model) -> dict[str, Any]:
    return {
        "dimensions": model.dimensions,
        "components": model.n_components,
        "retained_variance": model.retained_variance if model.n_samples else None,
        "rank": model.rank,
        "model_id": model.id,
    }
