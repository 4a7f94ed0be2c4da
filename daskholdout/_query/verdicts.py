"""The values that an answer's `verdict` and `decision` can take."""

from typing import Literal

Verdict = Literal["confirmed", "corrected", "void", "too_small", "final", "preview", "private"]
"""How the guess of an `Answer` fared."""

Decision = Literal[
    "passed", "failed", "better", "worse", "higher", "lower", "undecided", "improved", "not_improved"
]
"""What a gate, a comparison or a leaderboard decided."""
