"""The data layer's one way to files, whether on a disk or in S3."""

import hashlib
import io
import lzma
import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from daskholdout._data import s3
from daskholdout._data.s3 import S3Path
from daskholdout.errors import DataError, UsageError

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
Place = Path | S3Path

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
DECOMPRESSION_ERRORS = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_REQUESTS_AT_ONCE = 32


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    change: int | str  # the time of the last change, or an object's ETag


def place(location: Location) -> Place:
    """Where data lies: on a disk or in S3."""
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if text.startswith(s3.SCHEME):
        return s3.parse(text)
    if "://" in text:
        raise UsageError("Data needs a local path or an s3:// URL. Copy it to one of those first.")
    return absolute(location)


def recorded(path: Location) -> Place:
    """A place as a manifest spells it."""
    return S3Path(path) if is_remote(path) else Path(path)


def is_remote(path: Location) -> bool:
    return os.fspath(path).startswith(s3.SCHEME)


def absolute(location: Location) -> Path:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise UsageError(f"Expected a path, but got {type(location).__name__}. Name a file or a folder.")
    if "://" in os.fspath(location):
        raise UsageError("This needs a local path, not a URL. A study's server is reached with dh.connect.")
    path = Path(location).expanduser()
    # A link to a file keeps its own name, since the name tells the format.
    return path.parent.resolve() / path.name if is_file(path) else path.resolve()


def target(path: Place) -> Place:
    """Where the path leads once links are followed."""
    return path if isinstance(path, S3Path) else path.resolve()


def shown(path: Location) -> str:
    """The path for a message, without its partition values: they are data."""
    return re.sub(r"=[^/\\]*(?=[/\\])", "=*", os.fspath(path))


@contextmanager
def explained(action: str, path: Location) -> Iterator[None]:
    """Report the system's refusal, but not the library's text, which may quote data."""
    try:
        yield
    except OSError as error:
        if is_remote(path) and (kind := s3.refusal(error)):
            raise DataError(f"Cannot {action} {shown(path)}: {kind}. {s3.ADVICE}") from None
        if error.errno is None:
            raise
        raise DataError(
            f"Cannot {action} {shown(path)}: {os.strerror(error.errno)}. "
            "Check the path, its permissions and the free space."
        ) from None


def is_file(path: Place) -> bool:
    with explained("read", path):
        # Path.is_file raises in a forbidden folder.
        return s3.is_file(path) if isinstance(path, S3Path) else os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Place) -> bool:
    with explained("read", path):
        return s3.is_folder(path) if isinstance(path, S3Path) else os.path.isdir(path)  # noqa: PTH112


def exists(path: Place) -> bool:
    return bool(stamp(path)) or is_folder(path)


def is_parquet(path: Place) -> bool:
    """By name, so that damage is reported later; else by content, since Hive writes no suffix."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    if not is_file(path):
        return False
    with explained("read", path), open_binary(path) as file:
        return bool(file.read(4) == b"PAR1")


def stamp(path: Place) -> Stamp | None:
    """None if the file is gone."""
    try:
        if isinstance(path, S3Path):
            size, etag = s3.head(path)
            return Stamp(size, 0, etag)
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        # Entering this for every file of every batch would cost as much as the stamp.
        with explained("read", path):
            raise
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamps(paths: Sequence[Place]) -> list[Stamp | None]:
    """Every batch asks for these, and in S3 each is a round trip."""
    if not any(isinstance(path, S3Path) for path in paths):
        return list(map(stamp, paths))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(stamp, paths))


def sha256(path: Place) -> str:
    digest = hashlib.sha256()
    with explained("read", path), open_binary(path) as file:
        while chunk := file.read_buffer(8 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def open_binary(path: Location) -> pa.NativeFile:
    with explained("read", path):
        return s3.open_binary(S3Path(path)) if is_remote(path) else pa.OSFile(os.fspath(path))


def open_decompressed(path: Place) -> IO[bytes]:
    suffix = path.suffix.lower()
    with explained("read", path):
        if suffix not in (".xz", ".zip"):
            stream: IO[bytes] = (
                s3.open_decompressed(path)
                if isinstance(path, S3Path)
                else pa.input_stream(str(path), compression="detect")
            )
            return stream
        source = io.BufferedReader(s3.open_binary(path), 1 << 20) if isinstance(path, S3Path) else path
        if suffix == ".xz":
            return lzma.open(source)
        with zipfile.ZipFile(source) as archive:
            names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
            if len(names) != 1:
                raise DataError(f"{path} holds {len(names)} files, not one. Unpack it and name the table.")
            return archive.open(names[0])


def create_binary(path: Place) -> pa.NativeFile:
    if isinstance(path, S3Path):
        return s3.create_binary(path)
    path.parent.mkdir(exist_ok=True)
    return pa.OSFile(str(path), "wb")


def read_text(path: Place) -> str:
    with explained("read", path):
        if isinstance(path, S3Path):
            with s3.open_binary(path) as file:
                return str(file.read(), "utf-8", "replace")
        return path.read_text(encoding="utf-8", errors="replace")


def create_text(path: Place, text: str) -> bool:
    """Write a new file durably. Of several callers only one gets True."""
    with explained("write", path):
        if isinstance(path, S3Path):
            return s3.create_text(path, text)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        except FileExistsError:
            return False
    return True


def remove(path: Place) -> None:
    with explained("remove", path):
        s3.remove(path) if isinstance(path, S3Path) else path.unlink(missing_ok=True)


@contextmanager
def new_place(destination: Place) -> Iterator[Place]:
    filling = s3.new_folder(destination) if isinstance(destination, S3Path) else new_folder(destination)
    with explained("write", destination), filling as folder:
        yield folder


@contextmanager
def new_folder(destination: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `destination` only if the body succeeds."""
    with explained("write", destination):
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise UsageError(f"{destination} already exists and is not empty. Name a new folder.")
        if destination == Path.cwd():
            raise UsageError(f"{destination} is the working folder. Name a new folder inside it.")
        staging = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
        staging.mkdir(parents=True)
        try:
            if destination.exists():
                shutil.copymode(destination, staging)
            yield staging
            if destination.exists():
                destination.rmdir()
            staging.rename(destination)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
