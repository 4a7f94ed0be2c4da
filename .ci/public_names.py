"""Tells the API reference the public names. Griffe cannot read `daskholdout.__all__`, which is computed."""

from typing import Any

import griffe

import daskholdout


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name, member in pkg.members.items():
            member.public = name in daskholdout.__all__
