"""A bounded, private folder of compiled code. Any trouble with it only costs a compilation."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _folder() -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _opened(Path(os.environ.get("HEADRACE_CACHE_DIR") or Path(home, "headrace")) / "kernels")


@cache
def _opened(folder: Path) -> Path | None:
    """The folder, unless someone else could put code in it."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def read(name: str) -> bytes | None:
    if folder := _folder():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            if content[:_DIGEST_BYTES] == _digest(name, content[_DIGEST_BYTES:]):
                return content[_DIGEST_BYTES:]
    return None


def write(name: str, payload: bytes) -> None:
    if folder := _folder():
        with contextlib.suppress(OSError):
            # Names are hashes, so about one write in 256 pays for a look at the whole folder.
            if name.startswith("00"):
                trim(folder, MOST_BYTES)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(_digest(name, payload) + payload)
            os.replace(file.name, folder / name)


def trim(folder: Path, most_bytes: int) -> None:
    """Deletes the files that were written longest ago, until the rest fit."""
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        total += max(entry.stat().st_size, 4096)
        if total > most_bytes:
            os.unlink(entry)
