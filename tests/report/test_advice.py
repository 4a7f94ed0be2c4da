"""The report says what a run means and what to do, to someone who has read nothing else."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from browser import printed_by_firefox
from cli.invoking import cli
from projects import Project
from service.processes import installed

import daskholdout as dh

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

DUEL = """
champion = "live"
models = {{live.prediction = "{}", new.prediction = "{}"}}
metrics = [{{name = "accuracy", sql = "accuracy(label, prediction)", slices = ["region"]}}]
"""
FLOOR = 'gates = [{name = "floor", sql = "accuracy(label, prediction)", at_least = 0.5}]'
MARGIN = """
[[gates]]
name = "margin"
sql = "accuracy(label, prediction)"
versus_champion = true
at_least = {}
"""


def close_pair(rows, seed):
    """`b` is right on 0.5% more of the rows than `a`, exactly, and they differ on a tenth."""
    place = np.random.default_rng(seed).permutation(rows) / rows
    label = np.arange(rows) % 2 == 0
    right = {"a": (place >= 0.0525) & (place < 0.9), "b": (place < 0.0525) | (place >= 0.1) & (place < 0.9)}
    said = {name: label == is_right for name, is_right in right.items()}
    return pd.DataFrame({"id": seed * 10**7 + np.arange(rows), "label": label, "region": "all"} | said)


def header(shown, project, width=1100):
    with shown(project.out / "report.html", width) as page:
        return page.get_attribute("header", "class"), " ".join(page.inner_text("header").split())


def test_an_undecided_comparison_is_explained_and_each_choice_works(project, shown):
    job = DUEL.format("a", "b")
    project.create(close_pair(4000, 1), close_pair(4000, 2)).run(job + FLOOR)
    with shown(project.out / "report.html", 360) as page:
        assert page.get_attribute("header", "class") == "undecided"
        assert page.inner_text("h1") == "The gate passed, but the comparison is undecided"
        assert re.search("holdout is the test data.*A gate is.*champion is", page.inner_text(".terms"))
        meaning = page.inner_text(".doubt p")
        keep, grow, ease = page.locator(".doubt li").all_inner_texts()[:3]
    assert "too small to tell" in meaning and "does not mean that they are equal" in meaning
    assert keep == "Keep the champion, live." and project.results()["can_ship"] == []
    # A plain paired test needs 1.96 standard errors.
    told = float(re.search(r"a difference of about ([\d.]+), and this one looks like 0.005\.", meaning)[1])
    assert 1 < told / (1.96 * np.sqrt(0.1 / 4000)) < 2

    margin = re.search(r"versus_champion = true and at_least = (\S+) should pass", ease)[1]
    assert project.run(job + MARGIN.format(margin)).exit_code == 0
    tone, text = header(shown, project)
    assert tone == "neutral" and "new can ship: any loss is within the margin" in text

    more = int(re.match(r"Add about ([\d,]+) rows to the holdout's 4,000", grow)[1].replace(",", ""))
    for rows, decision in [(4000 + more, "better"), ((4000 + more) // 8, "undecided")]:
        larger = Project(project.folder / str(rows))
        larger.create(close_pair(rows, 1), close_pair(rows, 2)).run(job)
        assert [each["decision"] for each in larger.results()["answers"] if each["versus"]] == [decision]


def test_shipping_is_not_called_sound_where_a_slice_is_lost(project):
    splits = [close_pair(4000, seed) for seed in (1, 2)]
    for rows in splits:
        rows["region"] = np.where((rows.a == rows.label) & (rows.b != rows.label), "lost", "rest")
    job = DUEL.format("a", "b") + MARGIN.format(-0.05)
    printed = " ".join(project.create(*splits).run(job.replace("slices", "weakest_slices")).stdout.split())
    assert "either is sound" not in printed and project.results()["can_ship"] == []
    assert "Keep the champion, live, until you have looked into where new is worse." in printed


def test_precise_is_advised_only_for_a_close_call_that_was_not_tested(project):
    project.create(close_pair(14_000, 1), close_pair(14_000, 2))
    with dh.open(project.study) as study:
        study.ask_many([dh.rate(dh.col("id") % prime == 0).using(guess=0.9) for prime in (7, 11)])
        wear = study.status().widening
    rows = int(14_000 * wear**2 / 2) // 400 * 400
    worn = Project(project.folder / "worn").create(close_pair(rows, 1), close_pair(rows, 2))
    with dh.open(worn.study) as study:
        study.ask_many([dh.rate(dh.col("id") % prime == 0).using(guess=0.9) for prime in (7, 11)])
    job = DUEL.format("a", "b")
    assert "Set precise = true" in worn.run(job).stdout
    assert "precise = true" not in worn.run(job.replace("slices", "precise = true, slices")).stdout

    fresh = Project(project.folder / "fresh").create()
    done = fresh.run('gates = [{name = "a", sql = "avg(good = label)", at_least = 0.9}]')
    assert "is undecided" in done.stdout and "precise =" not in done.stdout


@pytest.mark.parametrize(
    ("live", "new", "gates", "tone", "words"),
    [
        ("good", "fair", "", "failed", "The challenger is worse new should not ship."),
        (
            "good",
            "fair",
            FLOOR,
            "failed",
            "The gate passed, but the challenger is worse new should not ship.",
        ),
        ("fair", "label", "", "passed", "The challenger is better new can ship. It beats the champion"),
        ("fair", "label", FLOOR, "passed", "The gate passed new can ship."),
        ("fair", "fair", "", "undecided", "The comparison is undecided Nothing shows yet that new should"),
    ],
    ids=["worse", "worse above a floor", "better", "better above a floor", "the same"],
)
def test_the_header_says_whether_one_challenger_can_ship(project, shown, live, new, gates, tone, words):
    assert project.create().run(DUEL.format(live, new) + gates).exit_code == 0
    shown_tone, text = header(shown, project)
    assert shown_tone == tone and words in text
    assert project.results()["can_ship"] == ["new"] * (tone == "passed")
    assert ("✅" in (project.out / "summary.md").read_text("utf-8").splitlines()[0]) == (tone == "passed")


@pytest.mark.parametrize("challengers", [1, 6])
def test_with_long_names_the_header_leaves_room_on_a_phone(project, shown, challengers):
    def long(start):
        return f"{start}-gradient-boosted-trees-with-all-features".ljust(60, "x")

    job = f'name = "{long("job")}"\nchampion = "{long("old")}"\nmodels.{long("old")}.prediction = "good"\n'
    job += "".join(f'models.{long(at)}.prediction = "fair OR p > 0.9{at}"\n' for at in range(challengers))
    job += f'metrics = [{{name = "{long("m")}", sql = "accuracy(label, prediction)"}}]\n'
    project.create().run(job + FLOOR.replace("floor", long("gate")).replace("0.5", "0.99"))
    with shown(project.out / "report.html", 360) as page:
        assert page.locator("header").bounding_box()["height"] < 360
        assert long(0) in page.inner_text("#gates")


@pytest.mark.parametrize("has_champion", [True, False])
def test_a_slice_that_falls_without_tripping_a_gate_is_flagged_everywhere(project, shown, has_champion):
    job = DUEL + FLOOR
    if not has_champion:
        job = job.replace('champion = "live"', "").replace('live.prediction = "{}", ', "{:.0}")
    job = job.replace(FLOOR, FLOOR.replace("{", "{{").replace("}", "}}"))
    train, holdout = (project.table(seed) for seed in (1, 2))
    for rows in (train, holdout):
        rows.loc[rows.id % 25 == 0, "region"] = "isles"
    project.create(train, holdout)
    project.run(job.format("fair", "good"))
    assert project.results()["falls"] == []
    done = project.run(job.format("fair", "good <> (region = 'isles')"))
    assert done.exit_code == 0 and project.results()["can_ship"] == []
    assert project.results()["falls"][0]["group"] == "isles"
    tone, text = header(shown, project)
    assert tone == "warning" and "The gate passed, but a slice fell" in text
    for told in (text, done.stdout, (project.out / "summary.md").read_text("utf-8").replace("`", "")):
        assert re.search(r"accuracy is clearly worse for region isles: 0\.[01]\d+, against 0\.[89]", told)

    # With a champion it is flagged for as long as it lasts.
    project.run(job.format("fair", "(good <> (region = 'isles')) OR p > 2"))
    assert bool(project.results()["falls"]) == has_champion
    project.run(job.format("fair", "good OR p > 2"))
    with shown(project.out / "report.html") as page:
        assert page.get_attribute("header", "class") == "passed"
        flagged = page.locator("#runs .run.warning > summary").all_inner_texts()
        assert [line.split()[1] for line in flagged] == ["3"] * has_champion + ["2"]
        assert all("a slice fell" in line for line in flagged)


def marks_on_the_trend(project):
    """The heights of the points that a line joins."""
    [svg] = re.findall(r'id="trend".*?</svg>', (project.out / "report.html").read_text("utf-8"), re.DOTALL)
    lines = re.findall(r'<path d="([^"]*)"[^>]*stroke: #2563b0; stroke-width: 1.3', svg)
    return re.findall(r"[ML] [\d.]+ ([\d.]+)", "".join(lines))


def test_the_trend_does_not_join_two_metrics_of_one_name(project):
    project.create()
    for sql, model in [("=", "good"), ("=", "good OR p > 0.9"), ("<>", "good"), ("<>", "good OR p > 0.9")]:
        metric = f'{{name = "m", sql = "avg(prediction {sql} label)", slices = ["region"]}}'
        project.run(f'models.new.prediction = "{model}"\nmetrics = [{metric}]')
        assert project.results()["falls"] == []
    assert len(marks_on_the_trend(project)) == 2
    assert (
        "Left out: 2 runs in which this name meant another metric"
        in project.outputs()["report.html"].decode()
    )


def test_a_withheld_gate_is_called_so_in_plain_text(project, shown):
    sql = "accuracy(label, CASE WHEN id % 2 = 0 THEN good END)"
    project.create().run(f'gates = [{{name = "a", sql = "{sql}", at_least = 0.8}}]')
    with shown(project.out / "report.html") as page:
        assert page.inner_text("h1") == "The gate is withheld"
        assert "Nothing is decided for a, which leaves out too many rows" in page.inner_text("#advice")
        assert "<b>" not in page.inner_text("main") and "undecided" not in page.inner_text("header")


def test_a_failed_gate_s_interval_stays_clear_of_its_limit(project, shown):
    project.create().run('gates = [{name = "a", sql = "avg(good = label)", at_least = 0.907}]')
    [answer] = project.results()["answers"]
    assert answer["decision"] == "failed" and answer["high"] == pytest.approx(0.907)
    with shown(project.out / "report.html") as page:
        assert "below 0.907]" in page.inner_text("#gates .number")
        end = float(re.search(r"--b:(\d+)", page.get_attribute("#gates .bar", "style"))[1])
        assert end <= 45 and page.get_attribute("#gates .bar u", "style") == "left:50%"


def test_a_run_warns_before_wear_leaves_a_gate_undecided(project):
    project.create(budget=1000)
    job = """
    models.new.prediction = "good OR id = {}"
    gates = [{{name = "floor", sql = "avg(prediction = label)", at_least = 0.88}}]
    """
    history = []
    for night in range(1, 25):
        with dh.open(project.study) as study:
            study.ask_many([dh.rate(dh.col("id") % 97 > 3 * night + at).using(precise=True) for at in (0, 1)])
        passed = dh.run(project.write(job.format(night))).passed
        history.append((passed, " ".join(project.results()["warnings"])))
        if not passed:
            break
    *_, (_, before), (passed, after) = history
    assert history[0] == (True, "") and not passed and project.status().remaining > 900
    assert re.match(r"Wear is .* wear will leave floor \(new\) undecided in about \d+ runs?\.", before)
    assert "Wear has left floor (new) undecided" in after
    report = (project.out / "report.html").read_text("utf-8")
    assert "Amber marks a run" in report and "Red marks" not in report and "precise=True tests" not in report


def test_both_browsers_print_the_folded_rows_of_every_table(project, shown):
    project.create()
    rates = {f"rate{at:02}x": dh.rate(dh.col("id") % 50 > at).using(precise=at < 12) for at in range(35)}
    places = dh.mean("p", by=dh.col("id") % 15 + 7700)
    with dh.open(project.study) as study:
        study.ask_many(rates | {"places": places})
    cli("report", project.study, "--output", path := project.folder / "page.html")
    with shown(path) as page:
        assert page.locator("details:not([open])").count() == 4
        papers = [page.pdf(), printed_by_firefox(path, project.folder / "profile")]
    for paper in papers:
        text = subprocess.check_output([installed("pdftotext"), "-", "-"], input=paper).decode()
        # A precise answer is also among the corrections, and among what was spent on.
        assert [text.count(name) for name in rates] == [3] * 12 + [1] * 23
        assert all(str(7700 + at) in text for at in range(15))
