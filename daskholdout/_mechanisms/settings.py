"""What is fixed when a study is created."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, get_args

from daskholdout import _arguments as arguments
from daskholdout.errors import UsageError

# `--help` lists the mechanisms, and should not wait for the NumPy that a domain needs.
if TYPE_CHECKING:
    from daskholdout._query.domain import Domain


@dataclass(frozen=True, kw_only=True)
class ReusableHoldout:
    """The default mechanism: sharp intervals that pay for what has been released, with no limit on queries.

    `guess_noise` is the standard deviation of normal noise in the study's guesses, as a share of the range.
    """

    guess_noise: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= (noise := arguments.finite("guess_noise", self.guess_noise)) < 1:
            raise UsageError(
                f"guess_noise is a share of the range, so it must be at least 0 and below 1, not {noise:g}. "
                "Give 0 for none, or a share such as 0.01."
            )


@dataclass(frozen=True)
class LectureHoldout:
    """The lectures' form: equal splits, the tolerance sqrt(budget / n), and Theorem 4's bound.

    That bound holds for a number of `queries` fixed beforehand, so the study stops after so many checks.
    """

    queries: int

    def __post_init__(self) -> None:
        arguments.whole("queries", self.queries)


@dataclass(frozen=True)
class OnDomain:
    domain: Domain

    def __post_init__(self) -> None:
        from daskholdout._query.domain import Domain

        if not isinstance(self.domain, Domain):
            raise UsageError(
                f"{type(self).__name__} takes a dh.Domain({{column: categories or bins}}) first."
            )


@dataclass(frozen=True)
class MedianOracle(OnDomain):
    """Guesses the median over all small datasets that fit the past. It never halts within `queries`.

    `tolerance` is by default the lectures', or with a warning the finest that fits if that does not.
    """

    _: KW_ONLY
    queries: int
    tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole("queries", self.queries)
        if self.tolerance is not None:
            arguments.probability("tolerance", self.tolerance)


@dataclass(frozen=True)
class MultiplicativeWeights(OnDomain):
    """Guesses from a distribution over the cells, at first "uniform" or that of "train". It never halts."""

    _: KW_ONLY
    tolerance: float
    start: str = "uniform"

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.probability("tolerance", self.tolerance)
        arguments.choice("start", self.start, ["uniform", "train"])


@dataclass(frozen=True)
class NetMechanism(OnDomain):
    """Answers only through `Study.release`, with differential privacy. `epsilon` caps their sum."""

    _: KW_ONLY
    epsilon: float

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.positive("epsilon", self.epsilon)


Mechanism = ReusableHoldout | LectureHoldout | MedianOracle | MultiplicativeWeights | NetMechanism
MECHANISMS: dict[str, type[Mechanism]] = {kind.__name__: kind for kind in get_args(Mechanism)}


@dataclass(frozen=True)
class Settings:
    mechanism: Mechanism
    budget: int  # at creation
    delta: float
    sizes: dict[str, int]  # the independent units of each split
    manifest_sha256: str
    fingerprint: str
    unit: list[str] | None
    is_split_in_time: bool = False  # whether the holdout is of the rows after a cutoff
    # Whether a domain cuts a float32 column at the nearest float32. Older studies cut it exactly.
    rounds_edges: bool = False

    def to_data(self) -> dict[str, Any]:
        given = {field.name: _plain(getattr(self.mechanism, field.name)) for field in fields(self.mechanism)}
        return {**vars(self), "mechanism": {"name": type(self.mechanism).__name__, **given}}

    @staticmethod
    def from_data(data: dict[str, Any]) -> Settings:
        from daskholdout._query.domain import Domain

        given = dict(data["mechanism"])
        if "domain" in given:
            given["domain"] = Domain.from_data(given["domain"])
        return Settings(**{**data, "mechanism": MECHANISMS[given.pop("name")](**given)})

    @property
    def is_default(self) -> bool:
        """Any other mechanism fixes the tolerance and the budget itself."""
        return isinstance(self.mechanism, ReusableHoldout)

    @property
    def domain(self) -> Domain | None:
        return self.mechanism.domain if isinstance(self.mechanism, OnDomain) else None

    @property
    def guesses_from(self) -> str:
        if self.domain:
            return "domain"
        return "validation" if self.is_default and "validation" in self.sizes else "train"


def _plain(value: Any) -> Any:
    """JSON has no NumPy numbers."""
    if hasattr(value, "to_data"):
        return value.to_data()
    return value.item() if hasattr(value, "item") else value
