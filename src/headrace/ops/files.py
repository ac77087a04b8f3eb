"""Ops that read, write and find whole files."""

from __future__ import annotations

import os

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.formats import filesystem


@host_op("ReadFile(filename: string) -> contents: string")
def read_file(filename: Array) -> bytes:
    """All the bytes of a file."""
    return filesystem.read_bytes(filename.item())


read_file.without_gradient().shape(lambda filename: filename.ranked(0, "ReadFile's filename"))


@host_op("WriteFile(filename: string, contents: string)", stateful=True)
def write_file(filename: Array, contents: Array) -> None:
    """Replaces a file's contents, all or nothing, and makes its directory if need be."""
    filesystem.make_directories(filesystem.parent(filename.item()))
    filesystem.write_bytes(filename.item(), contents.item(), durable=False)


@write_file.without_gradient().shape
def _write_file_shape(filename: Spec, contents: Spec) -> None:
    filename.ranked(0, "WriteFile's filename")
    contents.ranked(0, "WriteFile's contents")


@host_op("MatchingFiles(pattern: string) -> filenames: string")
def matching_files(pattern: Array) -> Array:
    """The sorted paths that match any of the patterns."""
    paths = (os.fsencode(path) for each in pattern.flat for path in filesystem.glob(each))
    return np.array(sorted(paths), object)


@matching_files.without_gradient().shape
def _matching_files_shape(pattern: Spec) -> Dims:
    if (pattern.rank or 0) > 1:
        raise InvalidArgumentError(
            f"MatchingFiles needs a scalar or a vector, but was given shape {pattern.dims}."
        )
    return (UNKNOWN,)
