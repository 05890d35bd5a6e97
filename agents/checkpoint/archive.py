"""The saved file: a zip of one JSON record and NumPy arrays, described in docs/saved-files.md."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from protorefine.files import PathLike, write_atomically

FORMAT = 3
RECORD = "agent.json"
MAX_RECORD_BYTES = 2**20
# Members are written uncompressed, so reading never needs more memory than the file's own size.
# This much more is allowed, for a small file that was unpacked and zipped again.
MAX_EXPANSION_BYTES = 2**26

PathOrFile = PathLike | IO[bytes]  # An open file is left open.


def write_archive(
    path: PathOrFile, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **record, "arrays": shapes}, allow_nan=False)
    opened = (
        write_atomically(_with_suffix(path))
        if isinstance(path, str | os.PathLike)
        else _given(path)
    )
    with opened as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(RECORD), text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array), version=(1, 0), allow_pickle=False)


def read_archive(path: PathOrFile) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    opened = open(_found(path), "rb") if isinstance(path, str | os.PathLike) else _given(path)  # noqa: SIM115
    with opened as file, refusing_damage(path), zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        file.seek(0, os.SEEK_END)
        if unpacked > file.tell() + MAX_EXPANSION_BYTES:
            raise ValueError(f"it would unpack to {unpacked:,} bytes, far more than its size")
        record = _read_record(archive)
        arrays = {
            name: _read_array(archive, f"{name}.npy", tuple(shape))
            for name, shape in record["arrays"].items()
        }
    return record, arrays


@contextmanager
def refusing_damage(path: PathOrFile) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a file into one ValueError that names it."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile, json, NumPy and Gymnasium each have errors of their own
        if isinstance(error, _NewerFormatError):
            remedy = "Upgrade protorefine."
        else:
            remedy = "Use an undamaged file written by PrototypeLSPI.save."
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
        shown = f"'{name}'" if name else "the file object"
        raise ValueError(f"Cannot load {shown}: {cause:.300}. {remedy}") from error


class _NewerFormatError(ValueError):
    pass


def _given(file: Any) -> AbstractContextManager[IO[bytes]]:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, "read") or hasattr(file, "write")):
        raise ValueError(f"Expected a path or a file opened in binary mode, not {file!r:.80}.")
    return nullcontext(file)


def _found(path: PathLike) -> PathLike:
    found = next((name for name in (_with_suffix(path), path) if os.path.isfile(name)), None)
    if found is None:
        raise FileNotFoundError(f"There is no saved agent at '{os.fspath(path)}'.")
    return found


def _with_suffix(path: PathLike) -> str:
    name = os.fspath(path)
    if not os.path.basename(name):
        name = name.rstrip("/" + os.sep)
    return name if name.lower().endswith(".zip") else name + ".zip"


def _open(archive: zipfile.ZipFile, name: str, most_bytes: float) -> IO[bytes]:
    if name not in archive.NameToInfo:
        raise KeyError(name)
    member = archive.getinfo(name)
    # Only these two methods stop unpacking at the size that the member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed by an unsupported method")
    if member.file_size > most_bytes:
        raise ValueError(f"{name} has {member.file_size:,} bytes, over its limit of {most_bytes:,}")
    return archive.open(member)


def _read_record(archive: zipfile.ZipFile) -> dict[str, Any]:
    if RECORD not in archive.NameToInfo and "policy.pth" in archive.NameToInfo:
        raise ValueError("it is a Stable-Baselines3 model, which only its own class can load")
    with _open(archive, RECORD, MAX_RECORD_BYTES) as member:
        record = json.loads(member.read(MAX_RECORD_BYTES))
    version = record["format"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format number is {version!r:.40}")
    if version > FORMAT:
        raise _NewerFormatError(f"it has format {version}, newer than this release's {FORMAT}")
    return record


def _read_array(archive: zipfile.ZipFile, name: str, expected: tuple[int, ...]) -> np.ndarray:
    with _open(archive, name, math.inf) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in "biufSU":
            raise ValueError(f"{name} holds values of type {dtype}")
        # NumPy would allocate what the header claims before reading any of it.
        size = math.prod(shape) * dtype.itemsize
        if shape != expected or size != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not have its recorded shape, {expected}")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
