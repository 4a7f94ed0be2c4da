"""Every menu's chances add up to at most 1, and every claim holds its private interval."""

import itertools
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import daskholdout as dh
from daskholdout._core import menus
from daskholdout._core.tables import Claims
from daskholdout._ledger.encoding import claims_from

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

CELLS = 900
WIDENINGS = np.array(list(itertools.product(range(menus.MOST_WIDENINGS + 1), repeat=2)))


@pytest.fixture
def quiet():
    with np.errstate(all="ignore"):
        yield


def random_menus(count):
    rng, claims = np.random.default_rng(0), Claims.blank(count)

    def lengths(*shape, odd=()):
        found = 10 ** rng.uniform(-2, 0, (count, *shape))
        for value in odd:
            found[rng.random(found.shape) < 0.15] = value
        return found

    outward = np.array([-1, 1])
    claims["centre_cell"] = rng.normal(size=(count, 1)) + outward * lengths(2, odd=[0, np.inf])
    claims["band"] = claims["centre_cell"] + outward * lengths(2, odd=[0, np.inf])
    claims["mean"], claims["spread"], claims["width"] = rng.normal(size=count), lengths(2), lengths() + 0.05
    claims["reach"], claims["range"] = lengths(2, odd=[np.inf]), outward * (20 + lengths(2, odd=[np.inf]))
    claims["cell_doubt"], claims["reach_doubt"] = lengths(odd=[0, 1]), lengths(odd=[0, 1])
    claims["void_chance"], claims["side_chances"] = lengths(odd=[0]), rng.dirichlet([1, 1, 1], count)[:, :2]
    claims["moved_chances"] = np.random.default_rng(1).choice([0, 0.5, 0.9], (count, 2))
    claims["limits"] = np.sort(rng.normal(size=(count, 2)))
    claims["span"] = claims["band"] + outward * 10 * lengths(2, odd=[np.inf])
    require_sound(claims)
    return claims


def require_sound(claims):
    menus.require_sound_cells(claims)
    menus.require_sound_widenings(claims)
    menus.require_sound_sides(claims)


def with_each(claim, name, outcomes):
    claims = claim[np.zeros(len(outcomes), int)]
    claims[name] = outcomes
    return claims


def cells_of(claim):
    """In rising order. There are none beyond an infinite edge."""
    down, up = CELLS * np.isfinite(claim["centre_cell"][0])
    return np.arange(-down, up + 1)


def totals(claim):
    return (
        menus.cell_chance(with_each(claim, "cell", [*cells_of(claim), np.nan])).sum(),
        menus.widening_chance(with_each(claim, "widenings", WIDENINGS)).sum(),
        menus.side_chance(with_each(claim, "side", [-1, 0, 1])).sum(),
        menus.moved_chance(with_each(claim, "moved", [False, True])).sum(),
    )


def test_random_menus_add_up_to_at_most_1_and_waste_little(quiet):
    claims = random_menus(60)
    found = np.array(list(map(totals, claims)))
    assert found.max() <= 1 + 1e-12
    # A menu has either few even cells or no doubling ones, and the doubt set aside for those is lost.
    assert found[np.isfinite(claims["centre_cell"]).all(axis=1), 1:].min() > 0.95
    is_closed = np.isfinite(claims["band"]).all(axis=1)
    assert (found[:, 0] > 0.95 - claims["cell_doubt"] / 3)[is_closed].all()


def test_cells_tile_the_line_and_the_bands_ends_are_edges(quiet):
    for claim in random_menus(60):
        cells = with_each(claim, "cell", cells_of(claim))
        low, high = menus.edges(cells).T
        assert (high[:-1] == low[1:]).all() and (low <= high).all()
        assert {*claim["band"][0]} - {-np.inf, np.inf} <= {*low, *high}
        is_within = (claim["band"][0, 0] <= low) & (high <= claim["band"][0, 1])
        assert (menus.is_outside_band(cells) == ~is_within).all()
        inner = np.isfinite(high - low) & (high - low > 1e-9)
        for share in (0.01, 0.99):
            assert (menus.cell_of(cells, low + share * (high - low)) == cells["cell"])[inner].all()


def test_a_claim_holds_any_private_interval_whatever_the_value(quiet):
    rng, claims = np.random.default_rng(1), random_menus(20_000)
    odd = [np.nan, 1e300, -1e300, np.inf, -np.inf]
    values = rng.choice([*rng.normal(size=40), *odd[:3]], len(claims))
    ends = np.sort(rng.choice([*rng.normal(size=40), *odd[1:]], (len(claims), 2)))
    low, high = private = np.clip(ends.T, *claims["range"].T)
    claims["cell"] = menus.cell_of(claims, values)
    claims["widenings"] = menus.widenings_for(claims, private)
    claims["side"] = np.where(low >= claims["limits"][:, 1], 1, -1 * (high <= claims["limits"][:, 0]))
    claimed = menus.interval(claims)
    assert (claimed[:, 0] <= low).all() and (high <= claimed[:, 1]).all()
    assert {*claims["side"]} == {-1, 0, 1} and claims["widenings"].max() == menus.MOST_WIDENINGS
    # One widening fewer would not do.
    could = (claims["widenings"][:, 0] > 0) & (claims["widenings"][:, 0] < menus.MOST_WIDENINGS)
    claims["widenings"] -= 1
    assert (menus.widened(claims)[:, 0] > low)[could].all()


@pytest.mark.parametrize(
    "changes",
    [
        {"centre_cell": (1, 0)},
        {"centre_cell": (np.nan, 1)},
        {"centre_cell": (np.inf, np.inf), "band": (0, np.inf)},
        {"centre_cell": (-np.inf, -np.inf), "band": (-np.inf, 0)},
        {"band": (0.5, 2)},
        {"width": 0},
        {"width": np.inf},
        {"mean": np.nan},
        {"spread": (1, -1)},
        {"reach": (np.nan, 1)},
        {"cell_doubt": -0.1},
        {"void_chance": 1.1},
        {"reach_doubt": np.nan},
        {"moved_chances": (0, 1.1)},
        {"side_chances": (0.6, 0.6)},
        {"side_chances": (-0.1, 0.6)},
        {"limits": (1, 0)},
    ],
    ids=str,
)
def test_an_unsound_menu_is_refused(changes):
    claims = random_menus(1)
    claims["centre_cell"], claims["band"] = (0, 1), (-1, 2)
    require_sound(claims)
    for name, value in changes.items():
        claims[name] = value
    with pytest.raises(ValueError, match="not sound"):
        require_sound(claims)


def test_a_stray_value_is_told_roughly_and_is_cheap(quiet):
    claim = random_menus(1)
    claim["centre_cell"] = claim["band"] = -1, 1
    claim["span"], claim["width"], claim["cell_doubt"], claim["void_chance"] = (-9, 9), 1, 0.01, 0
    claim["cell"] = menus.cell_of(claim, np.array([1e9]))
    [[low, high]] = menus.edges(claim)
    assert low < 1e9 < high and high > 1.9 * low
    assert -np.log(menus.cell_chance(claim)) < 14


def rows(seed, drift=0.0):
    rng = np.random.default_rng(seed)
    x, group = rng.random(6000), rng.choice(["a", "b", "c", "d"], 6000, p=[0.6, 0.35, 0.04, 0.01])
    return {
        "x": x,
        "y": x > rng.random(6000),
        "rival": x + rng.normal(0, 0.1, 6000),
        "cost": rng.lognormal(drift, 1 + drift, 6000),
        "g": np.where(group == "c", "a", group) if drift else group,
    }


def batches():
    x, y, rival = map(dh.col, ["x", "y", "rival"])
    accuracy, other = dh.accuracy(y, x > 0.5), dh.accuracy(y, rival > 0.5)
    return [
        [accuracy, dh.mean("cost"), dh.mean(y, by="g"), dh.roc_auc(y, x), dh.quantile("cost", 0.9)],
        [dh.accuracy(y, x > 0.4 + step / 1000) for step in range(12)],
        [dh.r2(x, rival), dh.f1(y, x > 0.5, average="macro"), dh.mean(x, sample_weight="cost")],
        [dh.compare(accuracy, other), dh.compare(dh.roc_auc(y, x), dh.roc_auc(y, rival))],
        [dh.gate(accuracy, at_least=limit).using(precise=limit > 0.735) for limit in (0.72, 0.73, 0.74)],
        [dh.gate(dh.gap(dh.mean(x, by="g")), at_most=0.1), dh.gate(dh.f1(y, x > 0.5), at_least=0.7)],
        [dh.mean(x).using(guess=0.9), dh.mean(x).using(tolerance=1e-4), dh.mean(x).using(margin=0.1)],
        [dh.mean(x).using(guess=0.5, tolerance=2), dh.mean("cost").using(precise=True)],
        [dh.ladder(dh.accuracy(y, x > cut), name=str(cut)) for cut in (0.9, 0.55, 0.95)],
    ]


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_real_studys_menus_add_up_and_its_claims_hold(make_study, noise, quiet):
    study = make_study(rows(0), rows(1, 0.5), rows(2), mechanism=dh.ReusableHoldout(guess_noise=noise))
    for batch in batches():
        study.ask_many(batch)
    with closing(sqlite3.connect(study.folder / "ledger.sqlite")) as db:
        claims = Claims.joined([claims_from(data) for (data,) in db.execute("SELECT claims FROM rounds")])
    assert np.isnan(claims["cell"]).any() and (abs(claims["cell"]) > 0).any()
    assert claims["widenings"].any() and claims["side_chances"].any() and claims["moved"].any()
    assert np.max(list(map(totals, claims))) <= 1 + 1e-12
    assert claims["price"] == pytest.approx(menus.price(claims))
    assert study.status().nats >= claims["price"].sum()
    # It finds every outcome again from the holdout.
    assert study.verify()
