"""tf.strings on dense and ragged tensors, eagerly and in functions."""

import numpy as np
import pytest

from parity import assert_same_error, assert_same_result

LINES = ["The café, <b>open</b>", "", " a  b 12 "]

ON_STRINGS = {
    "as_string": lambda tf, x: tf.as_string(tf.strings.length(x), width=3, fill="0"),
    "to_number": lambda tf, x: tf.strings.to_number(tf.strings.as_string(tf.strings.length(x))),
    "length": lambda tf, x: tf.strings.length(x, "UTF8_CHAR"),
    "case": lambda tf, x: (tf.strings.lower(x), tf.strings.upper(x, "utf-8")),
    "strip": lambda tf, x: tf.strings.strip(x),
    "substr": lambda tf, x: tf.strings.substr(x, 0, 8, "UTF8_CHAR"),
    "match": lambda tf, x: tf.strings.regex_full_match(x, tf.constant(".*b.*")),
    "replace": lambda tf, x: tf.strings.regex_replace(x, "[[:punct:]]+", r" \0"),
    "hash": lambda tf, x: (
        tf.strings.to_hash_bucket(x, 97),
        tf.strings.to_hash_bucket_fast(x, 97),
        tf.strings.to_hash_bucket_strong(x, 97, [1, 2]),
    ),
    "base64": lambda tf, x: tf.io.decode_base64(tf.io.encode_base64(x, pad=True)),
    "join": lambda tf, x: tf.strings.join([x, x], "+"),
    "split": lambda tf, x: (tf.strings.split(x), tf.strings.split(x, " ", 1)),
    "bytes_split": lambda tf, x: tf.strings.bytes_split(x),
    "decode": lambda tf, x: tf.strings.unicode_decode_with_offsets(x, "UTF-8"),
    "characters": lambda tf, x: (
        tf.strings.unicode_split(x, "UTF-8"),
        tf.strings.unicode_split_with_offsets(x, "UTF-8"),
    ),
    "encode": lambda tf, x: tf.strings.unicode_encode(
        tf.strings.unicode_decode(x, "UTF-8"), "UTF-16-BE"
    ),
    "script": lambda tf, x: tf.strings.unicode_script(tf.strings.unicode_decode(x, "UTF-8")),
    "transcode": lambda tf, x: tf.strings.unicode_transcode(x, "UTF-8", "UTF-32-BE"),
    "ngrams": lambda tf, x: tf.strings.ngrams(tf.strings.split(x), [1, 2], pad_values=("<", ">")),
    "reduce_join": lambda tf, x: [
        tf.strings.reduce_join(tf.strings.split(x), axis, separator="|") for axis in (None, 0, -1)
    ],
}
INPUTS = {
    "scalar": lambda tf: tf.constant(LINES[0]),
    "vector": lambda tf: tf.constant(LINES),
    "matrix": lambda tf: tf.constant([LINES, LINES[::-1]]),
    "ragged": lambda tf: tf.ragged.constant([LINES, [], LINES[:1]]),
}


def listed(tf, results):
    return [
        (x.dtype, x.shape, x.to_list()) if isinstance(x, tf.RaggedTensor) else x
        for x in tf.nest.flatten(results)
    ]


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", ON_STRINGS)
def test_eager(name, kind):
    assert_same_result(lambda tf: listed(tf, ON_STRINGS[name](tf, INPUTS[kind](tf))))


def test_in_a_function_with_open_sizes():
    def program(tf):
        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
        def everything(x):
            return {name: function(tf, x) for name, function in ON_STRINGS.items()}

        return [listed(tf, everything(tf.constant(lines))) for lines in (LINES, LINES[2:])]

    assert_same_result(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda tf: tf.strings.ngrams([["a", "b"], ["c", "d"]], 3, "", "P", 1),
        lambda tf: tf.strings.ngrams(["a"], 3, preserve_short_sequences=True),
        lambda tf: tf.strings.unicode_encode([[[97, 98]], [[99, 0x416]]], "UTF-8"),
        lambda tf: tf.strings.reduce_join([["a", "b"], ["c", "d"]], keepdims=True),
        lambda tf: tf.strings.reduce_join(tf.ragged.constant([["a", "b"], ["c"]]), 1, True),
        lambda tf: tf.strings.reduce_join(tf.ragged.constant([[["a"], ["b", "c"]], []]), [1, 2]),
        lambda tf: tf.strings.reduce_join(tf.ragged.constant([[["a"], ["b", "c"]], []]), 1),
        lambda tf: tf.strings.unsorted_segment_join(["a", "b", "c"], [1, 0, 1], 2, " "),
        lambda tf: tf.strings.join([["a"], "b"], separator=b"\xff"),
        lambda tf: tf.strings.split(tf.constant([], tf.string)),
        lambda tf: tf.strings.format("{} and {}", (tf.range(9), tf.constant("a"))),
        lambda tf: tf.strings.format("<{}>", tf.ragged.constant([[1, 2, 3, 4], []]), summarize=1),
        lambda tf: tf.strings.format("{} {}", [tf.ragged.constant([["it's"], []]), 1]),
        lambda tf: tf.compat.v1.string_split(["a,b;;c", ""], ",;"),
        lambda tf: tf.compat.v1.strings.split("a  b"),
        lambda tf: tf.compat.v1.reduce_join([["a", "b"]], 1, True),
        lambda tf: tf.compat.v1.string_to_number("1"),
        lambda tf: tf.fingerprint([["a", "b"], ["c", ""]]),
        lambda tf: tf.strings.unicode_script(np.arange(0, 0x1000, 16, np.int32)),
    ],
)
def test_other_arguments(program):
    assert_same_result(lambda tf: listed(tf, program(tf)))


@pytest.mark.parametrize(
    "program",
    [
        lambda tf: tf.strings.ngrams(["a"], 0),
        lambda tf: tf.strings.ngrams(["a"], 2, padding_width=1),
        lambda tf: tf.strings.unicode_encode(97, "UTF-8"),
        lambda tf: tf.strings.format("{} {}", [1]),
        lambda tf: tf.strings.length(tf.constant(1)),
        lambda tf: tf.strings.length("a", "WORD"),
        lambda tf: tf.strings.regex_replace("a", "(", ""),
    ],
)
def test_bad_input(program):
    assert_same_error(program)
