"""Regular expressions, in the syntax of RE2 and with its linear running time.

A call of RE2 from Python costs over a microsecond. So a pattern goes to Python's own `re` instead
if it means the same there and cannot backtrack far, as most that clean or split text do.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array, Dims, Spec
from headrace.ops.text import as_attribute, items, mapped_once, packed, raw, text_op

_ESCAPE = r"\\[!-/:-@\[-`{-~ tnrf]"
# Python warns of doubled operators in a class, and both have their own uses for "[" there.
_MEMBER = rf"(?:{_ESCAPE}|(?!&&|~~|\|\|)[^\\\[\]-])"
_CLASS = rf"\[\^?+(?:-(?!-))?(?:{_MEMBER}(?:-{_MEMBER})?|\\[dws](?!-[^\]]))++-?\]"
_CHARACTER = rf"(?:{_CLASS}|{_ESCAPE}|\\[dwsDWS]|[^\\\[\](){{}}|*+?^$])"
# Single characters and groups of them, of which only the last character may repeat.
_FIXED = rf"(?:{_CHARACTER}(?![*+])|\({_CHARACTER}+\))*+"
_BRANCH = rf"{_FIXED}(?:{_CHARACTER}[*+]|\({_CHARACTER}+[*+]\))?"
_PLAIN = rf"{_BRANCH}(?:\|{_BRANCH})*+|\({_BRANCH}(?:\|{_BRANCH})*+\)"
# Python tries the branches one by one, so RE2 is the faster for a long list of words.
_LONGEST_PLAIN = 200


@lru_cache(maxsize=256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"{pattern!r} is not an RE2 pattern: {error}") from None


@lru_cache(maxsize=256)
def _plain(pattern: bytes) -> re.Pattern[str] | None:
    """Python's form of the pattern, if it is plain. That holds for text without a vertical tab."""
    compiled(pattern)
    text = pattern.decode(errors="replace")
    is_plain = (
        len(text) <= _LONGEST_PLAIN and text.encode() == pattern and re.fullmatch(_PLAIN, text)
    )
    return re.compile(text, re.ASCII) if is_plain else None


def _plain_texts(x: Array) -> list[str] | None:
    """None if any is not UTF-8, or has a vertical tab, which only Python takes for a space."""
    texts = items(x)
    with suppress(UnicodeDecodeError):
        return None if b"\v" in b"".join(texts) else list(map(bytes.decode, texts))
    return None


@text_op("StaticRegexFullMatch(input: string) -> output: bool")
def static_regex_full_match(x: Array, *, pattern: str) -> Array:
    """Whether the pattern matches the whole of each string."""
    return _matches(x, raw(pattern))


@text_op("RegexFullMatch(input: string, pattern: string) -> output: bool")
def regex_full_match(x: Array, pattern: Array) -> Array:
    """Whether the pattern matches the whole of each string."""
    return _matches(x, pattern.item())


def _matches(x: Array, pattern: bytes) -> Array:
    if (plain := _plain(pattern)) and (texts := _plain_texts(x)):
        return packed(map(bool, map(plain.fullmatch, texts)), x.shape, bool)
    fullmatch = compiled(pattern).fullmatch
    return mapped_once(lambda text: fullmatch(text) is not None, x, bool)


@text_op("StaticRegexReplace(input: string) -> output: string")
def static_regex_replace(
    x: Array, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Array:
    """Replaces every match, or the first. A backslash and a digit in `rewrite` name a group."""
    return _replaced(x, raw(pattern), raw(rewrite), replace_global)


@text_op("RegexReplace(input: string, pattern: string, rewrite: string) -> output: string")
def regex_replace(
    x: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True
) -> Array:
    """Replaces every match, or the first. A backslash and a digit in `rewrite` name a group."""
    return _replaced(x, pattern.item(), rewrite.item(), replace_global)


@regex_full_match.shape
@regex_replace.shape
def _regex_shape(x: Spec, *scalars: Spec, **_: Any) -> Dims | None:
    for scalar in scalars:
        scalar.ranked(0, "A regular expression or its replacement")
    return x.dims


def _replaced(x: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    # The two treat empty matches differently.
    if (plain := _plain(pattern)) and not plain.match("") and (texts := _plain_texts(x)):
        template = _template(rewrite, plain.groups)
        results = map(plain.sub, repeat(template), texts, repeat(0 if everywhere else 1))
        return packed(map(str.encode, results, repeat("utf-8"), repeat("surrogateescape")), x.shape)
    return mapped_once(_replacer(pattern, rewrite, everywhere), x)


@lru_cache(maxsize=256)
def _template(rewrite: bytes, groups: int) -> str:
    """The replacement as Python writes it."""
    parts = _parsed_rewrite(rewrite, groups)
    written = (rb"\g<%d>" % x if isinstance(x, int) else x.replace(b"\\", rb"\\") for x in parts)
    return as_attribute(b"".join(written))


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
