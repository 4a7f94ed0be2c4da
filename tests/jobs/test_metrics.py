"""Curves, rare events and withheld decisions, from a job file to its outputs."""


def test_a_job_asks_compares_gates_and_draws_the_metrics_of_a_score(project):
    job = """
        champion = "live"
        [models.live]
        probability = "id % 100 / 100"
        [models.new]
        probability = "p"
        [[metrics]]
        name = "average precision"
        sql = "average_precision(label, probability)"
        slices = ["region"]
        [[metrics]]
        name = "ROC"
        sql = "roc_curve(label, probability, false_positive_rates = [0.01, 0.1])"
        [[gates]]
        name = "caught"
        sql = "recall_at(label, probability, false_positive_rate = 0.05)"
        versus_champion = true
        at_least = 0.2
    """
    assert project.create().run(job).exit_code == 0
    roles = [each["role"] for each in project.results()["answers"]]
    assert (roles.count("curve"), roles.count("comparison")) == (2, 1)
    report = (project.out / "report.html").read_text("utf-8")
    assert "false positive rate</text>" in report and "beats the champion" in report


def test_a_gate_that_leaves_out_many_rows_fails_the_run_even_if_undecided_may_pass(project):
    job = """
        [[gates]]
        name = "accuracy"
        sql = "accuracy(label, CASE WHEN region = 'north' THEN good END)"
        at_least = 0.8
        undecided = "pass"
    """
    assert project.create().run(job).exit_code == 4
    summary = (project.out / "summary.md").read_text("utf-8")
    assert "leaves out too many rows" in summary and "where=" in summary and "precise" not in summary
