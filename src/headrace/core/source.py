"""Where in the user's program an op was called, for errors that arise when a graph runs."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

from headrace.core.errors import OpError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Place(NamedTuple):
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.line).strip()
        where = f'File "{self.filename}", line {self.line}, in {self.function}'
        return f"{where}\n    {source}" if source else where


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def user_place() -> Place | None:
    """The innermost frame that is not Headrace's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_ours(frame):
        frame = frame.f_back
    return frame and Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def locate(error: OpError, place: Place | None) -> OpError:
    """Adds to an error the line that traced the failed op."""
    if place is not None:
        error.message = f"{error.message}\n  Traced at {place}"
    return error
