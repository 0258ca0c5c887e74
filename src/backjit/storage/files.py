"""A safetensors file that is written whole or not at all, and that notices any change to its bytes."""

import hashlib
import json
import os
import secrets
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

VERSION_KEY = "backjit_format"
CHECKSUM_KEY = "checksum"
DESCRIPTION_KEY = "description"
BLANK = "0" * 64
"""The checksum is the SHA-256 of the whole file, with this in its own place."""
REPLACE_TRIES = 250
LONGEST_HEADER = 100_000_000  # safetensors' own limit


def write_atomically(path: str | os.PathLike[str], content: bytes | bytearray) -> None:
    """The new file takes the old one's place, and its permissions, only once it is on the disk."""
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".backjit-{secrets.token_hex(8)}.partial")
    try:
        with open(temporary, "xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the user has never heard of the other
    finally:
        temporary.unlink(missing_ok=True)


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while another process is reading the old file."""
    for _ in range(REPLACE_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return os.replace(temporary, path)
        time.sleep(0.02)
    return os.replace(temporary, path)


def pack(version: int, description: Any, tensors: dict[str, NDArray[Any]]) -> bytearray:
    text = json.dumps(description, allow_nan=False, separators=(",", ":"))
    metadata = {VERSION_KEY: str(version), CHECKSUM_KEY: BLANK, DESCRIPTION_KEY: text}
    content = bytearray(safetensors.numpy.save(tensors, metadata))
    place = _checksum_place(content, BLANK)
    content[place : place + len(BLANK)] = hashlib.sha256(content).hexdigest().encode()
    return content


def unpack(path: str | os.PathLike[str], newest: int) -> tuple[Any, dict[str, NDArray[Any]]]:
    """The description and the tensors. A foreign file is refused by its header alone."""
    with open(path, "rb", buffering=0) as file:  # a buffer would copy it all again
        length = int.from_bytes(file.read(8), "little")
        try:
            metadata = json.loads(file.read(length if length <= LONGEST_HEADER else 0))["__metadata__"]
            version = int(metadata[VERSION_KEY])
            checksum = str(metadata[CHECKSUM_KEY])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ValueError(f"{path} is not a backjit model, or its header is damaged") from None
        if not 1 <= version <= newest:
            raise ValueError(f"{path} has format {version}, but this backjit reads up to {newest}: upgrade it")
        file.seek(0)
        content = file.read()
    place = _checksum_place(content, checksum)
    view = memoryview(content)
    digest = hashlib.sha256(view[:place])
    digest.update(BLANK.encode())
    digest.update(view[place + len(BLANK) :])
    if digest.hexdigest() != checksum:
        raise ValueError(f"{path} is damaged: it was cut short or altered, and its checksum does not match")
    try:
        return json.loads(metadata[DESCRIPTION_KEY]), safetensors.numpy.load(content)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _checksum_place(content: bytes | bytearray, checksum: str) -> int:
    """Quotes inside the description are escaped, so this finds only the header's own entry."""
    start = f'"{CHECKSUM_KEY}":"'.encode()
    return content.find(start + checksum.encode(errors="replace")) + len(start)
