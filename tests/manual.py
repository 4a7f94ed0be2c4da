"""Runs the code on a page of the manual."""

import re
import warnings
from contextlib import chdir
from pathlib import Path

from daskholdout.errors import HoldoutWarning

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run(page, names, folder, part=slice(None)):
    assert blocks(page, "python")
    with chdir(folder), warnings.catch_warnings(action="error", category=HoldoutWarning):
        for block in blocks(page, "python")[part]:
            exec(block, names)
    return names
