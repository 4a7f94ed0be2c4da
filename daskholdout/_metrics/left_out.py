"""The rows that a metric leaves out as null. An answer names them.

If they are many, a decision is withheld. So is an estimate, if it is predictions that they lack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import and_, or_
from typing import NamedTuple

from daskholdout._arguments import shorten
from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics.profile import each
from daskholdout._metrics.rows import Rows
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node, branches, call
from daskholdout._query.printing import show
from daskholdout._query.query import DEFAULT, Spec
from daskholdout.errors import QueryError

# The largest shares of null rows that a decision allows. The limit for predictions is stricter than for
# labels, since a model could improve its score by giving no prediction on hard rows.
_MOST_UNLABELLED, _MOST_UNPREDICTED, _MOST_OF_A_CLASS = 0.05, 0.01, 0.05
_NONE = 1e-11  # a limit that is far below one row, and above the rounding of none
_MOST_CLASSES, _FEWEST_SCREENED = 20, 30
_ARITHMETIC = {"add", "mul", "neg", "abs", "div", "floordiv", "mod", "pow", "log", "exp", "sqrt"}
_EXCLUDE, _CLIP = "exclude them with where=, or fill them in", "clip what it takes, or use a named metric"
_LIFT = "exclude them with where=, or clip it at 0"
_NOT_FINITE = "its arithmetic gives infinity or NaN, which counts as null,"
_NEW_GROUPS = (
    "the holdout has groups that the analyst's own rows lack, so nothing is decided: "
    "name the groups to gate with where="
)


class Screen(NamedTuple):
    """The share of some rows that are left out, and the most that a decision allows."""

    share: Statistic
    limit: float


class Caution(NamedTuple):
    """What the guessing split says of the rows that are left out."""

    note: str | None
    reason: str | None  # why they forbid a decision


class _Nulls(NamedTuple):
    share: Mean
    limit: float
    cause: str
    among: str = ""
    fix: str = _EXCLUDE
    of_predictions: bool = False


def _operands(metric: Spec) -> tuple[Node, list[Node], list[Node]]:
    """The label or the value, the weight if there is one, and the predictions."""
    nodes: list[Node] = []
    weight: list[Node] = []
    for name, value in metric.arguments.items():
        if type(value) is Node and name != "where":
            (weight if name == "sample_weight" else nodes).append(value)
        elif type(value) is tuple and name != "by" and value and type(value[0]) is Node:
            nodes += value
    return nodes[0], weight, nodes[1:]


def _means_of(ratio: Spec) -> tuple[Spec, Spec]:
    return ratio.arguments["numerator"], ratio.arguments["denominator"]


def _outputs(metric: Spec) -> list[Node]:
    """What a model gives. In a ratio of two means of the same rows, that is the numerator's value."""
    if metric.kind != "ratio":
        return _operands(metric)[2]
    is_sliced = any("where" in mean.arguments for mean in _means_of(metric))
    return [] if is_sliced else [_operands(metric.arguments["numerator"])[0]]


def both_predicted(a: Spec, b: Spec) -> Node | None:
    """The condition that two metrics of the same rows both have their predictions."""
    outputs = [node for side in (a, b) for node in _outputs(side) if not node.never_null]
    # One AUC's difference leaves those rows out by itself, and can then share its scans with its sides.
    is_one_auc = a.kind == "roc_auc" and not ("labels" in a.arguments or "labels" in b.arguments)
    if not outputs or is_one_auc or a.arguments.get("where") != b.arguments.get("where"):
        return None
    return as_node(reduce(and_, [Expr(node).is_not_null() for node in dict.fromkeys(outputs)]))


def _nulls(metric: Spec, rows: Rows, only_predictions: bool = False) -> Iterator[_Nulls]:
    first, weight, outputs = _operands(metric)
    if not only_predictions and (nulls := _any_null([first, *weight])):
        yield _Nulls(Mean(as_node(nulls[0]), rows.where, UNIT), _MOST_UNLABELLED, nulls[1])
    is_value = "label" not in metric.arguments and not only_predictions
    if is_value and (is_lost := _lost_to_arithmetic(first, rows)) is not None:
        # Those are a loss's worst rows, so even one may be the difference between two models.
        yield _Nulls(Mean(as_node(is_lost), rows.where, UNIT), _NONE, _NOT_FINITE, fix=_CLIP)
    if nulls := _any_null(outputs):
        (is_null, cause), label = nulls, Expr(first)
        share = Mean(as_node(is_null & label.is_not_null()), rows.where, UNIT)
        yield _Nulls(share, _MOST_UNPREDICTED, cause, of_predictions=True)
        for one in [] if only_predictions else _rare_classes(first, rows):
            share = Mean(as_node(is_null), rows.within(label == one).where, UNIT)
            among = f" of the class {shorten(repr(one), 40)}"
            yield _Nulls(share, _MOST_OF_A_CLASS, cause, among, of_predictions=True)


def _any_null(nodes: Sequence[Node]) -> tuple[Expr, str] | None:
    if not (nodes := [node for node in nodes if not node.never_null]):
        return None
    named = shorten(" or ".join(map(show, nodes[:2])), 80).replace("; ", ", ")
    return reduce(or_, [Expr(node).is_null() for node in nodes]), f"{named} is null"


def _rare_classes(label: Node, rows: Rows) -> list[object]:
    """The classes so rare that the limit on all rows would let a model leave out too much of them."""
    if rows.profile.is_on_domain or len(classes := sorted(rows.profile.all_values(label))) > _MOST_CLASSES:
        return []
    shares = rows.profile.guesses([Mean(as_node(Expr(label) == one), rows.where, UNIT) for one in classes])
    least = _MOST_UNPREDICTED / _MOST_OF_A_CLASS
    return [one for one, share in zip(classes, shares, strict=True) if 0 < share < least]


def _lost_to_arithmetic(value: Node, rows: Rows) -> Expr | None:
    """The condition that `value` is null although its inputs are not, as after 0 / 0.

    Returns None if `value` is not a float computed by arithmetic, or if none of its inputs can be null.
    """
    inputs_of: dict[Node, set[Node] | None] = {}

    def inputs(node: Node) -> set[Node] | None:
        if node not in inputs_of:
            # Of a `when`, the values alone: a condition that is null only picks another branch.
            parts = branches(node)
            # A bound that is null is no bound.
            parts = parts[:1] if node.op == "clip" else parts
            inner = [inputs(part) for part in parts]
            is_computed = node.op in _ARITHMETIC or any(its is not None for its in inner)
            pairs = zip(parts, inner, strict=True)
            inputs_of[node] = (
                set().union(*[{part} if its is None else its for part, its in pairs]) if is_computed else None
            )
        return inputs_of[node]

    if rows.profile.types.of(value) != FLOAT or (given := inputs(value)) is None:
        return None
    known = [
        as_node(Expr(node).is_not_null())
        for node in sorted(given, key=lambda node: node.text)
        if not node.never_null
    ]
    return Expr(call("and", as_node(Expr(value).is_null()), *known)) if known else None


def all_of(cautions: Sequence[Caution | None]) -> Caution | None:
    given = [caution for caution in cautions if caution]
    return Caution(*[joined(*texts) for texts in zip(*given, strict=True)]) if given else None


def caution(metric: Spec, rows: Rows) -> Caution | None:
    if metric.kind == "ratio":
        return all_of(each(lambda mean: caution(mean, rows.scoped(mean)), _means_of(metric)))
    first, weight, outputs = _operands(metric)
    if not rows.profile.have_nulls([first, *weight, *outputs]):
        return None
    # An estimate's groups share one note, so that they can share one statistic.
    rows = rows if rows.is_decided_on else replace(rows, where=rows.own_where)
    nulls, notes, reasons = list(_nulls(metric, rows)), [], []
    for null, share in zip(nulls, rows.profile.guesses([null.share for null in nulls]), strict=True):
        said = f"{null.cause} on {float(f'{100 * share:.2g}'):g}% of the analyst's own rows{null.among}"
        if share > null.limit and rows.is_decided_on:
            reasons.append(f"{said}, so nothing is decided: {null.fix}")
        elif share > null.limit and null.of_predictions:
            raise QueryError(
                f"{said}. A figure without those rows could flatter the model. Fill its predictions in, or "
                "name the rows to count with where=, such as where=prediction.is_not_null()."
            )
        elif share > 0 and not null.among:
            notes.append(f"{said}, which are left out")
    return Caution(None, reasons[-1]) if reasons else Caution(joined(*notes), None) if notes else None


def screens(metric: Spec, rows: Rows) -> list[Screen]:
    if metric.kind == "ratio":
        return list(chain(*each(lambda mean: screens(mean, rows.scoped(mean)), _means_of(metric))))
    first, _, outputs = _operands(metric)
    key = "screens", "label" in metric.arguments, first, *outputs, rows.where, rows.weight, rows.is_decided_on
    return rows.profile.once(key, lambda: _screens(metric, rows))


def _screens(metric: Spec, rows: Rows) -> list[Screen]:
    nulls = list(_nulls(metric, rows, only_predictions=not rows.is_decided_on))
    if rows.weight:
        is_negative = Mean(as_node(Expr(rows.weight) < 0), rows.where, UNIT)
        nulls.append(_Nulls(is_negative, _NONE, "sample_weight is negative", fix=_LIFT))
    # In a class of a few rows one stray null would be a costly surprise.
    of_classes = [null.share for null in nulls if null.among]
    sizes = dict(zip(of_classes, rows.profile.units_in(of_classes), strict=True))
    needed = []
    for null in nulls:
        if not null.among or sizes[null.share] >= _FEWEST_SCREENED:
            many = "some" if null.limit == _NONE else f"over {null.limit:.0%}"
            outcome = "nothing is decided" if rows.is_decided_on else "no value is given"
            note = f"{null.cause} on {many} of the holdout's rows{null.among}, so {outcome}: {null.fix}"
            needed.append(Screen(Statistic(null.share, UNIT, DEFAULT, note=note), null.limit))
    return needed


def screen_for_groups(is_new: Expr, rows: Rows) -> Screen:
    return Screen(Statistic(Mean(as_node(is_new), rows.where, UNIT), UNIT, DEFAULT, note=_NEW_GROUPS), _NONE)
