"""Between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.rows import checked_lengths, lengths_of, lengths_of_all, rows_of, splits_of
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.ops.arguments import check_choice
from headrace.ops.text import items, packed, text_op

# The scripts in the order of ICU's numbers for them. A dash is one that no character has.
_SCRIPTS = """
    Common Inherited Arabic Armenian Bengali Bopomofo Cherokee Coptic Cyrillic Deseret Devanagari
    Ethiopic Georgian Gothic Greek Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana
    Khmer Lao Latin Malayalam Mongolian Myanmar Ogham Old_Italic Oriya Runic Sinhala Syriac Tamil
    Telugu Thaana Thai Tibetan Canadian_Aboriginal Yi Tagalog Hanunoo Buhid Tagbanwa Braille
    Cypriot Limbu Linear_B Osmanya Shavian Tai_Le Ugaritic - Buginese Glagolitic Kharoshthi
    Syloti_Nagri New_Tai_Lue Tifinagh Old_Persian Balinese Batak - Brahmi Cham - - - -
    Egyptian_Hieroglyphs - - - Pahawh_Hmong Old_Hungarian - Javanese Kayah_Li - - Lepcha Linear_A
    Mandaic - Meroitic_Hieroglyphs Nko Old_Turkic Old_Permic Phags_Pa Phoenician Miao - - - - - -
    Vai - Cuneiform - - Carian - Tai_Tham Lycian Lydian Ol_Chiki Rejang Saurashtra SignWriting
    Sundanese - Meetei_Mayek Imperial_Aramaic Avestan Chakma - Kaithi Manichaean
    Inscriptional_Pahlavi Psalter_Pahlavi - Inscriptional_Parthian Samaritan Tai_Viet - - Bamum
    Lisu - Old_South_Arabian Bassa_Vah Duployan Elbasan Grantha - - Mende_Kikakui Meroitic_Cursive
    Old_North_Arabian Nabataean Palmyrene Khudawadi Warang_Citi - - Mro Nushu Sharada Sora_Sompeng
    Takri Tangut - Anatolian_Hieroglyphs Khojki Tirhuta Caucasian_Albanian Mahajani Ahom Hatran
    Modi Multani Pau_Cin_Hau Siddham Adlam Bhaiksuki Marchen Newa Osage - - - Masaram_Gondi
    Soyombo Zanabazar_Square Dogra Gunjala_Gondi Makasar Medefaidrin Hanifi_Rohingya Sogdian
    Old_Sogdian Elymaic Nyiakeng_Puachue_Hmong Nandinagari Wancho Chorasmian Dives_Akuru
    Khitan_Small_Script Yezidi Cypro_Minoan Old_Uyghur Tangsa Toto Vithkuqi Kawi Nag_Mundari
"""
_UNKNOWN_SCRIPT = 103
_SURROGATES, _REPLACEMENT, _LAST = 0xD800, 0xFFFD, 0x10FFFF

# No valid text decodes to a surrogate, so one can stand for a bad sequence and give its length.
_MARK = "headrace.mark"
codecs.register_error(_MARK, lambda e: (chr(_SURROGATES + e.end - e.start), e.end))


class _Repair(NamedTuple):
    """What becomes of bad sequences, and whether control characters count among them."""

    errors: str
    replacement: int
    controls: bool = False

    @property
    def handler(self) -> str:
        """The name of a handler of errors. Python's own is far faster, where it will serve."""
        return "replace" if self[:2] == ("replace", _REPLACEMENT) else _MARK

    def applied(self, splits: Array, codes: Array, *others: Array) -> tuple[Array, ...]:
        """Replaces bad code points, or drops them here and from the other vectors."""
        check_choice(self.errors, ("strict", "replace", "ignore"), "The treatment of errors")
        if not 0 <= self.replacement <= _LAST:
            raise InvalidArgumentError(
                f"The replacement {self.replacement} is not a Unicode code point."
            )
        bad = (codes.view(np.uint32) > _LAST) | (codes >> 11 == _SURROGATES >> 11)
        if self.errors == "strict" and np.count_nonzero(bad):
            raise InvalidArgumentError(
                f"Character {bad.argmax()} of the input is not valid Unicode, and errors is "
                "'strict'."
            )
        if self.controls:
            bad |= codes < 0x20
        if not np.count_nonzero(bad):
            return splits, codes, *others
        if self.errors != "ignore":
            return splits, np.where(bad, self.replacement, codes), *others
        (kept,) = (~bad).nonzero()
        return kept.searchsorted(splits), *(vector[kept] for vector in (codes, *others))


def _texts(x: Array, encoding: str, handler: str) -> Iterator[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise InvalidArgumentError(f"There is no text encoding named {encoding!r}.") from None
    return map(bytes.decode, items(x), repeat(encoding), repeat(handler))


def _decoded(x: Array, encoding: str, handler: str) -> tuple[Array, Array]:
    """The splits and code points of the strings."""
    texts = list(_texts(x, encoding, handler))
    codes = np.frombuffer(bytearray("".join(texts), "utf-32-le", "surrogatepass"), "<i4")
    return splits_of(lengths_of_all(texts)), codes


def _rows(splits: Array, codes: Array) -> list[str]:
    return rows_of(codes.tobytes().decode("utf-32-le"), splits)


def _encoded(texts: Iterable[str], encoding: str) -> Array:
    check_choice(encoding, ("UTF-8", "UTF-16-BE", "UTF-32-BE"), "The output encoding")
    return packed(map(str.encode, texts, repeat(encoding)))


@lru_cache(maxsize=8)
def _table(*_: Any) -> Array:
    """Room for a function's result at each code point. Only the pages in use take memory."""
    return np.zeros(_LAST + 2, np.uint8)


def _tabulated(function: Callable[..., int], codes: Array, *args: Any) -> Array:
    """Remembers results, which are from 1 to 255. All that is not a code point is passed as one
    more than the last."""
    table, places = _table(function, *args), np.minimum(codes.view(np.uint32), _LAST + 1)
    if np.count_nonzero(found := table.take(places)) < found.size:
        new = np.unique(places[found == 0])
        table[new] = [function(code, *args) for code in new.tolist()]
        return table.take(places)
    return found


def _width(code: int, encoding: str) -> int:
    if code >> 11 == _SURROGATES >> 11:
        return code - _SURROGATES
    return len(chr(code).encode(encoding)) - len("".encode(encoding))


def _byte_starts(x: Array, splits: Array, codes: Array, encoding: str) -> Array:
    """Counted back from each string's end, so that a byte-order mark joins the first character."""
    ends, lengths = splits_of(_tabulated(_width, codes, encoding)), lengths_of(splits)
    starts = ends[:-1] + (lengths_of_all(items(x)) - ends[splits[1:]]).repeat(lengths)
    starts[splits[:-1][lengths > 0]] = 0
    return starts


@text_op("UnicodeDecode(input: string) -> row_splits: Tsplits, char_values: int32", Tsplits=INDEX)
def unicode_decode(
    x: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, ...]:
    """The code points of all the strings, and where those of each begin."""
    repair = _Repair(errors, replacement_char, replace_control_characters)
    return repair.applied(*_decoded(x, input_encoding, repair.handler))


@text_op(
    "UnicodeDecodeWithOffsets(input: string) "
    "-> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64",
    Tsplits=INDEX,
)
def unicode_decode_with_offsets(
    x: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, ...]:
    """UnicodeDecode, and the byte of its string at which each character starts."""
    repair = _Repair(errors, replacement_char, replace_control_characters)
    splits, codes = _decoded(x, input_encoding, _MARK)
    return repair.applied(splits, codes, _byte_starts(x, splits, codes, input_encoding))


unicode_decode.shape(lambda x, **_: ((x.size + 1,), (UNKNOWN,)))
unicode_decode_with_offsets.shape(lambda x, **_: ((x.size + 1,), (UNKNOWN,), (UNKNOWN,)))


@text_op(
    "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> output: string", Tsplits=INDEX
)
def unicode_encode(
    codes: Array,
    splits: Array,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Array:
    """A string for each row of code points."""
    checked_lengths(splits, len(codes), "UnicodeEncode")
    repair = _Repair(errors, replacement_char)
    return _encoded(_rows(*repair.applied(splits, codes)), output_encoding)


@unicode_encode.shape
def _unicode_encode_shape(codes: Spec, splits: Spec, **_: Any) -> Dims:
    codes.ranked(1, "UnicodeEncode's input_values")
    return (splits.ranked(1, "UnicodeEncode's input_splits")[0] - 1,)


@text_op("UnicodeTranscode(input: string) -> output: string")
def unicode_transcode(
    x: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> Array:
    """The same text in another encoding."""
    repair = _Repair(errors, replacement_char, replace_control_characters)
    texts: Iterable[str]
    if repair.handler == _MARK or repair.controls:
        texts = _rows(*repair.applied(*_decoded(x, input_encoding, repair.handler)))
    else:
        texts = _texts(x, input_encoding, repair.handler)
    return _encoded(texts, output_encoding).reshape(x.shape)


@text_op("UnicodeScript(input: int32) -> output: int32")
def unicode_script(codes: Array) -> Array:
    """ICU's number for the script of each code point, or -1 if it is not one."""
    return np.subtract(_tabulated(_script_plus_two, codes), 2, dtype=np.int32)


def _script_plus_two(code: int) -> int:
    if code > _LAST:
        return 1
    matcher, numbers = _script_matcher()
    found = matcher.Match(chr(code).encode(errors="ignore"))
    return 2 + (numbers[found[0]] if found else _UNKNOWN_SCRIPT)


@cache
def _script_matcher() -> tuple[Any, dict[int, int]]:
    """RE2 has the tables of scripts that Python lacks."""
    import re2

    matcher = re2.Set.FullMatchSet()
    named = ((number, name) for number, name in enumerate(_SCRIPTS.split()) if name != "-")
    numbers = {matcher.Add(rf"\p{{{name}}}"): number for number, name in named}
    matcher.Compile()
    return matcher, numbers
