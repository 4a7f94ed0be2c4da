"""Arguments that are refused at the start, and not after minutes of measuring."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Collection
from pathlib import Path


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"give {least} or more")
        return int(text)

    return whole_number


def one_of(names: Collection[str]) -> Callable[[str], str]:
    def name(text: str) -> str:
        if text not in names:
            raise ArgumentTypeError(f"there is no {text}; choose from {', '.join(names)}")
        return text

    return name


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"there is no folder {text}; make it first")
    return Path(text)


def png(text: str) -> Path:
    if Path(text).suffix.lower() != ".png":
        raise ArgumentTypeError("name a .png file")
    return folder(str(Path(text).parent)) / Path(text).name
