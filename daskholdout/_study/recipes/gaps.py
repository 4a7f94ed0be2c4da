"""The largest value of a metric over its groups, minus the least."""

import numpy as np

from daskholdout._core import formulas
from daskholdout._mechanisms.statistics import Statistic, compile_tree, joined
from daskholdout._study.facts import each
from daskholdout._study.recipes.rows import Grouped, Rows
from daskholdout.errors import QueryError

_NAMED = 5


def gap(rows: Rows, groups: Grouped) -> Statistic:
    def guess(part: Statistic) -> float:
        """NaN for a group that is too small."""
        formula, measures, _, is_needed = compile_tree(part.whole)
        means = np.array(rows.facts.guesses(measures))
        if not rows.facts.is_sure_of_rows(
            each for each, needed in zip(measures, is_needed, strict=True) if needed
        ):
            return np.nan
        with np.errstate(all="ignore"):
            return float(formulas.value(formula, list(means)))

    names = ["/".join("null" if part is None else str(part) for part in key) for key in groups]
    parts, guesses = list(groups.values()), np.array(each(guess, groups.values()))
    small = [name for name, value in zip(names, guesses, strict=True) if np.isnan(value)]
    kept = [part.whole for part, value in zip(parts, guesses, strict=True) if not np.isnan(value)]
    if len(kept) < 2:
        raise QueryError(
            "The gap is undefined: it needs two groups that are not too small on the analyst's own rows. "
            "Merge some, or use more rows."
        )
    listed = f"{len(small)} left out as too small: {', '.join(small[:_NAMED])}{', …' * (len(small) > _NAMED)}"
    return Statistic(
        ("add", ("max", *kept), ("max", *[("neg", tree) for tree in kept])),
        (0.0, max(part.range[1] for part in parts) - min(part.range[0] for part in parts)),
        rows.options,
        note=joined(listed * bool(small), parts[0].note),
        guess_note=f"highest {names[np.nanargmax(guesses)]}, lowest {names[np.nanargmin(guesses)]}",
        rivals=len(kept),
    )
