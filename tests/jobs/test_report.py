"""The report, as a real browser shows it."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from cli.invoking import cli
from service.processes import installed

import daskholdout as dh
from daskholdout._report import render

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
SCRIPT = "<script>alert(1)</script>"
JOB = f"""
name = "<b>nightly"
champion = "=1+1"
plots = ["calibration", "confusion"]
models = {{"=1+1".prediction = "fair", "<img src=x>" = {{prediction = "memorised", probability = "p"}}}}
metrics = [{{name = "{SCRIPT}", sql = "accuracy(label, prediction)", slices = ["region"]}}]
gates = [{{name = "{"w" * 60}", sql = "accuracy(label, prediction)", at_least = LIMIT}}]
"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("text, p, td, th, small")]
    .filter(each => each.checkVisibility())
    .map(each => {
        const {a, b} = each.getScreenCTM?.() ?? {a: 1, b: 0};
        return parseFloat(getComputedStyle(each).fontSize) * Math.hypot(a, b);
    }))"""
CLIPPED_LABELS = """() => [...document.querySelectorAll("svg text")].filter(text => {
    const [inner, outer] = [text, text.closest("svg")].map(each => each.getBoundingClientRect());
    return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def shown():
    """Opens a file, and fails if the page logs anything, opens a dialog or asks for any other address."""
    from playwright.sync_api import sync_playwright

    chromium = installed("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        @contextmanager
        def show(path, width=1100):
            page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(SMALLEST_TEXT) >= 10
            assert page.evaluate(CLIPPED_LABELS) == []
            assert events == [path.as_uri()]
            page.close()

        yield show


def labels(page, section):
    return page.locator(f"#{section} svg text").all_text_contents()


def test_a_job_s_report(project, shown):
    names = {"north": "=1+1", "south": "$x_1$ 北", "west": "<script>"}
    train, holdout = (project.table(seed, memorised=1).replace({"region": names}) for seed in (1, 2))
    right = holdout.region.map({"=1+1": 0.95, "$x_1$ 北": 0.85, "<script>": 0.75})
    holdout["memorised"] = holdout.label == (np.random.default_rng(0).random(len(holdout)) < right)
    project.create(train, holdout)
    assert [project.run(JOB.replace("LIMIT", limit)).exit_code for limit in ("0.7", "0.95")] == [0, 4]

    # The ledger is all that it takes.
    shutil.rmtree(project.folder / "splits")
    cli("report", project.study, "--output", alone := project.folder / "alone.html")
    assert alone.read_bytes() == project.outputs()["report.html"]

    for width in (1100, 360):
        with shown(alone, width) as page:
            assert page.inner_text("h1") == "The gate failed"
            assert page.inner_text(".ruling") == f"<img src=x> beats the champion, =1+1, on {SCRIPT}."
            assert page.locator("script, img").count() == 0
            assert page.inner_text("header p").startswith("<b>nightly, run 2")
            assert [each.get_attribute("id") for each in page.locator("section").all()] == [
                *("gates", "comparisons", "metrics", "slices", "misled", "errors", "trend", "budget")
            ]
            plots = page.locator("svg").all()
            assert len(plots) == 5
            for plot in plots:
                assert plot.bounding_box()["width"] > 300 and plot.locator("path").count() > 3
            worst_first = [label for label in labels(page, "slices") if label in names.values()]
            assert worst_first == ["<script>", "$x_1$ 北", "=1+1"]
            assert "by region: <script>" in page.inner_text("#misled")
            assert page.locator(".key b").all_inner_texts() == ["Confirmed", "Corrected", "The interval"]
            assert page.inner_text("#budget .big").startswith(f"{project.status().remaining} of 100")


def test_the_confusion_plot_has_the_actual_class_down_the_side(project, shown):
    project.create().run('plots = ["confusion"]\nmodels.never.prediction = "label AND p > 2"')
    with shown(project.out / "report.html") as page:
        cells = [label for label in labels(page, "errors") if label.endswith("%")]
        positive = project.train.label.mean()
        assert cells == [f"{share:.1%}" for share in (1 - positive, 0, positive, 0)]


def test_a_study_that_was_asked_by_hand(project, shown):
    path, p = project.folder / "report.html", dh.col("p")
    cli("report", project.create().study, "--output", path)
    with shown(path) as page:
        assert page.inner_text("h1") == "Nothing asked yet"
    right = dh.accuracy("label", "good")
    with dh.open(project.study) as study:
        study.ask_many(
            [
                *(
                    dh.quantile(p, 0.5),
                    dh.quantile(p, 0.9999),
                    dh.histogram("region"),
                    dh.mean(p * 1e12, by="region"),
                ),
                *(dh.ladder(right, name="one · two"), dh.gap(dh.accuracy("label", "good", by="region"))),
                *(dh.compare(right, dh.accuracy("label", "fair")), dh.confusion_matrix("region", "region")),
                *(dh.sql("avg(p), avg(label)"), dh.mean(p, by=dh.col("id") % 1000)),
                dh.gate(dh.mean(p, by=dh.col("id") % 1000), at_least=0.1),
            ]
        )
    cli("report", project.study, "--output", path)
    with shown(path, 360) as page:
        assert page.inner_text("h1") == "The gate is undecided"
        assert "one · two" in page.inner_text("#metrics")
    assert "No job named 'x'" in cli("report", project.study, "--job", "x", "--output", path).stderr
    assert cli("report", project.study, "--output", project.study / "ledger.sqlite").exit_code == 2


@pytest.mark.parametrize(
    "mechanism",
    [
        dh.MedianOracle(dh.Domain({"region": ["west"]}), queries=10, tolerance=0.1),
        dh.MultiplicativeWeights(dh.Domain({"region": ["west"]}), tolerance=0.05),
        dh.LectureHoldout(10),
    ],
    ids=lambda mechanism: type(mechanism).__name__,
)
def test_a_job_on_another_mechanism(project, shown, mechanism):
    project.create(mechanism=mechanism)
    done = project.run("""gates = [{name = "west", sql = "avg(region = 'west')", at_most = 0.7}]""")
    assert (done.exit_code, project.results()["warnings"]) == (0, [])
    with shown(project.out / "report.html") as page:
        assert page.inner_text("h1") == "The gate passed"
        assert ("guesser" in page.inner_text("#misled")) == hasattr(mechanism, "domain")


def test_a_private_study(project, shown):
    domain = dh.Domain({"region": ["north", "west"]})
    project.create(mechanism=dh.NetMechanism(domain, epsilon=1))
    refused = project.run("""metrics = [{name = "west", sql = "avg(region = 'west')"}]""")
    assert refused.exit_code == 2 and "release" in refused.stderr
    with dh.open(project.study) as study:
        study.release(domain.marginals(1), epsilon=0.25, alpha=0.05)
    cli("report", project.study, "--output", path := project.folder / "report.html")
    with shown(path, 360) as page:
        assert page.inner_text("#budget .big") == "0.75 of ε = 1 left"
        assert page.locator("#metrics .tag").all_inner_texts() == ["private"] * 3
        assert "guess" not in page.inner_text("main")


def test_the_size_does_not_grow_with_rows_groups_or_answers(make_study, project):
    def size(rows, groups, answers):
        study = make_study(project.table(1, rows))
        study.ask(dh.mean("p", by=dh.col("id") % groups))
        study.ask_many([dh.mean(dh.col("p") > at / answers) for at in range(answers)])
        return len(render(study))

    assert size(300_000, 500, 1500) < 1.1 * size(20_000, 20, 40)
