"""Libraries that extend Headrace."""

from __future__ import annotations

import errno
import os


def register_filesystem_plugin(plugin_location: str | os.PathLike[str]) -> None:
    """Loads a C library that exports `TF_InitPlugin`. Its schemes then work in every path."""
    from headrace.formats.plugins.store import register

    if not os.path.exists(path := os.fsdecode(plugin_location)):
        raise OSError(errno.ENOENT, "There is no such filesystem plugin", path)
    register(path)
