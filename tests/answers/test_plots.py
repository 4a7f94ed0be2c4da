import io
from math import inf

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from service.team import rows

import daskholdout as dh
from daskholdout._answers.types import AnswerList, AnswerMap
from daskholdout.errors import UsageError


def answer(value, low, high, **more):
    return dh.Answer("q", value, low, high, "too_small" if value is None else "confirmed", (0, 1), **more)


def grouped(groups, kind="mean", name=None):
    return dh.Answer("q", None, 0, 1, "confirmed", (0, 1), groups=groups, kind=kind, name=name)


def curve(power, *group):
    return {(*group, at) if group else at: answer(at**power, at**power - 0.05, inf) for at in (0.9, 0.1, 0.5)}


def drawn(answers):
    """Rendered, since bad text or a bad number fails only then."""
    ax = Figure(dpi=30).subplots()
    assert answers.plot(ax=ax) is ax
    ax.figure.savefig(io.BytesIO())
    return ax


def texts(artists):
    return [each.get_text() for each in artists]


def test_a_studys_answers_are_drawn_where_they_lie(make_study):
    study = make_study(rows(1), rows(2))
    by_group = study.ask(dh.mean("y", by="g"))
    ax = by_group.plot()
    pyplot.close(ax.figure)
    assert texts(ax.get_yticklabels()) == ["a", "b"]
    bars, dots = ax.collections
    assert [bar[:, 0].tolist() for bar in bars.get_segments()] == [
        [a.low, a.high] for _, a in by_group.items()
    ]
    assert dots.get_offsets().tolist() == [[by_group["a"].value, 0], [by_group["b"].value, 1]]

    calibration = study.ask(dh.calibration_curve("y", "x", n_bins=4, by="g"))
    ax = drawn(calibration)
    assert texts(ax.get_legend().get_texts()) == ["a", "b"]
    assert ax.lines[1].get_xdata().tolist() == [0.125, 0.375, 0.625, 0.875]
    assert ax.lines[1].get_ydata().tolist() == [a.value for key, a in calibration.items() if key[0] == "b"]


def test_tiny_groups_and_infinite_ends_do_not_flatten_the_rest():
    groups = {"a": answer(0.5, 0.49, 0.51), "b": answer(0.52, 0.5, 0.54), "open": answer(0.5, 0.48, inf)}
    groups |= {number: answer(0.9, 0, 1) for number in range(5)} | {None: answer(None, 0, 1)}
    ax = drawn(grouped(groups))
    left, right = ax.get_xlim()
    assert 0.45 < left < 0.48 and 0.54 < right < 0.57
    assert texts(ax.texts) == ["0.5000 [0.4800, inf]", *["0.90 [0.00, 1.00]"] * 5, "too small"]
    assert texts(drawn(grouped({"a": answer(None, -inf, inf)})).texts) == ["too small"]


def test_a_gates_limit_is_in_view_and_a_large_batch_thins_its_labels():
    ax = drawn(AnswerList([answer(0.9, 0.89, 0.91, kind="gate", limit=0.8, decision="passed")]))
    assert ax.get_xlim()[0] < 0.8 and texts(ax.texts) == ["passed"]
    ax = drawn(AnswerList(answer(0.5, 0.4, 0.6) for _ in range(1000)))
    assert 10 < len(ax.get_yticks()) < 30 and len(ax.collections[0].get_segments()) == 1000


@pytest.mark.parametrize("kind", ["roc_curve", "precision_recall_curve"])
def test_a_batch_of_curves_has_a_line_and_a_band_for_each(kind):
    first = grouped(curve(0.5), kind, "first")
    second = grouped(curve(1, "u") | curve(2, "v") | {("v", 0.7): answer(None, 0, 1)}, kind, "second")
    ax = drawn(AnswerMap([(1, first), (2, second)]))
    assert texts(ax.get_legend().get_texts()) == ["first", "second: u", "second: v"]
    np.testing.assert_allclose(
        ax.lines[2].get_xydata(), [[0.1, 0.01], [0.5, 0.25], [0.7, np.nan], [0.9, 0.81]]
    )
    band = ax.collections[1].get_paths()[0].vertices
    assert sorted(set(band[band[:, 0] == 0.5, 1])) == [0.45, 1]
    assert "recall" in (ax.get_xlabel(), ax.get_ylabel())


def test_users_text_stays_text():
    odd = r"_$\nope{$"
    ax = drawn(grouped({odd: answer(0.5, 0.4, 0.6)}, name=odd))
    assert (ax.get_title(), texts(ax.get_yticklabels())) == (odd, [odd])
    assert texts(drawn(grouped(curve(1, odd), "roc_curve")).get_legend().get_texts()) == [odd]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(UsageError, match="only with curves of its kind"):
        AnswerList([grouped(curve(1), "roc_curve"), answer(0.5, 0.4, 0.6)]).plot()
    with pytest.raises(UsageError, match="no answers"):
        AnswerList([]).plot()
    with pytest.raises(UsageError, match="one matplotlib Axes"):
        answer(0.5, 0.4, 0.6).plot(ax=Figure())
