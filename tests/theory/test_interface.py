"""What a reader of the theory page meets first."""

import datetime as dt
import itertools
import re

import manual
import numpy as np
import pytest

import daskholdout as dh
from daskholdout import theory
from daskholdout.errors import UsageError

PAGE = manual.DOCS / "theory.md"
PEOPLE = dh.Domain({"sex": ["F", "M"], "age": dh.bins([30, 50])})
sex, age = dh.col("sex"), dh.col("age")


def test_the_page_s_examples_print_what_it_says(tmp_path, capsys):
    manual.run(PAGE.name, {}, tmp_path)
    said = re.findall(r"^print.*  # (.*)$", PAGE.read_text("utf-8"), re.M)
    assert capsys.readouterr().out.splitlines() == said


def test_a_query_matrix_holds_each_query_s_value_in_each_cell():
    queries = [
        dh.mean((sex == "F") & (age >= 50)),
        dh.sql("avg(sex != 'M')"),
        dh.mean(dh.when(age < 30).then(1).otherwise(4), range=(0, 4)),
    ]
    cells = itertools.product(["F", "M", "X"], [20, 40, 60, np.nan])
    expected = [[s == "F" and a >= 50, s != "M", 0.25 if a < 30 else 1] for s, a in cells]
    assert theory.query_matrix(PEOPLE, queries).T.tolist() == expected


@pytest.mark.parametrize(
    "categories", [["a", "b"], [1, 2], [0.5, 2], [False, True], [dt.date.min, dt.date.max]]
)
def test_the_one_way_marginal_of_any_type_is_the_identity(categories):
    domain = dh.Domain({"x": categories})
    assert theory.query_matrix(domain, domain.marginals(1)).tolist() == np.eye(3).tolist()


def test_a_domain_s_classes_have_their_known_dimensions():
    grid = dh.Domain({"a": dh.bins([1, 2]), "b": dh.bins([1, 2])})
    classes = (grid.thresholds("a"), grid.ranges("a"), grid.ranges("a", "b"))
    assert [theory.vc_dimension(theory.query_matrix(grid, each)).dimension for each in classes] == [1, 2, 4]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda: theory.query_matrix(PEOPLE, []), "some queries on it"),
        (lambda: theory.query_matrix(PEOPLE.marginals(1), PEOPLE), "takes a dh.Domain"),
        (lambda: theory.query_matrix(PEOPLE, [dh.mean(age < 40)]), "one of its edges"),
        (lambda: theory.query_matrix(PEOPLE, [dh.mean(age < 30, by="sex")]), "not one row of a matrix"),
        (lambda: theory.query_matrix(PEOPLE, [dh.mean(dh.col("sx") == "F")]), "Did you mean 'sex'"),
        (lambda: theory.query_matrix(wide := dh.Domain({"x": range(4000)}), wide.marginals(1)), "The limit"),
        (lambda: theory.truncate(1.5, 0.1), r"Rescale it\.$"),
        (lambda: dh.ReusableHoldout(guess_noise=-1), "at least 0 and below 1"),
        (lambda: dh.ReusableHoldout(guess_noise=1), "at least 0 and below 1"),
    ],
)
def test_a_refusal_gives_advice_that_can_be_followed(call, told):
    with pytest.raises(UsageError, match=told):
        call()
