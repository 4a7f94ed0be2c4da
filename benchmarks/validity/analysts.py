"""The adaptive analysts. Each questions one holdout and returns all the answers that it got."""

import itertools

import numpy as np

from benchmarks.validity.holdouts import Answers, Ladder


def select_features(holdout, sample, sizes):
    """Dwork et al.: keep the features that train and holdout agree on, and classify by the top k of them."""
    train, correlations = sample.means(holdout.train), holdout.ask(sample)
    least = sample.n**-0.5
    kept = np.flatnonzero((abs(train) > least) & (correlations.value * np.sign(train) > least))
    ranked = kept[np.argsort(-abs(train[kept]))]
    accuracies = holdout.ask(sample.accuracies(ranked, np.sign(train[ranked]), sizes))
    return Answers.joined([correlations, accuracies])


def boost(holdout, coins, submissions):
    """Blum and Hardt: submit random predictions, then the majority of those that scored well."""
    agreements = coins.agreements(0, submissions)
    scores = holdout.ask(coins.batch(agreements))
    kept = np.diff(scores.value, prepend=0) > 0 if isinstance(holdout, Ladder) else scores.value >= 0.5
    majority = coins.correct(coins.lead(agreements[kept], np.ones(kept.sum())))
    return Answers.joined([scores, holdout.ask(coins.batch(majority))])


def vote(holdout, coins, queries, votes, reads_train=False, pauses=()):
    """Rogers et al.: ask how often each new feature agrees with the label, and at the numbers in `votes`
    ask the accuracy of all features so far, weighted by the log odds of their answers.

    A vote and the features that follow it make one batch, since none needs the answer to another.
    A batch also starts at each number in `pauses`.
    Ends at a refusal or after a miss. With `reads_train` the weights come from train, not from the answers.
    """
    parts, lead, used = [], np.zeros(2 * coins.n, np.float32), 0
    starts = sorted(number for number in {1, *votes, *pauses} if number <= queries)
    for start, stop in itertools.pairwise([*starts, queries + 1]):
        opening = [coins.correct(lead)] if start in votes else []
        agreements = coins.agreements(used, used := used + stop - start - len(opening))
        batch = coins.batch(*opening, agreements)
        parts.append(answers := holdout.ask(batch))
        if len(answers.value) < stop - start or answers.missed.any():
            break
        shares = (batch.means(holdout.train) if reads_train else answers.value)[len(opening) :]
        lead += coins.lead(agreements, np.log(shares / (1 - shares)))
    return Answers.joined(parts)


def squares(queries):
    return [root**2 for root in range(2, int(queries**0.5) + 1)]
