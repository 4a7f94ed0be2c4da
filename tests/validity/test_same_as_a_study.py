"""The benchmark runs the rule without a table or a ledger. A real study must answer just as it does."""

import contextlib

import numpy as np
import pytest

import daskholdout as dh
from benchmarks.validity import analysts, terms
from benchmarks.validity.ours import Ours
from benchmarks.validity.populations import Coins

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

N = terms.ROWS


class Recorded(Ours):
    def __init__(self, **options):
        super().__init__(N, np.random.default_rng(1), **options)
        self.calls = []

    def ask(self, batch, at_least=None):
        self.calls.append((batch, at_least, False, answers := super().ask(batch, at_least)))
        return answers

    def finish(self, batch):
        self.calls.append((batch, None, True, answers := super().finish(batch)))
        return answers


def assert_same(make_study, ours, noise=0.0, singly=False, **options):
    """The analysts build on answers alone, so a study that gives the same ones is asked the same queries."""
    table = {
        f"{ours.prefix}{at}": values.astype(bool if batch.range == (0, 1) else float)
        for at, (batch, values) in enumerate((call[0], row) for call in ours.calls for row in call[0].values)
    }
    splits = [{name: column[rows] for name, column in table.items()} for rows in (ours.train, ours.held_out)]
    study = make_study(*splits, budget=1_000, mechanism=dh.ReusableHoldout(guess_noise=noise))
    names = iter(table)
    for batch, at_least, is_last, simulated in ours.calls:
        columns = [dh.col(next(names)) for _ in batch.values]
        # The simulation has no nulls, so its gates have no screens. Nor has a value that cannot be null.
        queries = [
            dh.mean(each if at_least is None else each.fill_null(False), range=batch.range)
            for each in columns
        ]
        if not is_last:
            queries = [each if at_least is None else dh.gate(each, at_least=at_least) for each in queries]
            queries = [each.using(**options) for each in queries]
        real = []
        with contextlib.suppress(dh.errors.MarginTooSmall):
            for some in [[each] for each in queries] if singly else [queries]:
                real += study.finish(some) if is_last else study.ask_many(some)
        ends = np.reshape([(answer.value, answer.low, answer.high) for answer in real], (-1, 3))
        np.testing.assert_allclose(ends, np.transpose(simulated[:3]), rtol=0, atol=1e-7)
    status = study.status()
    assert (status.spent, status.nats) == (ours.spent, pytest.approx(ours.paid))


def coins():
    return Coins(np.random.default_rng(0), N, 200)


@pytest.mark.parametrize("options", [{}, {"noise": 0.01}, {"guess": 0.5, "tolerance": 0.004}], ids=str)
def test_votes_between_batches(make_study, options):
    analysts.vote(ours := Recorded(**options), coins(), 160, [30, 150])
    assert ours.spent or options.get("noise")
    assert_same(make_study, ours, **options)


@pytest.mark.parametrize("singly", [False, True])
def test_a_margin_refuses_the_same_batch(make_study, singly):
    options = {"margin": 0.065 if singly else 0.1, "singly": singly}
    answers = analysts.vote(ours := Recorded(**options), coins(), 200, analysts.squares(200))
    assert ours.spent and len(answers.value) < 200
    assert_same(make_study, ours, **options)


@pytest.mark.parametrize("attack", terms.ATTACKS)
def test_precise_answers_gates_and_the_last_batch(make_study, attack):
    analyst, options, _ = terms.ATTACKS[attack]
    answers = analyst(ours := Recorded(**options), coins())
    assert_same(make_study, ours, **options)
    np.testing.assert_allclose(analyst(terms.Exposed("the rule", **options), coins()), answers)


class Correlations:
    range = (-5.0, 5.0)

    def __init__(self, values):
        self.values, self.truth = values, np.zeros(len(values))

    def means(self, rows):
        return self.values[:, rows].mean(axis=1)

    def variances(self, rows):
        return self.values[:, rows].var(axis=1)


def test_values_in_a_wider_range(make_study):
    (ours := Recorded()).ask(Correlations(np.random.default_rng(0).normal(size=(20, 2 * N)).clip(-5, 5)))
    assert_same(make_study, ours)
