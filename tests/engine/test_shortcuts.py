"""The plans that large batches get must give the very sums that each mean gets alone."""

import datetime as dt
import math
import operator
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_queries import FLOATS, INTS, MOMENTS, WORDS, expressions, tables
from sklearn.metrics import roc_auc_score

import daskholdout as dh
from daskholdout._core.scale import UNIT, Range, U
from daskholdout._data.columns import canonical, dtype_of
from daskholdout._engine import assembler, binned_means, fusion, program
from daskholdout._engine.columns import Column, to_column
from daskholdout._engine.kernel import interpreter
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.profiling import Extents
from daskholdout._engine.rankings import Tally
from daskholdout._engine.summation import Summation
from daskholdout._query.measures import Binned, Grouping, Mean, Ranking
from daskholdout._query.requests import Extent
from daskholdout._query.typecheck import Types

x = dh.col("x")
RELATIONS = st.sampled_from([operator.eq, operator.lt, operator.le, operator.gt, operator.ge, operator.ne])
CONSTANTS = {
    **dict.fromkeys(["i", "j", "x", "y", "price"], INTS | FLOATS | st.none()),
    **dict.fromkeys(["s", "c"], WORDS),
    **dict.fromkeys(["d", "t"], MOMENTS | MOMENTS.map(dt.datetime.date)),
    "p": st.booleans(),
}


def columns_of(table, reduction):
    return {
        source: to_column(source, [canonical(chunk, source.dtype) for chunk in table[source.name].chunks])
        for source in reduction.program.columns
    }


def summed(table, means):
    """The sums, and the kinds of instruction that made them. A second scan, from kept codes, must agree."""
    reduction = Summation(means, Types({field.name: dtype_of(field.type) for field in table.schema}), False)
    columns = columns_of(table, reduction)
    scans = [reduction.run(program.BoundProgram(reduction.program, columns, len(table))) for _ in range(2)]
    first, second = (list(reduction.finish(slots).values()) for slots in scans)
    np.testing.assert_equal(first, second)
    assert all(columns[source].codes() for source in reduction.program.codings)
    return first, set(reduction.program.instructions[:, 0])


@settings(max_examples=100)
@given(
    tables(), expressions("boolean", 1), expressions("float", 1), st.sampled_from(list(CONSTANTS)), st.data()
)
def test_a_batch_gives_what_its_means_give_alone(table, condition, number, key, data):
    (condition, _), (number, _), means = condition, number, []
    for relation, constant in data.draw(
        st.lists(st.tuples(RELATIONS, CONSTANTS[key]), min_size=3, max_size=8)
    ):
        cut = relation(dh.col(key), dh.lit(constant))
        means += [
            Mean(cut._node, None, UNIT),
            Mean(cut._node, condition._node, UNIT),
            Mean(condition._node, cut._node, UNIT),
            Mean(number._node, (condition & cut)._node, Range(-2.0, 3.0)),
            Mean((cut & condition & (x > 0) & (x < 9))._node, None, UNIT),
            Mean((cut & condition)._node, None, UNIT),
        ]
    # A slice that holds everywhere keeps a conjunction from being counted in one step.
    alone = [summed(table, [mean._replace(where=mean.where or dh.lit(True)._node)])[0][0] for mean in means]
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (binned_means, "_FEWEST_COUNTS"),
            (binned_means, "_FEWEST_SUMS"),
            (assembler, "_FEWEST_CODED"),
        ):
            patch.setattr(module, name, 2)
        patch.setattr(assembler, "_FEWEST_RANKED", 5)
        assert summed(table, means)[0] == alone


@pytest.mark.parametrize("spread", ["even", "crowded", "extreme"])
@pytest.mark.parametrize("storage", [np.float32, np.float64])
def test_many_thresholds_count_as_numpy_does(spread, storage):
    rng = np.random.default_rng(0)
    values = rng.normal(size=10_000) ** (1 if spread == "even" else 15)
    values[:5] = [math.nan, math.inf, -math.inf, 0, -0.0]
    values = values.astype(storage)
    cuts = values[3:300].tolist() + ([-1.7e308, 1.7e308, 5e-324, math.inf] if spread == "extreme" else [])
    table, wide = pa.table({"x": values}), values.astype(np.float64)

    swept, used = summed(table, [Mean((x <= cut)._node, None, UNIT) for cut in cuts])
    assert oc.COUNT_BY in used
    assert [(size, total // U) for size, total, *_ in swept] == [(9999, (wide <= cut).sum()) for cut in cuts]

    for some, shortcut in ((slice(None), oc.RANK), (slice(-40, None), oc.CODES), (slice(3), oc.SKIP)):
        compared, used = summed(table, [Mean((~(x > cut))._node, None, UNIT) for cut in cuts[some]])
        assert shortcut in used
        assert compared == swept[some]


@pytest.mark.parametrize("first", [-1000, -140, -127, 110, 1000])
def test_constants_beyond_a_narrow_columns_type_bin_its_rows_rightly(first):
    keys = np.arange(-127, 128)
    table = pa.table({"g": pa.array([*keys.tolist(), None])})
    cuts = range(first, first + 30)
    sums, used = summed(table, [Mean((dh.col("g") < cut)._node, None, UNIT) for cut in cuts])
    assert oc.BIN in used
    assert [one[:2] for one in sums] == [(len(keys), (keys < cut).sum() * U) for cut in cuts]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_thread_that_helps_sums_the_rows_that_the_first_leaves(monkeypatch, is_late):
    """The helper's own shard has a column of another width, and nulls."""
    rng, rows, helped, running = np.random.default_rng(0), 300 * oc.BLOCK + 5, [], {}
    long = pa.table({"g": rng.integers(0, 30, rows), "x": rng.random(rows)})
    short = pa.table({"g": [1, 1000, None, 2], "x": [0.25, 0.5, 0.75, None]})
    means = [Mean(value._node, (dh.col("g") == g)._node, UNIT) for value in (x, x > 0.5) for g in range(30)]
    reduction = Summation(means, Types({field.name: dtype_of(field.type) for field in long.schema}), False)
    first, second = (
        program.BoundProgram(reduction.program, columns_of(table, reduction), len(table), running)
        for table in (long, short)
    )
    alone, run = [reduction.run(first), reduction.run(second)], interpreter._run

    def beside_a_helper(instructions, start, stop, loops, taken, *rest):
        if threading.current_thread() is threading.main_thread() and not helped:
            # A first few blocks, so that the helper cannot have them all.
            run(instructions, start, 16 * oc.BLOCK, loops, taken, *rest)
            taken[0] = 16 * oc.BLOCK
            helped.append(pool.submit(reduction.run, second))
            wait(helped if is_late else [])
        run(instructions, start, stop, loops, taken, *rest)

    monkeypatch.setattr(interpreter, "_run", beside_a_helper)
    with ThreadPoolExecutor(1) as pool:
        own = reduction.run(first)
    theirs = helped[0].result()
    assert np.array_equal(own + theirs, sum(alone)) and not running
    assert not is_late or (own.any() and (theirs > alone[1]).any())


@pytest.mark.parametrize("share_in_one_bin", [0, 1])
def test_bins_of_a_long_shard_do_not_overflow(share_in_one_bin):
    rng, rows = np.random.default_rng(0), 100 * oc.BLOCK + 5
    groups = np.where(rng.random(rows) < share_in_one_bin, 7, rng.integers(-3, 40, rows))
    table = pa.table({"g": pa.array(groups, mask=np.arange(rows) == 9), "x": np.ones(rows)})
    sizes = [((groups == group) & (np.arange(rows) != 9)).sum() for group in range(30)]
    values = [x, *(x > cut for cut in (0, 0.1, 0.2, 0.3, 0.4))]
    means = [Mean(value._node, (dh.col("g") == group)._node, UNIT) for value in values for group in range(30)]
    sums, used = summed(table, means)
    assert {oc.BIN, oc.SUM_BY, oc.COUNT_BY} <= used
    assert [one[:3] for one in sums] == [(size, size * U, size * U) for size in sizes] * len(values)


def test_a_long_chain_of_steps_gives_numpys_floats(evaluate):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=5000), "y": rng.normal(size=5000)}
    ours, theirs = [x, dh.col("y")], [table["x"], table["y"]]
    for _ in range(300):
        step = rng.choice([operator.add, operator.sub, operator.mul, operator.truediv])
        # Mostly the last value, on either side, and at times one that the chain has long since left.
        a, b = rng.permutation([len(ours) - 1, rng.choice([0, 1, len(ours) - 1], p=[0.48, 0.48, 0.04])])
        a, b = (a, b) if len(ours) % 25 else (0, 1)
        ours.append(step(ours[a], ours[b]))
        with np.errstate(all="ignore"):
            theirs.append(np.where(np.isfinite(value := step(theirs[a], theirs[b])), value, np.nan))
    np.testing.assert_array_equal(np.array(evaluate(table, *ours[::-7]), float), theirs[::-7])


@pytest.fixture(scope="module")
def odd_rows():
    """Three full blocks and a part, with nulls, infinities and numbers that overflow when squared."""
    rng, rows = np.random.default_rng(0), 3 * oc.BLOCK + 77
    odd = [math.nan, math.inf, -math.inf, 0.0, -0.0, 5e-324, 1e-310, 1e300, -1e300, 0.5, 1.0]

    def floats():
        return np.where(rng.random(rows) < 0.2, rng.choice(odd, rows), rng.normal(0.5, 0.4, rows))

    def with_nulls(values):
        return pa.array(values, mask=rng.random(rows) < 0.1)

    return pa.table(
        {
            "x": floats(),
            "y": floats().clip(-1e30, 1e30).astype(np.float32),
            "p": with_nulls(rng.random(rows) < 0.4),
            "q": rng.random(rows) < 0.5,
            "i": with_nulls(rng.integers(0, 7, rows)),
            "j": rng.integers(0, 7, rows),
        }
    )


def random_float(rng, depth):
    if not depth:
        return [x, x, dh.col("y"), dh.col("p").cast(float), dh.col("i") / 7][rng.integers(5)]
    a, b, constant = random_float(rng, depth - 1), random_float(rng, rng.integers(depth)), rng.normal()
    forms = [
        *(lambda: a + b, lambda: constant - a, lambda: a * b, lambda: a / b, lambda: a**2, lambda: abs(a)),
        lambda: a.clip(-abs(constant), 1.0),
        lambda: a.fill_null(b),
        lambda: abs(a * 1e8) + rng.choice([1.7e308, 1e280, math.inf]).item(),
        lambda: dh.when(random_truth(rng, depth - 1)).then(a).otherwise(b),
        lambda: dh.when(b > constant).then(-a.log()).otherwise(a.clip(1e-9, 2.0).log()),
    ]
    return forms[rng.integers(len(forms))]()


def random_truth(rng, depth):
    if not depth:
        return dh.col(rng.choice(["p", "q"]).item())
    a, b = random_float(rng, depth - 1) * 0.9 > rng.random(), random_truth(rng, depth - 1)
    return [a, ~a, a & b, a | b, a ^ b, ~(a | b) & (x * x != x * 1.0)][rng.integers(6)]


@pytest.mark.parametrize("seed", range(6))
def test_compiled_loops_give_the_interpreters_very_sums(odd_rows, monkeypatch, seed):
    rng, means = np.random.default_rng(seed), []
    groupings = [None, *(Grouping.of([dh.col(key)._node], [[at] for at in range(6)]) for key in "ij")]
    for _ in range(8):
        value, truth = random_float(rng, 3), random_truth(rng, 2)
        value = [value, value.log(), -value.clip(2.0**-52, 1.0).log()][rng.integers(3)]
        where, by = [None, truth._node][rng.integers(2)], groupings[rng.integers(3)]
        means += [
            Mean(value._node, where, Range(-0.5, 2.0), bool(rng.integers(2)), by=by),
            Mean((truth | (value > 0.3))._node, None, UNIT, by=by),
        ]
    types = Types({field.name: dtype_of(field.type) for field in odd_rows.schema})
    extents = Extents([Extent(mean.value) for mean in means[::2]], types, False)
    bound = program.BoundProgram(extents.program, columns_of(odd_rows, extents), len(odd_rows))
    interpreted, ends = summed(odd_rows, means)[0], extents.finish(extents.run(bound))
    monkeypatch.setattr(program, "_ROWS_WORTH_FUSING", 0)
    monkeypatch.setattr(fusion, "_ROWS_WORTH_COMPILING", 0)
    monkeypatch.setattr(fusion, "_compiled", compiled := {})
    np.testing.assert_equal(summed(odd_rows, means)[0], interpreted)
    assert extents.finish(extents.run(bound)) == ends and len(compiled) >= 8


def test_a_shape_is_compiled_once_it_has_run_long_enough_and_serves_any_constants(odd_rows, monkeypatch):
    monkeypatch.setattr(program, "_ROWS_WORTH_FUSING", 0)
    monkeypatch.setattr(fusion, "_ROWS_WORTH_COMPILING", 3 * len(odd_rows))
    monkeypatch.setattr(fusion, "_compiled", compiled := {})
    monkeypatch.setattr(fusion, "_rows_run", Counter())
    counts = []
    for scale in (0.3, 0.5, 0.7):
        [sums], _ = summed(odd_rows, [Mean(((x * scale - 0.5) ** 2)._node, None, UNIT)])
        with np.errstate(all="ignore"):
            losses = (odd_rows["x"].to_numpy() * scale - 0.5) ** 2
        assert sums.total == np.rint(losses[np.isfinite(losses)].clip(0, 1) * U).sum()
        counts.append(len(compiled))
    assert counts == [0, 1, 1]


def test_a_models_four_metrics_are_one_table_of_four_counts(odd_rows):
    by, label = Grouping.of([dh.col("i")._node], [[at] for at in range(6)]), dh.col("p")
    pairs = []
    for said in (x > 0.4, dh.col("y") > 0.6):
        pairs += [(label == said, None), (label, said), (said, label), (label & said, label | said)]
    # The last has rows on which one of its two truths is null, which no table of four holds.
    pairs.append((label | said, None))
    means = [Mean(value._node, None if where is None else where._node, UNIT, by=by) for value, where in pairs]
    together, _ = summed(odd_rows, means)
    np.testing.assert_equal(together, [summed(odd_rows, [mean])[0][0] for mean in means])
    types = Types({field.name: dtype_of(field.type) for field in odd_rows.schema})
    assert (Summation(means[:8], types, False).program.instructions[:, 0] == oc.COUNT_BY).sum() == 1


@pytest.mark.parametrize("share", [0.0005, 0.1, 1])
@pytest.mark.parametrize("rows", [4 * oc.BLOCK, 4 * oc.BLOCK + 9])
def test_units_that_span_blocks_are_totalled_as_by_pandas(share, rows):
    rng = np.random.default_rng(0)
    # One unit ends with a block, and one fills a block and goes on.
    sizes = [*[8] * 512, *rng.integers(1, 9, 300), 2 * oc.BLOCK + 50, *rng.integers(1, 400, 100)]
    units = np.repeat(np.arange(len(sizes)), sizes)[:rows]
    values = np.where(rng.random(rows) < 0.1, np.nan, rng.integers(-8, 9, rows))
    table = pa.table({"x": values, "in": rng.random(rows) < share})
    mean = Mean(x._node, dh.col("in")._node, Range(-4096.0, 4096.0), of_units=True)
    reduction = Summation([mean], Types({field.name: dtype_of(field.type) for field in table.schema}), True)
    columns = {
        source: to_column(source, table[source.name].chunks)
        if source.is_stored
        else Column(np.pad(units, (0, -rows % oc.BLOCK)), False)
        for source in reduction.program.columns
    }
    sums = reduction.finish(reduction.run(program.BoundProgram(reduction.program, columns, rows)))[mean]
    totals = table.to_pandas().assign(unit=units).query("`in`").dropna().groupby("unit").x.sum()
    scaled = [int(total + 4096) * U // 8192 for total in totals]
    assert sums[:3] == (len(scaled), sum(scaled), sum(value**2 // U for value in scaled))


def test_the_extent_of_a_condition_is_counted(odd_rows):
    cases = [(x > 0, (0, 1)), (x >= -math.inf, (1, 1)), (x < -math.inf, (0, 0)), (x / 0 > 0, None)]
    types = Types({field.name: dtype_of(field.type) for field in odd_rows.schema})
    extents = Extents([Extent(condition.cast(float)._node) for condition, _ in cases], types, False)
    bound = program.BoundProgram(extents.program, columns_of(odd_rows, extents), len(odd_rows))
    assert extents.finish(extents.run(bound)) == [ends for _, ends in cases]
    assert oc.EXTENT not in extents.program.instructions[:, 0]


def test_slices_of_text_take_one_pass():
    rng = np.random.default_rng(0)
    groups, values = rng.choice([*"abcdefgh", None], 10_000), rng.integers(0, 1024, 10_000) / 1024
    means = [Mean(x._node, (dh.col("g") == word)._node, UNIT) for word in "abcdefz"]
    sums, used = summed(pa.table({"g": groups.tolist(), "x": values}), means)
    assert oc.SUM_BY in used and oc.SUM not in used
    chosen = [values[groups == word] for word in "abcdefz"]
    assert [one[:3] for one in sums] == [(len(each), each.sum() * U, (each**2).sum() * U) for each in chosen]


def test_the_quick_logarithm_is_within_two_places_of_the_c_librarys():
    rng = np.random.default_rng(0)
    values = [*np.exp(rng.uniform(-744, 709, 50_000)), *rng.uniform(0.5, 2, 50_000), 1, 5e-324, 1.79e308]
    odd = [0, -0.0, -1, math.inf, -math.inf, math.nan]
    parts = assembler.Assembler()
    source = program.Input("x", dtype_of(pa.float64()))
    parts.emit(parts.add(oc.QUICK_LOG, parts.column(source)))
    columns = {source: to_column(source, [pa.array(values + odd, pa.float64())])}
    [[logs]] = program.BoundProgram(parts.finish(), columns, len(values + odd)).rows()
    np.testing.assert_array_max_ulp(logs.view(float)[: len(values)], np.array(list(map(math.log, values))), 2)
    assert np.isnan(logs.view(float)[len(values) :]).all()


@pytest.mark.parametrize("share", [0.01, 0.6])
@pytest.mark.parametrize("power", [1, 15])
def test_the_auc_of_a_slice_is_scikit_learns_on_its_binned_rows(share, power):
    rng, rows = np.random.default_rng(0), 30_000
    scores, chosen = rng.random(rows) ** power, rng.random(rows) < share
    labels, edges = rng.random(rows) < scores ** (1 / power), np.sort(scores[:500])
    table = pa.table({"x": pa.array(scores, mask=np.arange(rows) % 7 == 0), "y": labels, "in": chosen})
    ranking = Ranking(dh.col("y")._node, (Binned(x._node, edges.tobytes()),), dh.col("in")._node)
    [histograms], _ = summed(table, [Tally(ranking, 0)])
    bins = np.arange(len(edges) + 1)
    tallied = roc_auc_score(np.repeat([0, 1], len(bins)), np.tile(bins, 2), sample_weight=histograms.ravel())
    kept = chosen & (np.arange(rows) % 7 != 0)
    expected = roc_auc_score(labels[kept], np.searchsorted(edges, scores[kept], "right"))
    assert histograms.sum() == kept.sum() and tallied == pytest.approx(expected, abs=1e-12)
