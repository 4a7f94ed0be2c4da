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


def out_of_reach(margin: float, least: float) -> MarginTooSmall:
    return MarginTooSmall(
        f"A margin of {margin:g} is out of reach: the least possible is now {least * 1.001:.4g}. "
        "Ask for well over that, since a margin near it leaves almost no room for the guess to be off."
    )
