"""Between encoded strings and Unicode code points."""

from __future__ import annotations

from typing import Any

from headrace.api.strings._rows import expanded, last_rows
from headrace.composites.ragged import RowPartition, as_ragged_or_dense
from headrace.composites.ragged.tensor import assemble, layers_of
from headrace.core import dtypes
from headrace.core.op import Op
from headrace.core.overloading import elementwise
from headrace.core.tensor import Tensor
from headrace.ops import movement, unicode
from headrace.ops.sizes import static_rank


def _decoded(
    op: Op, input: Any, encoding: str, errors: str, replacement: int, controls: bool, name: Any
) -> list[Any]:
    def decode(flat: Tensor) -> tuple[RowPartition, list[Tensor]]:
        splits, *results = op(
            flat,
            input_encoding=encoding,
            errors=errors,
            replacement_char=replacement,
            replace_control_characters=controls,
            name=name,
        )
        return RowPartition.from_row_splits(splits, validate=False), results

    return expanded(input, decode)


def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """The code points of each string, along a new ragged axis.

    `errors` is "replace", "ignore" or "strict". Control characters are those below U+0020.
    """
    options = input_encoding, errors, replacement_char, replace_control_characters, name
    return _decoded(unicode.unicode_decode, input, *options)[0]


def unicode_decode_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> tuple[Any, ...]:
    """What `unicode_decode` gives, and the byte at which each character starts."""
    options = input_encoding, errors, replacement_char, replace_control_characters, name
    return tuple(_decoded(unicode.unicode_decode_with_offsets, input, *options))


def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """A string in "UTF-8", "UTF-16-BE" or "UTF-32-BE" for each row of code points."""
    partitions, flat = layers_of(as_ragged_or_dense(input, hint=dtypes.int32))
    if (rank := static_rank(flat)) == 0:
        raise ValueError("unicode_encode needs code points of rank 1 or more, not a scalar.")
    attrs: dict[str, Any] = {"errors": errors, "replacement_char": replacement_char}
    attrs |= {"output_encoding": output_encoding, "name": name}
    if partitions and rank == 1:
        encoded = unicode.unicode_encode(flat, partitions[-1].row_splits(), **attrs)
        return assemble(partitions[:-1], encoded)
    codes, splits, shape = last_rows(flat)
    return assemble(
        partitions, movement.reshape(unicode.unicode_encode(codes, splits, **attrs), shape)
    )


def _characters(codes: Any, *options: Any) -> Any:
    partitions, flat = layers_of(codes)
    return assemble(partitions, unicode_encode(flat[:, None], *options))


def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """The characters of each string, each a string of its own, along a new ragged axis."""
    options = input_encoding, errors, replacement_char
    return _characters(unicode_decode(input, *options, name=name), *options)


def unicode_split_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> tuple[Any, Any]:
    """What `unicode_split` gives, and the byte at which each character starts."""
    options = input_encoding, errors, replacement_char
    codes, offsets = unicode_decode_with_offsets(input, *options, name=name)
    return _characters(codes, *options), offsets


@elementwise(1)
def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """The same text in "UTF-8", "UTF-16-BE" or "UTF-32-BE"."""
    return unicode.unicode_transcode(
        input,
        input_encoding=input_encoding,
        output_encoding=output_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
        name=name,
    )


@elementwise(1)
def unicode_script(input: Any, name: str | None = None) -> Any:
    """ICU's number for the script of each code point, or -1 for what is not a code point."""
    return unicode.unicode_script(input, name=name)
