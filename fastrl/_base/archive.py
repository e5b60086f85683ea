"""Checkpoint files: .npz archives of named arrays and a JSON header, with no pickle inside.

archive.save(path, "QLearning", 1, {"steps": 7}, {"q": q})
with archive.load(path, "QLearning", 1) as saved:
    steps, q = saved.settings["steps"], saved["q"]
"""

import contextlib
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fastrl._base import memory
from fastrl._base.operating_system import sync_folder

StrPath = str | os.PathLike[str]
Kinds = str | list[str]

_HEADER = "fastrl"
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Pieces:
    """An array that is never assembled: the bytes of `parts`, each in C order, end to end."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: Iterable[NDArray[Any]]


def save(
    path: StrPath,
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any] | Pieces],
) -> None:
    """Write `path` whole or not at all. `settings` are whatever JSON can hold."""
    with replacing(path) as stream:
        write(stream, kind, version, settings, arrays)


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """Open a stream whose bytes become the file `path`, if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"path: {path} exists, and is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"path: the folder {target.parent} does not exist")
    # Renaming over a file needs no right to write to it.
    # os.access always allows root, so check the mode too.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(f"path: {path} is write-protected")
    partial = target.with_name(f"{target.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


def write(
    stream: IO[bytes],
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any] | Pieces],
) -> None:
    """`save`, to an open stream. It copies a megabyte or a row at a time."""
    header = {"kind": kind, "version": version, "settings": settings, "arrays": list(arrays)}
    members = {_HEADER: np.array(json.dumps(header), np.bytes_), **arrays}
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in members.items():
            if array.dtype.hasobject:
                raise TypeError(f"{name}: holds Python objects, which a checkpoint cannot")
            layout = {"descr": npy.dtype_to_descr(array.dtype), "shape": array.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_2_0(member, layout | {"fortran_order": False})
                for block in _blocks(array.parts if isinstance(array, Pieces) else [array]):
                    member.write(block.tobytes())


class Archive:
    """An open checkpoint. `saved[name]` reads an array whole."""

    def __init__(self, members: zipfile.ZipFile) -> None:
        self._members = members
        header = json.loads(self[_HEADER].item())
        self.kind: str = header["kind"]
        self.version: int = header["version"]
        self.settings: dict[str, Any] = header["settings"]
        self.names: list[str] = header["arrays"]

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._open(name) as (member, shape, dtype):
            array = memory.zeros(name, shape, dtype)
            _fill(member, [array])
        return array

    def read_into(self, name: str, pieces: Pieces) -> None:
        """Read an array of the shape and dtype of `pieces` straight into its parts."""
        with self._open(name) as (member, shape, dtype):
            if (shape, dtype) != (pieces.shape, pieces.dtype):
                raise ValueError(f"{name} is {dtype} {shape}, not {pieces.dtype} {pieces.shape}")
            _fill(member, pieces.parts)

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], np.dtype[Any]]]:
        with self._members.open(f"{name}.npy") as member:
            first_format = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if first_format else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(member)
            if fortran_order or dtype.hasobject:
                raise ValueError(f"{name} is not a plain array")
            yield member, shape, dtype
            if member.read(1):  # Reaching the end is also what checks the checksum.
                raise ValueError(f"{name} is longer than its shape")


@contextlib.contextmanager
def load(path: StrPath, kind: Kinds, version: int) -> Iterator[Archive]:
    """Open a file of this `kind`, or of one of these, in format `version` or an earlier one.

    Whatever goes wrong inside the block is blamed on the file, and raised as a ValueError.
    """
    with Path(path).open("rb") as stream, read(stream, kind, version, str(path)) as saved:
        yield saved


@contextlib.contextmanager
def read(stream: IO[bytes], kind: Kinds, version: int, source: str) -> Iterator[Archive]:
    """`load`, from an open stream that messages call `source`."""
    with _as_value_error(f"{source}: is damaged, or is not a fastrl checkpoint"):
        saved = Archive(zipfile.ZipFile(stream))
        too_new = saved.version > version
    kinds = [kind] if isinstance(kind, str) else kind
    if saved.kind not in kinds:
        raise ValueError(f"{source}: holds a {saved.kind}, not a {kinds[0]}")
    if too_new:
        raise ValueError(
            f"{source}: has format version {saved.version}, and this fastrl reads up to {version}"
        )
    with _as_value_error(f"{source}: is damaged, or cannot be loaded here"):
        yield saved


@contextlib.contextmanager
def _as_value_error(message: str) -> Iterator[None]:
    # zipfile, the .npy parser and JSON each answer damage with several unrelated exceptions.
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{message} ({type(error).__name__}: {error})") from error


def _fill(member: IO[bytes], parts: Iterable[NDArray[Any]]) -> None:
    for block in _blocks(parts):
        block[...] = np.frombuffer(member.read(block.nbytes), block.dtype).reshape(block.shape)


def _blocks(parts: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    for part in parts:
        if part.nbytes:
            rows = np.atleast_1d(part)
            step = max(1, _BLOCK_BYTES * len(rows) // rows.nbytes)
            yield from (rows[start : start + step] for start in range(0, len(rows), step))
