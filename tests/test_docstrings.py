"""Every public name explains itself in an editor, with an example that runs."""

import doctest
import inspect
import shutil
import warnings
from contextlib import ExitStack, chdir

import manual
import pytest
from service.team import in_this_process

import daskholdout as dh
from daskholdout._service.tokens import Tokens

# Aliases of `Literal` can hold no docstring, and the two modules have their own cases.
UNLISTED = ("Decision", "Verdict", "errors", "theory")
NAMES = {name: getattr(dh, name) for name in dh.__all__ if name not in UNLISTED}
NAMES |= {f"theory.{name}": getattr(dh.theory, name) for name in dh.theory.__all__}
NAMES |= {"Expr.str": type(dh.col("x").str), "Expr.dt": type(dh.col("x").dt)}


def members(kind):
    """The public methods and properties that we wrote."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("daskholdout")]
    found = {name: getattr(kind, name) for base in ours for name in vars(base) if not name.startswith("_")}
    listed = dir(dh.col("x")) if issubclass(kind, dh.Expr) else found
    return {
        name: member
        for name, member in found.items()
        if name in listed and (inspect.isroutine(member) or isinstance(member, property))
    }


def docstrings(name):
    """Its own, and those of its members, unless they are another public class's."""
    value = NAMES[name]
    parts = members(value) if inspect.isclass(value) else {}
    if name == "Probabilities":
        parts = {each: member for each, member in parts.items() if not hasattr(dh.Expr, each)}
    return {name: value.__doc__} | {f"{name}.{each}": member.__doc__ for each, member in parts.items()}


EXAMPLES = {
    title: text for name in NAMES for title, text in docstrings(name).items() if ">>>" in (text or "")
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    names = manual.run("api.md", {}, folder, slice(1))
    names.pop("study").close()
    return folder, names


@pytest.mark.parametrize("name", NAMES)
def test_each_name_has_an_example_and_each_method_a_docstring(name):
    found = docstrings(name)
    assert [each for each, text in found.items() if not text] == []
    assert ">>>" in found[name]


def test_each_error_has_a_docstring():
    assert [name for name in dh.errors.__all__ if not getattr(dh.errors, name).__doc__] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_prints_what_it_shows(name, prepared, tmp_path):
    folder, names = prepared
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    strict = warnings.catch_warnings(action="error", category=dh.errors.HoldoutWarning)
    with chdir(tmp_path), strict, dh.open("study") as study, ExitStack() as stack:
        given = names | {"study": study}
        if name == "connect":
            given["token"] = Tokens(tmp_path / "study").create("ada")[0]
            given["url"] = stack.enter_context(in_this_process(tmp_path / "study"))
        example = doctest.DocTestParser().get_doctest(EXAMPLES[name], given, name, None, 0)
        assert runner.run(example).failed == 0
