"""Who has used a holdout, on what and when."""

from typing import Any, NamedTuple

from daskholdout._answers import wire
from daskholdout._answers.types import Answer


class Charge(NamedTuple):
    """What one query spent: wrong guesses, or a private study's epsilon."""

    time: str | None
    who: str
    spent: float
    cause: str  # where the guess came from, or else why it spent
    query: str | None = None  # unknown if the batch failed or was killed before it gave answers
    name: str | None = None
    job: str | None = None
    run: int | None = None
    answer: Answer | None = None  # with only the groups that spent. A query that was cut short has none


class Spender(NamedTuple):
    """What was asked and spent under one token's name."""

    who: str
    spent: float
    nats: float  # its part of the price that widens later intervals
    share: float | None  # of the budget, that it may spend


class Spending(NamedTuple):
    charges: list[Charge]  # oldest first
    accounts: list[Spender]
    widening: list[tuple[str, float]]  # `Status.widening` at some past times

    def to_data(self) -> dict[str, Any]:
        return {
            "charges": [
                each._asdict() | {"answer": None if each.answer is None else wire.to_data(each.answer)}
                for each in self.charges
            ],
            "accounts": [each._asdict() for each in self.accounts],
            "widening": [{"time": time, "widening": factor} for time, factor in self.widening],
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Spending":
        charges = [
            Charge._make(
                [
                    *(each[name] for name in Charge._fields[:-1]),
                    each["answer"] and wire.from_data(each["answer"]),
                ]
            )
            for each in data["charges"]
        ]
        accounts = [Spender._make(each[name] for name in Spender._fields) for each in data["accounts"]]
        return cls(charges, accounts, [(each["time"], each["widening"]) for each in data["widening"]])
