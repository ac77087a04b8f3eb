"""Regular expressions, in the syntax of RE2 and with its linear running time."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array, Dims, Spec
from headrace.ops.text import mapped, raw, text_op


@lru_cache(maxsize=256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"{pattern!r} is not an RE2 pattern: {error}") from None


@text_op("StaticRegexFullMatch(input: string) -> output: bool")
def static_regex_full_match(x: Array, *, pattern: str) -> Array:
    """Whether the pattern matches the whole of each string."""
    return _matches(x, raw(pattern))


@text_op("RegexFullMatch(input: string, pattern: string) -> output: bool")
def regex_full_match(x: Array, pattern: Array) -> Array:
    """Whether the pattern matches the whole of each string."""
    return _matches(x, pattern.item())


def _matches(x: Array, pattern: bytes) -> Array:
    return np.not_equal(mapped(compiled(pattern).fullmatch, x), np.array(None))


@text_op("StaticRegexReplace(input: string) -> output: string")
def static_regex_replace(
    x: Array, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Array:
    """Replaces every match, or the first. A backslash and a digit in `rewrite` name a group."""
    return mapped(_replacer(raw(pattern), raw(rewrite), replace_global), x)


@text_op("RegexReplace(input: string, pattern: string, rewrite: string) -> output: string")
def regex_replace(
    x: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True
) -> Array:
    """Replaces every match, or the first. A backslash and a digit in `rewrite` name a group."""
    return mapped(_replacer(pattern.item(), rewrite.item(), replace_global), x)


@regex_full_match.shape
@regex_replace.shape
def _regex_shape(x: Spec, *scalars: Spec, **_: Any) -> Dims | None:
    for scalar in scalars:
        scalar.ranked(0, "A regular expression or its replacement")
    return x.dims


@lru_cache(maxsize=256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    """Unlike Python, RE2 passes over an empty match where the last match ended."""
    regexp = compiled(pattern)
    search, parts = regexp.search, _parsed_rewrite(rewrite, regexp.groups)

    def replace(text: bytes) -> bytes:
        pieces: list[bytes] = []
        position, last_end = 0, None
        while position <= len(text) and (match := search(text, position)):
            start, end = match.span()
            if end == last_end:
                position += 1
                while position < len(text) and text[position] & 0xC0 == 0x80:
                    position += 1
                continue
            pieces.append(text[last_end or 0 : start])
            pieces += [part if type(part) is bytes else match[part] or b"" for part in parts]
            position = last_end = end
            if not everywhere:
                break
        return b"".join(pieces) + text[last_end:]

    return replace


def _parsed_rewrite(rewrite: bytes, groups: int) -> list[bytes | int]:
    """Literal text, and the numbers of groups."""
    parts: list[Any] = re.split(rb"(?s)\\(.?)", rewrite)
    for place in range(1, len(parts), 2):
        if parts[place].isdigit() and int(parts[place]) <= groups:
            parts[place] = int(parts[place])
        elif parts[place] != b"\\":
            raise InvalidArgumentError(
                f"A backslash in the replacement {rewrite!r} must come before another, or before "
                f"the number of a group from 0 to {groups}."
            )
    return [part for part in parts if part != b""]
