"""The refusals that several mechanisms share."""

from daskholdout.errors import BudgetExhausted, MarginTooSmall, StudyError


def retired() -> StudyError:
    return StudyError(
        "The study is retired, so it only repeats earlier answers. Create one on a fresh holdout."
    )


def budget_spent(budget: int) -> BudgetExhausted:
    return BudgetExhausted(
        f"The budget of {budget} wrong guesses is spent. Raise it or move to a fresh holdout."
    )


def out_of_reach(margin: float, least: float, roomy: float | None = None) -> MarginTooSmall:
    advice = "well over that" if roomy is None else f"{roomy:.2g} or more"
    return MarginTooSmall(
        f"A margin of {margin:g} is out of reach: the least possible is now {least * 1.001:.4g}. "
        f"Ask for {advice}. Near the least the guess has no room, so it spends and wears the holdout."
    )
