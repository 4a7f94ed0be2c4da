"""The mechanisms on a domain, through the public interface."""

import itertools
import json
import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import daskholdout as dh
from daskholdout._answers import releases
from daskholdout._cli.app import app
from daskholdout._engine import engine
from daskholdout._ledger import database as ledger
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms import median, net
from daskholdout.errors import BudgetExhausted, EngineError, HoldoutWarning, StudyError, UsageError

CENSUS = Path(__file__).parents[3] / "shared" / "data" / "adult.parquet"
PEOPLE = dh.Domain({"sex": ["F", "M"], "age": dh.bins([30, 50])})
x, sex, age = map(dh.col, ["x", "sex", "age"])


def people(rows=5000, seed=0):
    rng = np.random.default_rng(seed)
    ages = pd.array(rng.integers(18, 80, rows), "Int64")
    ages[rng.random(rows) < 0.1] = None
    return pd.DataFrame(
        {"sex": rng.choice(["F", "M", "X", None], rows, p=[0.6, 0.3, 0.05, 0.05]), "age": ages}
    )


def weighted(values):
    """The query that gives the rows with x == i the value values[i]. The last is for all other rows."""
    value = dh.when(x == 0).then(float(values[0]))
    for at, each in enumerate(values[1:-1], 1):
        value = value.when(x == at).then(float(each))
    return dh.mean(value.otherwise(float(values[-1])), range=(0, 1))


def attack(study, shares, tolerance, rounds, seed=0):
    """Knows the holdout and previews the guesses, to ask what is wrong by the least and so teaches least."""
    rng, answers = np.random.default_rng(seed), []
    for _ in range(rounds):
        pool = np.abs(rng.integers(0, 2, (6, len(shares))) - rng.random((6, len(shares))) ** 4)
        guesses = np.array([each.value for each in study.preview(list(map(weighted, pool))).answers])
        gaps = np.abs(guesses - pool @ shares) - tolerance
        at = np.lexsort([np.abs(gaps), gaps <= 0])[0]
        answers.append(answer := study.ask(weighted(pool[at])))
        assert answer.guess == pytest.approx(guesses[at])
        assert (answer.verdict == "corrected") == (gaps[at] > 0)
        assert abs(answer.value - pool[at] @ shares) <= tolerance + 1e-8
        assert answer.low <= pool[at] @ shares <= answer.high
    return answers


@pytest.fixture
def on_domain(tmp_path, client):
    """Opens a study that has no train split."""
    numbers, opened = itertools.count(), []

    def make(table, mechanism):
        folder = tmp_path / f"study-{next(numbers)}"
        pd.DataFrame(table).to_parquet(holdout := folder.with_suffix(".parquet"), row_group_size=1000)
        dh.create(folder, holdout=holdout, mechanism=mechanism).close()
        opened.append(study := dh.open(folder, client=client))
        study.folder = folder
        return study

    yield make
    for study in opened:
        study.close()


GUESSERS = [
    (dh.MedianOracle(dh.Domain({"x": [0, 1]}), queries=30, tolerance=0.1), 0.1),
    (dh.MultiplicativeWeights(dh.Domain({"x": [0, 1]}), tolerance=0.03), 0.03),
]
SKEWED, SHARES = {"x": [0] * 960 + [1] * 10 + [5, None] * 15}, np.array([0.96, 0.01, 0.03])


@pytest.mark.parametrize(("mechanism", "tolerance"), GUESSERS)
def test_an_adversary_cannot_halt_it_and_reopening_changes_nothing(mechanism, tolerance, on_domain, client):
    steady, reopened = on_domain(SKEWED, mechanism), on_domain(SKEWED, mechanism)
    answers = [each for seed in range(3) for each in attack(steady, SHARES, tolerance, 10, seed)]
    for seed in range(3):
        with dh.open(reopened.folder, client=client) as study:
            assert attack(study, SHARES, tolerance, 10, seed) == answers[10 * seed : 10 * seed + 10]
    status = reopened.status()
    assert 15 <= status.spent < status.budget
    assert vars(reopened.verify()) == {"answers": 30, "checks": 30, "spent": status.spent}


@pytest.mark.parametrize(("mechanism", "tolerance"), GUESSERS)
def test_a_batch_and_two_analysts_in_turn_get_the_same_answers(mechanism, tolerance, on_domain, client):
    queries = list(map(weighted, np.random.default_rng(0).random((12, 3))))
    shared = on_domain(SKEWED, mechanism)
    with dh.open(shared.folder, client=client) as other:
        in_turn = [study.ask(query) for study, query in zip(itertools.cycle([shared, other]), queries)]
    assert on_domain(SKEWED, mechanism).ask_many(queries) == in_turn
    assert sum(each.spent for each in in_turn) > 5


def test_a_correction_that_was_never_committed_is_forgotten(on_domain, monkeypatch):
    study, fresh = (on_domain(SKEWED, GUESSERS[1][0]) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(dh.errors.EngineError):
        patch.setattr(Ledger, "add_band_checks", lambda *_: 1 / 0)
        study.ask(dh.mean(x == 0))
    assert study.ask(dh.mean(x == 1)).guess == fresh.ask(dh.mean(x == 1)).guess


def test_the_counterexample_to_the_lectures_update_is_answered_in_full(on_domain):
    mechanism = dh.MedianOracle(dh.Domain({"x": [1]}), queries=100, tolerance=0.25)
    study = on_domain({"x": [1] * 760 + [0] * 8}, mechanism)
    # The same share each time, but spelled anew, since a repeat would never reach the oracle.
    answers = study.ask_many(
        [dh.mean(dh.when(x == 1).then(top).otherwise(0), range=(0, top)) for top in range(1, 101)]
    )
    assert all(abs(each.value / top - 760 / 768) <= 0.25 + 1e-8 for top, each in enumerate(answers, 1))
    status = study.status()
    assert (status.checks, status.budget) == (100, 49)
    assert 0 < status.spent < 49


def test_theorem_6_bounds_the_oracles_intervals(on_domain):
    study = on_domain({"x": [0] * 45_000 + [1] * 5000}, dh.MedianOracle(dh.Domain({"x": [0]}), queries=20))
    answers = study.ask_many(list(map(weighted, np.random.default_rng(0).random((20, 2)))))
    widest = max(max(each.high - each.value, each.value - each.low) for each in answers)
    assert widest <= dh.theory.median_oracle_bound(n=50_000, queries=20, cells=2) < 3 * widest


def test_an_oracle_too_large_for_its_rows_takes_and_keeps_the_finest_tolerance(
    on_domain, monkeypatch, client
):
    # Over 12 cells, this leaves room for datasets of 14 points and no more.
    assert math.comb(14 + 11, 11) <= median.MAX_MEMBERS < math.comb(15 + 11, 11)
    assert 0.462 < math.sqrt(math.log(400) / (2 * 14)) <= 0.463
    with pytest.warns(HoldoutWarning, match=r"tolerance=0\.463.*MultiplicativeWeights"):
        study = on_domain(table := people(), dh.MedianOracle(PEOPLE, queries=100))
    monkeypatch.setattr(median, "MAX_MEMBERS", 10**12)
    monkeypatch.setattr(median, "MAX_COUNTS", 10**14)
    with dh.open(study.folder, client=client) as reopened:
        answer = reopened.ask(dh.mean(sex == "F"))
    assert answer.value * 14 == pytest.approx(round(answer.value * 14))
    assert answer.low <= (table.sex == "F").mean() <= answer.high


def test_misspelt_categories_are_noticed_on_train_with_one_engine(tmp_path, monkeypatch):
    def rows(seed):
        days = pd.to_datetime(["2020-01-01", "2020-01-02"] * 2500).date
        more = {"code": np.arange(5000) % 2, "day": days, "id": np.arange(5000).astype(str), "all": "a"}
        return people(seed=seed).assign(**more, flag=True)

    rows(0).to_parquet(train := tmp_path / "train.parquet")
    rows(1).assign(sex="f").to_parquet(holdout := tmp_path / "holdout.parquet")
    starts, start = [], engine.Engine
    monkeypatch.setattr(engine, "Engine", lambda *given: starts.append(1) or start(*given))
    slips = {"sex": ["f", "M"], "code": [1, 2], "day": ["2020-01-01", "2021-01-02"]}
    sound = {"id": ["0", "4999"], "all": ["a", "rare"], "flag": None, "age": dh.bins([30])}
    mechanism = dh.MultiplicativeWeights(dh.Domain(slips | sound), tolerance=0.1, start="train")
    with pytest.warns(HoldoutWarning) as caught:
        dh.create(tmp_path / "study", train=train, holdout=holdout, mechanism=mechanism).close()
    text, number, day = (each for each in caught if each.category is HoldoutWarning)
    assert "['f'] for 'sex'" in str(text.message) and "Did you mean 'F'?" in str(text.message)
    assert "[2] for 'code'" in str(number.message) and "Train has [0]" in str(number.message)
    assert "Did you mean '2020-01-02'?" in str(day.message)
    assert (text.filename, starts) == (__file__, [1])


def test_weights_on_a_million_cells(on_domain):
    table = pd.DataFrame(np.random.default_rng(0).geometric(0.3, (3000, 3)), columns=list("abc"))
    domain = dh.Domain({name: range(1, 100) for name in table})
    study = on_domain(table, dh.MultiplicativeWeights(domain, tolerance=0.1))
    assert (domain.size, study.status().budget) == (10**6, math.floor(math.log(10**6) / 0.02) + 1)
    for top in range(1, 5):
        answer = study.ask(dh.mean(dh.col("a").is_in(range(1, top + 1)) & (dh.col("c") != 2)))
        assert abs(answer.value - ((table.a <= top) & (table.c != 2)).mean()) <= 0.1


def test_starting_from_train_saves_corrections_and_categories_come_from_train_alone(make_study):
    domain, holdout, spent = dh.Domain({"sex": None, "age": dh.bins([30, 50])}), people(seed=1), {}
    holdout.loc[:9, "sex"] = "secret"
    for start in ("uniform", "train"):
        mechanism = dh.MultiplicativeWeights(domain, tolerance=0.03, start=start)
        study = make_study(people(), holdout, mechanism=mechanism)
        assert study.domain == dh.Domain({"sex": ["F", "M", "X"], "age": dh.bins([30, 50])})
        study.ask_many(study.domain.marginals(2))
        spent[start] = study.verify().spent
    assert spent["train"] == 0 < spent["uniform"]


@pytest.mark.parametrize(
    ("ask", "fix"),
    [
        (lambda study: study.ask(dh.mean(age > 40)), "one of its edges"),
        (lambda study: study.ask(dh.mean(age < 30, where=sex == "F")), "divide"),
        (lambda study: study.ask(dh.mean(age < 30), guess=0.2), "one fixed tolerance"),
        (lambda study: study.ask(dh.histogram("sex")), "train, and there is none"),
        (lambda study: study.ask_many([dh.mean(sex == "F"), dh.mean(sex == "X")]), "with its categories"),
        (lambda study: study.release(PEOPLE.thresholds(), epsilon=1), "not private"),
        (lambda study: study.raise_budget(10**6), "budget is fixed"),
    ],
)
def test_a_guesser_refuses_for_free(ask, fix, on_domain):
    study = on_domain(people(), dh.MultiplicativeWeights(PEOPLE, tolerance=0.05))
    with pytest.raises(UsageError, match=fix):
        ask(study)
    assert study.status().checks == 0


@pytest.mark.parametrize(
    ("mechanism", "fix"),
    [
        (dh.MedianOracle(PEOPLE, queries=100, tolerance=0.1), r"MultiplicativeWeights.*tolerance=0\.463"),
        (dh.MedianOracle(PEOPLE, queries=1000), r"MultiplicativeWeights.*a smaller domain\.$"),
        (dh.MultiplicativeWeights(PEOPLE, tolerance=0.1, start="train"), "from train, and there is none"),
        (dh.NetMechanism(dh.Domain({"sex": None}), epsilon=1), "from train, and there is none"),
        (dh.NetMechanism(dh.Domain({"sx": ["F"]}), epsilon=1), "Did you mean 'sex'"),
    ],
)
def test_a_refused_study_leaves_no_folder(mechanism, fix, on_domain, tmp_path):
    with pytest.raises(UsageError, match=fix):
        on_domain(people(), mechanism)
    assert [each.name for each in tmp_path.iterdir()] == ["study-0.parquet"]


@pytest.mark.parametrize("method", ["net", "mwem"])
def test_the_answers_are_those_of_the_parquet_table(method, on_domain, tmp_path, monkeypatch):
    monkeypatch.setattr(releases, "_ROWS_AT_ONCE", 100)
    conditions = {"young": "age < 30", "women": "sex = 'F' and age >= 50"}
    study = on_domain(table := people(), dh.NetMechanism(PEOPLE, epsilon=1))
    queries = {name: dh.sql(f"avg({each})") for name, each in conditions.items()}
    # The draw takes no seed, so the chance of a miss is set far below that of any other failure.
    release = study.release(queries, epsilon=1, method=method, beta=1e-12)
    release.to_parquet(path := tmp_path / "synthetic.parquet")
    assert pq.read_table(path).equals(release.to_arrow())
    pd.testing.assert_frame_equal(release.to_pandas(), pd.read_parquet(path))
    assert (release.error is None) == (method == "mwem") == release.statement.startswith("No accuracy")
    for name, condition in conditions.items():
        share = f"avg(coalesce({condition}, false)::int)"
        [(synthetic,)], [(true,)] = (
            rows.aggregate(share).fetchall()
            for rows in (duckdb.read_parquet(str(path)), duckdb.from_df(table))
        )
        answer = release.answers[name]
        assert (answer.value, answer.verdict) == (pytest.approx(synthetic), "private")
        assert answer.low <= true <= answer.high
        assert abs(answer.value - true) <= 0.03


def test_epsilon_adds_up_to_its_cap_and_a_repeat_is_free(on_domain, client):
    study, queries = on_domain(people(), dh.NetMechanism(PEOPLE, epsilon=0.3)), PEOPLE.thresholds()
    first = study.release(queries, epsilon=0.1)
    with dh.open(study.folder, client=client) as other:
        with pytest.raises(BudgetExhausted, match=r"0\.2 is left"):
            other.release(queries, epsilon=0.21)
        second = other.release(queries, epsilon=0.2, method="mwem")
        other.retire()
    again = study.release(queries, epsilon=0.1)
    assert (again, again.repeat, first.repeat) == (first, True, False)
    assert again.to_arrow().equals(first.to_arrow())
    assert (study.status().epsilon_spent, study.status().epsilon) == (0.3, 0.3)
    assert study.history() == [*first.answers.values(), *second.answers.values()]
    assert study.verify().answers == 4
    with pytest.raises(StudyError, match="retired"):
        study.release(queries, epsilon=0.01)


def test_analysts_who_race_cannot_pass_the_cap(on_domain, client):
    folder = on_domain(people(), dh.NetMechanism(PEOPLE, epsilon=1)).folder

    def release(alpha):
        with dh.open(folder, client=client) as study:
            return study.release(PEOPLE.thresholds(), epsilon=0.4, alpha=alpha)

    with ThreadPoolExecutor(4) as pool:
        errors = [each.exception() for each in [pool.submit(release, at / 100) for at in range(1, 5)]]
    assert sorted(type(each).__name__ for each in errors) == ["BudgetExhausted"] * 2 + ["NoneType"] * 2


def test_too_few_rows_get_a_plain_statement(on_domain):
    study = on_domain(people(200), dh.NetMechanism(PEOPLE, epsilon=1))
    release = study.release(PEOPLE.thresholds(), epsilon=1, alpha=0.01)
    assert release.error is None
    assert release.statement.startswith("No accuracy guarantee holds: an error of 0.02 needs 2,")
    assert {(each.low, each.high) for each in release.answers.values()} == {(0, 1)}


@pytest.mark.parametrize(
    ("ask", "fix"),
    [
        (lambda study: study.ask(dh.mean(age < 30)), "Pass the queries to `release`"),
        (lambda study: study.release(PEOPLE.marginals(2), epsilon=1, alpha=0.01), "members.*mwem"),
        (lambda study: study.release(PEOPLE.thresholds(), epsilon=1e-4), "too few"),
        (lambda study: study.release([], epsilon=1), "at least one query"),
        (lambda study: study.release([dh.mean(age < 31)], epsilon=1), "one of its edges"),
        (lambda study: study.release([dh.mean(age < 30).using(guess=0.5)], epsilon=1), "plain shares"),
        (lambda study: study.release(PEOPLE.thresholds(), epsilon=math.nan), "finite number"),
    ],
)
def test_a_private_study_refuses_for_free(ask, fix, on_domain):
    study = on_domain(people(), dh.NetMechanism(PEOPLE, epsilon=1))
    with pytest.raises(UsageError, match=fix):
        ask(study)
    assert (study.status().epsilon_spent, len(study.history())) == (0, 0)


def test_a_failed_draw_tells_nothing_and_spends_nothing(on_domain, monkeypatch):
    study = on_domain(people(), dh.NetMechanism(PEOPLE, epsilon=1))
    monkeypatch.setattr(net.NetErrors, "errors", lambda *_: int("a secret count"))
    with pytest.raises(EngineError) as failure:
        study.release(PEOPLE.thresholds(), epsilon=1)
    assert "secret" not in str(failure.value)
    assert study.status().epsilon_spent == 0


def test_verify_notices_an_edited_release(on_domain):
    study = on_domain(people(), dh.NetMechanism(PEOPLE, epsilon=1))
    study.release(PEOPLE.thresholds(), epsilon=1)
    with closing(sqlite3.connect(study.folder / ledger.FILE)) as database, database:
        for (name,) in database.execute("select name from sqlite_master where type = 'trigger'").fetchall():
            database.execute(f"drop trigger {name}")
        database.execute("update releases set epsilon = 0.5")
    with pytest.raises(StudyError, match="does not add up"):
        study.verify()


def test_the_commands(tmp_path, monkeypatch):
    def run(command, code=0):
        result = CliRunner().invoke(app, [*command.split(), "--json"])
        assert result.exit_code == code, result.output
        return json.loads(result.stdout)

    monkeypatch.chdir(tmp_path)
    people().to_parquet("people.parquet")
    Path("domain.json").write_text(json.dumps(PEOPLE.to_data()))
    run("init study --holdout people.parquet --mechanism net-mechanism --domain domain.json --epsilon 1")
    refused = run("release study avg(age<30) --epsilon 0.7 --output synthetic.csv", 2)
    assert "must end in .parquet" in refused["error"]["message"]
    assert not Path("synthetic.csv").exists()
    release = run("release study --marginals 2 --method mwem --epsilon 0.7 --output synthetic.parquet")
    assert (len(release["answers"]), pq.read_metadata("synthetic.parquet").num_rows) == (12, 5000)
    run("release study avg(age<30) --epsilon 0.7", 3)
    assert run("status study")["epsilon_spent"] == 0.7


@pytest.mark.skipif(not CENSUS.exists(), reason="needs the census table")
def test_a_net_of_ten_million_members_on_the_census(on_domain):
    table, domain = pd.read_parquet(CENSUS, columns=["age"]), dh.Domain({"age": dh.bins([30, 40, 50])})
    study = on_domain(table, dh.NetMechanism(domain, epsilon=1))
    release = study.release(domain.ranges(), epsilon=1, alpha=0.0098, beta=1e-12)
    assert math.comb(release.to_arrow().num_rows + 4, 4) > 10**7
    truths = [
        table.age.between(*ends, "left").mean() for ends in itertools.combinations([0, 30, 40, 50, 999], 2)
    ]
    assert np.abs([each.value for each in release.answers.values()] - np.array(truths)).max() <= release.error


def what_an_analyst_sees(study):
    seen = [study.status().columns, repr(study.status().domain)]
    for condition in (age > 29, age == "old", x == 1.5, x == "one", dh.col("note") == "none"):
        with pytest.raises(UsageError) as refusal:
            study.release([dh.mean(condition)], epsilon=1)
        seen.append(str(refusal.value))
    return [*seen, study.release(study.domain.marginals(1), epsilon=1, alpha=0.5).to_arrow().schema]


def test_one_protected_cell_changes_no_type(make_study):
    train = {"age": [20, 40, 60] * 50, "x": [1, 2, 2] * 50, "note": [0] * 150}
    fractions = {name: [0.5, *values[1:]] for name, values in train.items()}
    mechanism = dh.NetMechanism(dh.Domain({"age": dh.bins([30]), "x": None}), epsilon=1)
    first, second = (make_study(train, holdout, mechanism=mechanism) for holdout in (train, fractions))
    seen = what_an_analyst_sees(first)
    assert seen == what_an_analyst_sees(second)
    assert seen[0] == {"age": "float", "x": "integer"}
    assert list(map(str, seen[-1].types)) == ["double", "int64"]
    assert second.verify().answers == 6
