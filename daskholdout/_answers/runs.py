"""What a job tells the ledger about a run, and what the ledger gives back."""

from typing import Any, Literal, NamedTuple

from daskholdout._answers import wire
from daskholdout._answers.types import Answer

SEPARATOR = " · "
LATEST_RUNS = 400

Section = Literal["gate", "metric", "plot"]
StoppedBy = Literal["max_spend", "share", "budget", "other"]


class Purpose(NamedTuple):
    """Why a job asks one query."""

    name: str
    section: Section = "metric"
    model: str | None = None
    versus: str | None = None
    by: str | None = None
    better: str | None = None  # "higher" or "lower", if the job says so. Of a gate, the side that passes
    limit: float | None = None
    undecided_passes: bool = False
    precise: bool = False

    @property
    def title(self) -> str:
        """The answer's name, such as `accuracy · model forest · by origin`. No two in a run are alike."""
        facets = {
            "model": self.model,
            "versus": self.versus,
            "by": self.by,
            "better": None if self.section == "gate" else self.better,
            "undecided": "passes" if self.undecided_passes else None,
        }
        marks = [self.section] * (self.section != "metric")
        return SEPARATOR.join([self.name, *marks, *(f"{key} {text}" for key, text in facets.items() if text)])


class RunHeader(NamedTuple):
    """What a job sends with a batch, so that the ledger knows the run to which it belongs."""

    job: str
    number: int
    work: str  # a hash of the queries, their names and the cap
    spent_before: int
    champion: str | None
    max_spend: int | None
    is_baseline: bool  # an extra batch for the champion's slices, sent when a gate blocked the run
    purposes: list[Purpose]

    def to_data(self) -> dict[str, Any]:
        return self._asdict() | {"purposes": [purpose._asdict() for purpose in self.purposes]}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "RunHeader":
        purposes = [Purpose(*(each[name] for name in Purpose._fields)) for each in data["purposes"]]
        return cls._make([*(data[name] for name in cls._fields[:-1]), purposes])


class RunBatch(NamedTuple):
    header: RunHeader
    time: str
    who: str
    stopped_by: StoppedBy | None
    stop_message: str | None
    answers: list[Answer]  # one for each purpose, up to the stop

    def to_data(self) -> dict[str, Any]:
        answers = list(map(wire.to_data, self.answers))
        return self._asdict() | {"header": self.header.to_data(), "answers": answers}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "RunBatch":
        header, answers = RunHeader.from_data(data["header"]), list(map(wire.from_data, data["answers"]))
        return cls._make([header, *(data[name] for name in cls._fields[1:-1]), answers])
