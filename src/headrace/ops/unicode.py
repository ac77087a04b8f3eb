"""Between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
from functools import cache
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.ops.arguments import check_choice
from headrace.ops.text import items, mapped, packed, rows_of, splits_of, text_op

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
_SURROGATES = 0xD800

# No valid text decodes to a surrogate, so one can stand for a bad sequence and give its length.
_MARK = "headrace.mark"
codecs.register_error(_MARK, lambda e: (chr(_SURROGATES + e.end - e.start), e.end))


def _is_invalid(codes: Array) -> Array:
    return (codes < 0) | (codes > 0x10FFFF) | (codes >> 11 == _SURROGATES >> 11)


def _repaired(codes: Array, errors: str, replacement: int, controls: bool) -> tuple[Array, Array]:
    """The code points with bad ones replaced, and a mask of those to keep."""
    check_choice(errors, ("strict", "replace", "ignore"), "The treatment of errors")
    if not 0 <= replacement <= 0x10FFFF:
        raise InvalidArgumentError(f"The replacement {replacement} is not a Unicode code point.")
    bad = _is_invalid(codes)
    if errors == "strict" and bad.any():
        raise InvalidArgumentError(
            f"Character {bad.argmax()} of the input is not valid Unicode, and errors is 'strict'."
        )
    if controls:
        bad |= codes < 0x20
    return np.where(bad, replacement, codes), ~bad | (errors != "ignore")


def _decoded(x: Array, encoding: str) -> tuple[Array, Array]:
    """The splits and code points of the strings, with a mark for each bad sequence."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InvalidArgumentError(f"There is no text encoding named {encoding!r}.") from None
    texts = [text.decode(encoding, _MARK) for text in items(x)]
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    return splits_of(map(len, texts)), codes


def _encoded(splits: Array, codes: Array, keep: Array, encoding: str) -> Array:
    check_choice(encoding, ("UTF-8", "UTF-16-BE", "UTF-32-BE"), "The output encoding")
    text = codes[keep].astype("<i4").tobytes().decode("utf-32-le")
    rows = rows_of(text, _kept_splits(splits, keep), "UnicodeEncode")
    return packed(row.encode(encoding) for row in rows)


def _kept_splits(splits: Array, keep: Array) -> Array:
    return splits if keep.all() else np.append(0, keep.cumsum())[splits]


def _byte_starts(x: Array, splits: Array, codes: Array, encoding: str) -> Array:
    """Counted back from each string's end, so that a byte-order mark joins the first character."""
    mark = len("".encode(encoding))

    def width(code: int) -> int:
        marked = code >> 11 == _SURROGATES >> 11
        return code - _SURROGATES if marked else len(chr(code).encode(encoding)) - mark

    distinct, places = np.unique(codes, return_inverse=True)
    ends = np.append(0, mapped(width, distinct, np.int64)[places].cumsum())
    lengths = np.diff(splits)
    starts = ends[:-1] + np.repeat(mapped(len, x, np.int64).ravel() - ends[splits[1:]], lengths)
    starts[splits[:-1][lengths > 0]] = 0
    return starts


@text_op("UnicodeDecode(input: string) -> row_splits: Tsplits, char_values: int32", Tsplits=INDEX)
def unicode_decode(
    x: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, Array]:
    """The code points of all the strings, and where those of each begin."""
    splits, codes = _decoded(x, input_encoding)
    codes, keep = _repaired(codes, errors, replacement_char, replace_control_characters)
    return _kept_splits(splits, keep), codes[keep]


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
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, Array, Array]:
    """UnicodeDecode, and the byte of its string at which each character starts."""
    splits, codes = _decoded(x, input_encoding)
    starts = _byte_starts(x, splits, codes, input_encoding)
    codes, keep = _repaired(codes, errors, replacement_char, replace_control_characters)
    return _kept_splits(splits, keep), codes[keep], starts[keep]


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
    replacement_char: int = 0xFFFD,
) -> Array:
    """A string for each row of code points."""
    return _encoded(splits, *_repaired(codes, errors, replacement_char, False), output_encoding)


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
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Array:
    """The same text in another encoding."""
    splits, codes = _decoded(x, input_encoding)
    codes, keep = _repaired(codes, errors, replacement_char, replace_control_characters)
    return _encoded(splits, codes, keep, output_encoding).reshape(x.shape)


@text_op("UnicodeScript(input: int32) -> output: int32")
def unicode_script(codes: Array) -> Array:
    """ICU's number for the script of each code point, or -1 if it is not one."""
    distinct, places = np.unique(codes, return_inverse=True)
    return mapped(_script, distinct, np.int32)[places].reshape(codes.shape)


def _script(code: int) -> int:
    if not 0 <= code <= 0x10FFFF:
        return -1
    matcher, numbers = _script_matcher()
    found = matcher.Match(chr(code).encode(errors="ignore"))
    return numbers[found[0]] if found else _UNKNOWN_SCRIPT


@cache
def _script_matcher() -> tuple[Any, dict[int, int]]:
    """RE2 has the tables of scripts that Python lacks."""
    import re2

    matcher = re2.Set.FullMatchSet()
    named = ((number, name) for number, name in enumerate(_SCRIPTS.split()) if name != "-")
    numbers = {matcher.Add(rf"\p{{{name}}}"): number for number, name in named}
    matcher.Compile()
    return matcher, numbers
