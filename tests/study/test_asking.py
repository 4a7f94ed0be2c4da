import datetime as dt
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import daskholdout as dh
from daskholdout import errors, theory

x, g = dh.col("x"), dh.col("g")


def uniform(seed, rows=20_000, shift=0.0):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.random(rows) + shift,
        "g": rng.choice(["a", "b"], rows),
        "day": [dt.date(2020, 1, 1)] * rows,
    }


@pytest.fixture
def study(make_study):
    return make_study(uniform(1), uniform(2), budget=3)


def test_a_right_guess_is_trains_mean_and_is_free(study):
    answer = study.ask(dh.mean(x > 0.7))
    assert (answer.verdict, answer.spent, study.status().spent, study.status().checks) == (
        "confirmed",
        0,
        0,
        1,
    )
    assert answer.value == pytest.approx((uniform(1)["x"] > 0.7).mean(), abs=1e-9)
    assert answer.low < 0.3 < answer.high


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_verdicts_are_those_of_the_pure_machine(study):
    machine, holdout = theory.GuessAndCheck(3, n=20_000), uniform(2)["x"]
    for cut, guess in ((0.5, 0.5), (0.2, 0.5), (0.9, 0.1), (0.4, 0.1), (0.3, 0.7)):
        answer = study.ask(dh.mean(x > cut), guess=guess, tolerance=0.02)
        expected = machine.check((holdout > cut).mean(), guess=guess, tolerance=0.02)
        assert answer.verdict == expected.verdict
        assert answer.value == pytest.approx(expected.value, abs=0.02 * answer.spent)
        assert answer.low < 1 - cut < answer.high
    assert study.status().spent == 2


def test_a_tie_confirms(make_study):
    study = make_study({"x": [0, 1] * 500}, {"x": [0] * 3 + [1] * 7})
    assert study.ask(dh.mean(x), guess=0.6, tolerance=0.1).verdict == "confirmed"
    assert study.ask(dh.mean(x), guess=0.6, tolerance=0.0999).verdict == "corrected"


def test_guesses_come_from_validation_when_there_is_one(make_study):
    answer = make_study(uniform(1, shift=0.5), uniform(2), uniform(3)).ask(dh.mean(x > 0.7))
    assert answer.verdict == "confirmed"
    assert answer.value == pytest.approx((uniform(3)["x"] > 0.7).mean(), abs=1e-9)


def test_options_and_answers_are_in_the_querys_own_units(study):
    scaled = dh.mean(1000 * x + 500, range=(500, 1500))
    own = study.ask(scaled, guess=1003, tolerance=25)
    assert (own.value, own.verdict, own.range) == (1003, "confirmed", (500, 1500))
    assert own.low < 978 and own.high > 1028
    within = study.ask(scaled, margin=40)
    assert max(within.value - within.low, within.high - within.value) == pytest.approx(40, abs=1e-4)
    paid = study.ask(scaled, precise=True)
    assert (paid.verdict, paid.spent) == ("corrected", 1)
    assert paid.value == pytest.approx(1000 * uniform(2)["x"].mean() + 500, abs=1.5)


def test_numbers_are_clipped_to_a_range_that_is_given_and_to_no_other(make_study):
    study = make_study({"x": [2, 4] * 5000}, {"x": [0, 100] * 5000})
    answer = study.ask(dh.mean(x, range=(2, 4)))
    assert (answer.value, answer.range, answer.verdict) == (3, (2, 4), "confirmed")
    assert "range 2 to 4" in repr(answer)
    answer = study.ask(dh.mean(x))
    assert answer.range == (1.9, 4.1) and answer.low <= 50 <= answer.high and 25 < answer.value < 100


def test_a_slice_that_the_holdout_lacks_is_void_and_spends(make_study):
    study = make_study(uniform(1), {**uniform(2), "g": ["b"] * 20_000})
    answer = study.ask(dh.mean(x > 0.5, where=g == "a"))
    assert (answer.verdict, answer.value, answer.low, answer.high, answer.spent) == ("void", None, 0, 1, 1)
    assert study.ask(dh.mean(x > 0.5, where=g == "a")) == answer


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (dh.mean(dh.col("X") > 1), "no column 'X'. Did you mean 'x'"),
        (dh.mean(g > 1), "g is text and 1 is integer"),
        (dh.mean(x + g), r"float \+ text"),
        (dh.mean(g), "g is text"),
        (dh.mean(x, where=x), "where= needs boolean, but x is float"),
        (dh.mean(x & (x > 1)), "brackets"),
        (dh.mean(dh.col("day") > "1/2/2020"), "not a date"),
        (dh.mean(g.str.contains("(")), "RE2"),
        (dh.mean(x, where=x < 0), "too small"),
        (dh.mean(x / 0), "no finite value"),
        (dh.mean(x > 0.5).using(guess=50), "outside the range 0 to 1"),
        (dh.mean(x > 0.5).using(margin=0.001), "the least possible is now 0.00"),
        (x > 0.5, "Wrap it in dh.mean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_query_refuses_its_batch_for_free(study, bad, message):
    with pytest.raises(errors.HoldoutError, match=message):
        study.ask_many([dh.mean(x).using(precise=True), bad])
    assert (study.status().checks, len(study.history())) == (0, 0)


def test_the_least_margin_named_is_possible(study):
    with pytest.raises(errors.MarginTooSmall) as refusal:
        study.ask(dh.mean(x > 0.5), margin=1e-6)
    least = float(str(refusal.value).split("now ")[1].split(". ")[0])
    roomy = float(str(refusal.value).split("Ask for ")[1].split()[0])
    assert study.preview(dh.mean(x > 0.5).using(margin=least)).most_spent == 1
    assert study.ask(dh.mean(x > 0.5), margin=roomy).verdict == "confirmed"


def test_a_wrong_guess_widens_what_follows_and_its_own_batch_by_a_bounded_amount(make_study):
    wrong = [dh.mean(x > cut).using(guess=0.1, tolerance=1e-4) for cut in (0.1, 0.2, 0.3)]
    share = dh.mean(x > 0.5)
    together, apart, right = (make_study(uniform(1), uniform(2)) for _ in range(3))
    beside = together.ask_many([*wrong, share])[-1]
    later = [apart.ask(query) for query in (*wrong, share)][-1]
    alone = right.ask(share)
    assert alone.high - alone.low < beside.high - beside.low < 0.8 * (later.high - later.low)


def test_a_corrected_answer_keeps_its_margin(make_study):
    study = make_study(uniform(1, shift=0.45), uniform(2))
    answer = study.ask(dh.mean(x > 0.5), margin=0.03)
    assert (answer.verdict, answer.note) == ("corrected", None)
    assert max(answer.value - answer.low, answer.high - answer.value) <= 0.03


def test_an_undecided_gate_tells_how_far_from_its_limit_a_value_must_be(study):
    near, share = dh.gate(dh.rate(x > 0.5), at_least=0.5), dh.rate(x > 0.5, by="g")
    single, grouped, plain = study.ask_many([near, dh.gate(share, at_least=0.5), dh.rate(x > 0.2)])
    error = 0.5 / math.sqrt(20_000)
    assert single.decision == "undecided" and error < single.resolution < 6 * error
    assert grouped["a"].resolution > single.resolution and plain.resolution is None
    stored, stored_groups, _ = study.history()
    assert (stored.resolution, stored_groups["a"].resolution) == (single.resolution, grouped["a"].resolution)


def test_a_small_slice_gets_an_interval(study):
    few, fewer = study.ask_many([dh.mean(g == "a", where=x < cut) for cut in (0.002, 0.0001)])
    assert few.verdict == "confirmed" and 0 < few.low < 0.5 < few.high < 1
    assert (fewer.verdict, fewer.value, fewer.low, fewer.high) == ("too_small", None, 0, 1)
    assert (study.status().checks, study.verify().answers) == (1, 2)


def test_status_and_preview_tell_how_much_wider_intervals_become(make_study):
    rng = np.random.default_rng(0)
    study = make_study(*({f"c{at}": rng.random(20_000) < 0.5 for at in range(12)} for _ in range(2)))
    assert (study.status().widening, study.status().nats) == (1, 0)
    plain, batch = 1.96 * 0.5 / math.sqrt(20_000), [dh.mean(f"c{at}").using(precise=True) for at in range(3)]
    preview = study.preview(batch)
    for foretold, answer in zip(preview.answers, study.ask_many(batch), strict=True):
        assert foretold.high - foretold.low == pytest.approx(answer.high - answer.low, rel=0.2)
    assert study.status().widening == pytest.approx(preview.widening, rel=0.15)
    assert f"about {preview.widening - 1:.0%}" in repr(preview)
    for at in range(3, 12):
        status, answer = study.status(), study.ask(dh.mean(f"c{at}"))
        assert (answer.high - answer.low) / 2 / plain == pytest.approx(status.times_plain, rel=0.2)
    assert f"{status.widening:.1f} times as clear" in str(status) and status.widening > 1.5


@pytest.mark.parametrize("kind", ["rare events", "weights", "close models"])
def test_honest_guesses_about_many_small_slices_cost_little(make_study, kind):
    def draw(seed):
        rng = np.random.default_rng(seed)
        amount, group = rng.lognormal(0, 1.5, 20_000), (100 * rng.random(20_000) ** 3).astype(int)
        fits = {name: amount * rng.lognormal(0, 0.3, 20_000) for name in "abw"}
        return {"y": amount, "g": group, "x": rng.random(20_000)} | fits

    queries = {
        "rare events": [dh.mean((g == at) * ((x < 0.1) * 1 - (x > 0.9)), range=(-1, 1)) for at in range(100)],
        "weights": [dh.mean("y", sample_weight="w", by="g")],
        "close models": [dh.compare(*(dh.root_mean_squared_error("y", name, by="g") for name in "ab"))],
    }
    study = make_study(draw(0), draw(1), draw(2))
    study.ask_many(queries[kind])
    assert study.status().nats < 5


def test_guesses_that_are_all_a_little_off_do_not_run_up_the_price(make_study):
    rng = np.random.default_rng(0)
    # Three standard errors, which is well within the tolerance.
    tables = ({f"c{at}": rng.random(10_000) < share for at in range(300)} for share in (0.515, 0.5))
    study = make_study(*tables)
    for start in range(0, 300, 30):
        study.ask_many([dh.mean(f"c{at}") for at in range(start, start + 30)])
    assert study.status().nats < 25 + 15 * study.status().spent


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_a_spent_budget_gives_the_answers_so_far_and_can_be_raised(study):
    queries = {f"q{cut}": dh.mean(x > cut / 10).using(precise=True) for cut in range(5)}
    with pytest.raises(errors.BudgetExhausted, match="precise") as stop:
        study.ask_many(queries)
    assert list(stop.value.answers) == ["q0", "q1", "q2"]
    assert study.ask(queries["q1"]) == stop.value.answers["q1"]
    with pytest.raises(errors.BudgetExhausted):
        study.ask(dh.mean(x))
    with pytest.raises(errors.UsageError, match="only rise"):
        study.raise_budget(2)
    study.raise_budget(6)
    assert [answer.spent for answer in study.ask_many(queries).values()] == [0, 0, 0, 1, 1]
    assert (study.status().remaining, study.verify().spent) == (1, 5)


def test_max_spend_stops_the_batch(study):
    with pytest.raises(errors.MaxSpendReached) as stop:
        study.ask_many([dh.mean(x > cut / 10).using(precise=cut > 0) for cut in range(5)], max_spend=1)
    assert (len(stop.value.answers), study.status().spent) == (2, 1)


def test_a_preview_that_stops_early_puts_no_answer_under_another_key(make_study):
    study = make_study(uniform(1), uniform(2), budget=2, mechanism=dh.LectureHoldout(queries=2))
    batch = {cut: dh.mean((x > cut).fill_null(False)) for cut in (0.1, 0.3, 0.5, 0.9)}
    study.ask(batch[0.9])
    previewed = {cut: answer.value for cut, answer in study.preview(batch).answers.items()}
    assert previewed == pytest.approx({0.1: 0.9, 0.3: 0.7}, abs=0.02)


def test_the_lectures_setting(make_study):
    study = make_study(uniform(1), uniform(2), budget=10, mechanism=dh.LectureHoldout(queries=3))
    share = dh.mean((x > 0.5).fill_null(False))
    answer, tolerance, holdout = study.ask(share), math.sqrt(10 / 20_000), (uniform(2)["x"] > 0.5).mean()
    reach = tolerance + math.sqrt((10 * math.log(4 / tolerance) + math.log(6 / 0.05)) / 40_000)
    assert (answer.value - answer.low, answer.high - answer.value) == pytest.approx((reach, reach))
    verdicts = [study.ask(share, guess=holdout + off * tolerance).verdict for off in (0.999, 1.001)]
    assert verdicts == ["confirmed", "corrected"]
    with pytest.raises(errors.QueryError, match="one fixed tolerance"):
        study.ask(share, tolerance=0.1)
    with pytest.raises(errors.BudgetExhausted, match="All 3 checks"):
        study.ask(dh.mean(x))
    with pytest.raises(errors.UsageError, match="budget is fixed"):
        study.raise_budget(20)
    with pytest.raises(errors.UsageError, match="equal size"):
        make_study(uniform(1), uniform(2, rows=5000), mechanism=dh.LectureHoldout(queries=3))
    assert study.verify().checks == 3


def test_answers_print_and_convert(study):
    answers = study.ask_many({"<b>all\x1b": dh.mean(x > 0.5), "each": dh.mean(x > 0.5, by="g")})
    frame = answers.to_pandas()
    assert list(frame["name"]) == ["<b>all\x1b", "each", "each"]
    assert list(frame["low"]) == [
        answers["<b>all\x1b"].low,
        answers["each"]["a"].low,
        answers["each"]["b"].low,
    ]
    assert isinstance(frame["time"].dtype, pd.DatetimeTZDtype)
    assert study.ask_many([]).to_arrow().schema == answers.to_arrow().schema
    assert "&lt;b&gt;all" in answers._repr_html_()
    assert "\x1b" not in repr(answers)


def test_a_batchs_table_is_the_same_before_and_after_its_answers_are_looked_at(study):
    share = dh.mean(x > 0.5)
    queries = [share, dh.mean(x, by="g"), dh.gate(share, at_least=0.3), dh.mean(x).using(guess=0.9)]
    answers = study.ask_many(queries)
    copied, table = pickle.loads(pickle.dumps(answers)), answers.to_arrow()
    assert answers == copied == study.history() and answers.to_arrow() == table == study.history().to_arrow()
    answers[0].name = "renamed"
    assert answers.to_arrow()["name"][0].as_py() == "renamed"


def test_printed_ends_are_rounded_outward():
    answer = dh.Answer("q", 0.5, 0.48999, 0.51001, "confirmed", (0, 1))
    assert repr(answer) == "q = 0.5000 in [0.4899, 0.5101] (confirmed)"


def test_submitted_batches_finish_before_the_study_closes(study):
    futures = [study.submit({"q": dh.mean(x > cut)}) for cut in (0.1, 0.9)]
    study.close()
    assert [round(future.result(0)["q"].value, 1) for future in futures] == [0.9, 0.1]
    with pytest.raises(errors.StudyError, match="closed"):
        study.status()


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_groups_cut_short_have_no_history_and_are_not_paid_for_twice(study):
    query = dh.mean(x > 0.5, by="g").using(precise=True)
    with pytest.raises(errors.MaxSpendReached):
        study.ask(query, max_spend=1)
    assert (len(study.history()), study.status().spent) == (0, 1)
    assert [part.spent for _, part in study.ask(query).items()] == [0, 1]
    assert (len(study.history()), study.status().spent) == (1, 2)
