"""Whatever was written against the released interface still works: it may only grow."""

import json

import pytest
from compatibility.interface import RELEASED, breaks, describe

import daskholdout as dh
from daskholdout._cli.commands import service

BATCH = "POST /v1/batches application/json"


@pytest.fixture(scope="module")
def released():
    return json.loads(RELEASED.read_text())


def test_todays_interface_holds_the_released_one(released):
    assert breaks(released, describe()) == []


@pytest.mark.parametrize(
    ("signature", "complaint"),
    [
        (lambda self, last=None, *, who=None: None, None),
        (lambda self, last=None, who=None: None, None),
        (lambda self, latest=None: None, "last is gone"),
        (lambda self, last=10: None, "last: default was"),
        (lambda self, last: None, "last: required was"),
        (lambda self, *, last=None: None, "last: passed was"),
        (lambda self, last=None, /: None, "last: passed was"),
        (lambda self, who=None, last=None: None, "last: position was"),
        (lambda self, last=None, *, who: None, "who is new and required"),
    ],
)
def test_a_method_may_only_gain_optional_parameters(monkeypatch, signature, complaint):
    monkeypatch.setattr(dh.Study, "history", lambda self, last=None: None)
    before = describe()
    monkeypatch.setattr(dh.Study, "history", signature)
    found = breaks(before, describe())
    assert any(f"dh.Study.history {complaint}" in each for each in found) if complaint else not found


def test_a_lost_name_method_or_command_is_noticed(released, monkeypatch):
    monkeypatch.setattr(dh, "__all__", [name for name in dh.__all__ if name != "gap"])
    monkeypatch.delattr(dh.Expr, "clip")
    monkeypatch.setattr(service.token, "registered_commands", service.token.registered_commands[1:])
    lost = {"dh.gap is gone", "dh.Expr.clip is gone", "daskholdout token create --share is gone"}
    assert lost <= set(breaks(released, describe()))


@pytest.mark.parametrize(
    ("path", "facts", "is_compatible"),
    [
        ("errors.MaxSpendReached", {"bases": ["Exception"]}, False),
        ("Status.remaining", {"is": "method"}, False),
        ("daskholdout serve --port", {"default": "8000"}, False),
        ("daskholdout serve --workers", {"default": "1"}, True),
        ("daskholdout serve --workers", {"required": True}, False),
        ("GET /health", {"token": None}, False),
        ("GET /v1/history query:last", {"required": True}, False),
        (f"{BATCH} queries", {"most": 10}, False),
        (f"{BATCH} queries", {"most": 10**9}, True),
        (f"{BATCH} max_spend", {"accepts": ["integer"]}, False),
        (f"{BATCH} rule", {"required": True}, False),
        ("reply Answer verdict", {"gives": ["null", "string"]}, False),
        ("reply Answer verdict", {"always": None}, False),
        ("reply Answer rule", {"always": True}, True),
        ("job.toml gates [] undecided", {"choices": ["fail"]}, False),
        ("job.toml gates [] undecided", {"choices": ["fail", "pass", "warn"]}, True),
    ],
)
def test_other_changes_are_told_apart(released, path, facts, is_compatible):
    today = released | {path: released.get(path, {}) | facts}
    assert (not breaks(released, today)) == is_compatible
