"""String, sparse, set and ragged kernels against TensorFlow's, on random and awkward input.

Many choose their method by the size or the contents of their input, so each gets several of both.
"""

import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

import headrace
from headrace.ops import regex
from parity import assert_same, assert_same_error, assert_same_result

CLEAN = [b"a", b"b", b"Z", b"7", b" ", b"  ", b",", b"-", b"\n", b"\t", b"\0", "é".encode(), b"\\"]
CLEAN += ["😊".encode(), "\ufffd".encode(), b"<br />", b"_", b"]"]
BROKEN = [*CLEAN, b"\xff", b"\xe2\x82", b"\x80", b"\v", b"\r"]


@pytest.fixture(params=[0, 1, 7, 400])
def size(request):
    return request.param


@pytest.fixture
def rng(size):
    return np.random.default_rng(size)


def texts(rng, size, pieces=BROKEN):
    """Short strings, some of them empty, and among many a long one."""
    lengths = rng.integers(0, 7, size)
    lengths[100:101] = 3000
    pieces = np.array(pieces, object)
    return np.array([b"".join(rng.choice(pieces, n)) for n in lengths], object)


def splits(rng, size):
    return np.sort([0, size, *rng.integers(0, size + 1, size // 4 + 1)])


def sparse(rng, size, shape, values):
    places = np.sort(rng.choice(np.prod(shape), size, replace=False))
    return np.stack(np.unravel_index(places, shape), 1), values, np.array(shape)


def check(name, compare=assert_same_result, **arguments):
    def program(tf):
        def given(x):
            if isinstance(x, np.ndarray):
                return tf.constant(x, tf.string if x.dtype == object else None)
            return list(map(given, x)) if isinstance(x, list) else x

        results = getattr(tf.raw_ops, name)(**{key: given(x) for key, x in arguments.items()})
        return tf.nest.flatten(results)

    compare(program)


@pytest.mark.parametrize("pieces", [CLEAN, BROKEN], ids=["clean", "broken"])
def test_strings(rng, size, pieces):
    x = texts(rng, size, pieces)
    check("StringLength", input=x, unit="UTF8_CHAR")
    check("StringJoin", inputs=[x, np.array(b"\0", object), x[::-1]], separator="-")
    check("ReduceJoin", inputs=np.tile(x, (2, 3, 1)), reduction_indices=[2, 0], separator="-")
    check("StringToHashBucket", string_tensor=np.tile(x, 3), num_buckets=1 << 62)
    check("StringToHashBucketStrong", input=x, num_buckets=(1 << 62) + 1, key=[3, 4])
    check("DecodePaddedRaw", input_bytes=x, fixed_length=6, out_type="int16")
    for pad in False, True:
        check("EncodeBase64", input=x, pad=pad)
        check("DecodeBase64", input=headrace.io.encode_base64(x, pad).numpy())
    for stops in "", " ", ", \0":
        check("StringSplit", input=x, delimiter=stops)
        check("StringSplit", input=x, delimiter=stops, skip_empty=False)
        check("StringSplitV2", input=x, sep=stops)
    longer = x + np.array(b"ab\0", object)
    for start, length in (0, 2), (3, 0), (1, -1), (-3, 2), (-2, 2), (-1, 9), (4, 1):
        check("Substr", assert_same, input=longer, pos=start, len=length)


@pytest.mark.parametrize(
    "text", ["Y", "YQ=", "YQ===", "YWI==", "YWJj=", "Y===", "=", "Y=Q=", "YQ\n", "Y Q", "YQ==YQ=="]
)
def test_malformed_base64_is_refused(text):
    with pytest.raises(headrace.errors.InvalidArgumentError, match=re.escape(repr(text))):
        headrace.io.decode_base64(["YQ==", text, "YWI"])


def test_numbers_as_text(rng, size):
    floats = rng.normal(size=size) * 10.0 ** rng.integers(-9, 9, size)
    floats[3:5] = [-np.inf, np.nan][: len(floats[3:5])]
    check("AsString", input=floats, width=12, fill="0", precision=3)
    check("AsString", input=floats.astype(np.complex64), scientific=True)
    check("AsString", input=rng.integers(-(2**63), 2**63, size), width=21, fill="-")
    check("Fingerprint", data=np.tile(floats, (3, 1)).T, method="farmhash64")


def decimals(first):
    rng = np.random.default_rng(0)
    pairs = zip(rng.integers(0, 12, 500).tolist(), rng.normal(0, 100, 500), strict=True)
    return np.array([first.encode(), *(b"%.*f" % pair for pair in pairs)], object)


@pytest.mark.parametrize("first", ["-0.0", ".5", "5.", "1e3", " 1", "0.12345678901234567"])
def test_many_decimals_are_rounded_exactly(first):
    ours = headrace.strings.to_number(x := decimals(first), headrace.float64).numpy()
    assert ours.tobytes() == np.array(list(map(float, x))).tobytes()


@pytest.mark.parametrize("first", ["", "-", ".", "1-2", "1.2.3", "1 2", "1\0"])
def test_a_malformed_decimal_among_many(first):
    check("StringToNumber", assert_same_error, string_tensor=decimals(first))


@pytest.mark.parametrize("pad_width", [-1, 0, 2])
def test_n_grams(rng, size, pad_width):
    attrs = {"separator": "\0", "left_pad": "<\0", "right_pad": ">\0", "pad_width": pad_width}
    rows = {"data": texts(rng, size + 1), "data_splits": splits(rng, size + 1)}
    for widths in [2], [3, 1, 5], [9]:
        for keep in False, pad_width >= 0:
            check(
                "StringNGrams", **rows, **attrs, ngram_widths=widths, preserve_short_sequences=keep
            )


@pytest.mark.parametrize("pieces", [CLEAN, BROKEN], ids=["clean", "broken"])
@pytest.mark.parametrize(
    "repair",
    [
        {},
        {"errors": "ignore", "replace_control_characters": True},
        {"errors": "strict"},
        {"replacement_char": 63},
        {"replace_control_characters": True},
    ],
    ids=str,
)
def test_unicode(rng, size, pieces, repair):
    given = {"input": texts(rng, size, pieces), "input_encoding": "UTF-8", **repair}
    check("UnicodeDecode", assert_same, **given)
    check("UnicodeDecodeWithOffsets", assert_same, **given)
    check("UnicodeTranscode", assert_same, **given, output_encoding="UTF-16-BE")


def test_code_points(rng, size):
    codes = rng.choice([0, 97, 0x416, 0x4E2D, 0xD800, 0x1F60A, 0x110000, -1], size).astype("i4")
    check("UnicodeScript", input=codes)
    for errors in "replace", "ignore":
        rows = {"input_values": codes, "input_splits": splits(rng, size)}
        check("UnicodeEncode", **rows, output_encoding="UTF-8", errors=errors)


PLAIN = [r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""", r"\s+", "<br />", "[^a-z ]", "([,é])"]
PLAIN += [r"(.)(\W\d*)", "a|ab|é+", r"(\S|,-)", "[-a][b-]", r"[\s\d]+", "a*", "s3://.*", ""]
OTHERS = [r"\pL+", "^a", "a$", r"\b", "[[:alpha:]]", "(a|a)(a|a)b", "a+b", "(ab)+", "(?i)z", "a{2}"]
OTHERS += ["[a&&b]", "[+--]", "[]a]", r"[^\S]", "a+?", "(a+)(b)"]


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("pattern", PLAIN + OTHERS)
def test_regular_expressions(pattern):
    assert (regex._plain(pattern.encode()) is not None) == (pattern in PLAIN)
    rng = np.random.default_rng(0)
    rewrites = ["", r"\\<\0é>", *[r"\1"][: regex.compiled(pattern.encode()).groups]]
    for x in texts(rng, 80, CLEAN), texts(rng, 30, [b"a", b"\v"]), texts(rng, 30, [b"a", b"\xff"]):
        check("RegexFullMatch", input=x, pattern=pattern)
        for rewrite, everywhere in zip(rewrites, [False, True, True], strict=False):
            given = {"pattern": pattern, "rewrite": rewrite, "replace_global": everywhere}
            check("RegexReplace", input=x, **given)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_any_plain_pattern_means_what_it_does_to_re2():
    rng, found = np.random.default_rng(0), 0
    pieces = [*"ab[[]]^--()|*+.&~,é ", r"\s", r"\W", r"\]", r"\-", r"\\", r"\n", "[a-z]"]
    x = texts(rng, 30, CLEAN)
    for _ in range(2000):
        pattern = "".join(rng.choice(pieces, rng.integers(1, 7))).encode()
        with suppress(headrace.errors.InvalidArgumentError):
            if regex._plain(pattern):
                found += 1
                matches = [regex.compiled(pattern).fullmatch(text) is not None for text in x]
                assert regex._matches(x, pattern).tolist() == matches, pattern
                replaced = list(map(regex._replacer(pattern, rb"<\0>", True), x))
                assert regex._replaced(x, pattern, rb"<\0>", True).tolist() == replaced, pattern
    assert found > 300


def test_csv(rng, size):
    def line(fields):
        return b",".join(rng.choice(np.array(options, object)) for options in fields)

    defaults = [np.array([7]), np.array([0.5]), np.array([b"d\0"], object)]
    for words in [b"a", b"b\0", b"\xff"], [b"a", b"", b"NA", b'"x,""y"']:
        fields = [b"1", b"-20", b""], [b"1e3", b"-.5", b"NA"], words
        x = np.array([line(fields) for _ in range(size)], object)
        check("DecodeCSV", records=x, record_defaults=defaults, na_value="NA")
        check("DecodeCSV", records=x, record_defaults=defaults[::2], select_cols=[0, 2])
    for uneven in [b"1,2", b"1,2,a,b"], [b"1,2,a,\n,1", b"2"]:
        check("DecodeCSV", assert_same, records=np.array(uneven, object), record_defaults=defaults)


def members(rng, size):
    """Vectors in which values repeat: of strings, and of integers that are near or far apart."""
    pools = [texts(rng, 9), np.arange(-128, 128, 15, "i1"), rng.integers(-(2**63), 2**63, 9)]
    return [rng.choice(pool, size) for pool in pools]


def test_unique(rng, size):
    floats = rng.choice(np.array([0.0, -0.0, 1.5, -2, np.inf], "f"), size)
    for x in *members(rng, size), floats, np.where(floats < 0, np.nan, floats), floats > 0:
        check("UniqueWithCounts", x=x)
        rows = np.stack([x, x[::-1]], 1)
        check("UniqueWithCountsV2", x=rows, axis=[0])
        check("UniqueV2", x=rows.T[None], axis=[2])


def test_lookups(rng, size):
    for keys in np.arange(-5, 90, 3), rng.integers(-(2**63), 2**63, 30), np.array([2**63 - 1]):
        wanted = rng.choice([*keys, -6, 0, 89, 90, -(2**63), 2**63 - 1], (2, size))

        def program(tf, keys=keys, wanted=wanted):
            entries = tf.lookup.KeyValueTensorInitializer(keys, [b"%d\0" % key for key in keys])
            return tf.lookup.StaticHashTable(entries, b"\0").lookup(tf.constant(wanted))

        assert_same_result(program)


def named(prefix, parts):
    return dict(zip((f"{prefix}{x}" for x in ("indices", "values", "shape")), parts, strict=True))


@pytest.mark.parametrize("shape", [(150, 6), (5, 20, 9)], ids=str)
def test_sets_and_edits(rng, size, shape):
    for x, y in zip(members(rng, size), members(np.random.default_rng(size), size), strict=True):
        a, b = sparse(rng, size, shape, x), sparse(rng, size // 2, shape, y[: size // 2])
        check("SetSize", **named("set_", a))
        for operation in "a-b", "b-a", "intersection", "union":
            second = named("set2_", b) | {"set_operation": operation}
            check("SparseToSparseSetOperation", **named("set1_", a), **second)
            if size:
                check("DenseToSparseSetOperation", set1=rng.choice(y, (*shape[:-1], 2)), **second)
        for normalize in False, True:
            pair = named("hypothesis_", a) | named("truth_", b)
            check("EditDistance", **pair, normalize=normalize)


def test_edit_distances_of_very_different_lengths():
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 5, (2, 500))
    lengths[:, 7], lengths[0, 9], lengths[1, 11] = 300, 90, 40
    values = [rng.integers(0, 3, each.sum()) for each in lengths]

    def program(tf):
        rows = map(tf.RaggedTensor.from_row_lengths, values, lengths)
        return tf.edit_distance(*(x.to_sparse() for x in rows), normalize=False)

    assert_same_result(program)


@pytest.mark.parametrize("shape", [(150, 6), (5, 20, 9)], ids=str)
def test_sparse_tensors(rng, size, shape):
    a, b = (sparse(rng, size, shape, rng.integers(-3, 4, size).astype("f")) for _ in range(2))
    order, pair = rng.permutation(size), named("a_", a) | named("b_", b)
    shuffled = a[0][order], a[1][order], a[2]
    check("SparseAdd", **pair, thresh=np.float32(1.5))
    check("SparseSparseMaximum", **pair)
    check("SparseSparseMinimum", **pair)
    check("SparseSoftmax", **named("sp_", a))
    check("SparseReorder", **named("input_", shuffled))
    check("SparseReorder", **named("input_", (*shuffled[:2], a[2] << 40)))
    check("SparseSlice", **named("", a), start=a[2] // 3, size=a[2] // 2)
    check(
        "SparseConcat", indices=[a[0], b[0]], values=[a[1], b[1]], shapes=[a[2]] * 2, concat_dim=1
    )
    for new in a[2], np.array([3, -1, 10]):
        check("SparseReshape", input_indices=a[0], input_shape=a[2], new_shape=new)
    for indices, values, sizes in a, shuffled:
        given = {"indices": indices, "values": values, "dense_shape": sizes}
        check("SparseFillEmptyRows", **given, default_value=9.0)
        given = {"sparse_indices": indices, "sparse_values": values, "output_shape": sizes}
        check("SparseToDense", assert_same, **given, default_value=9.0)
    for name in "SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse":
        for axes, keep in ([0], False), ([-1], True), ([1, 0], True):
            check(name, **named("input_", a), reduction_axes=axes, keep_dims=keep)


@pytest.mark.parametrize("width", [1, 400])
def test_sparse_segments(rng, size, width):
    data = rng.integers(-9, 9, (120, width)).astype("f")
    picks = {
        "indices": rng.integers(0, 120, size),
        "segment_ids": np.sort(rng.integers(0, 99, size)),
    }
    check("SparseSegmentSum", data=data, **picks)
    check("SparseSegmentMeanWithNumSegments", data=data, **picks, num_segments=110)
    if size:  # With no indices, TensorFlow leaves the gradient uninitialised.
        check("SparseSegmentSqrtNGrad", grad=data, **picks, output_dim0=130)


def test_crosses(rng, size):
    words, _, numbers = members(rng, size)
    a, b = sparse(rng, size, (150, 6), words), sparse(rng, size, (150, 3), numbers)
    features = dict(
        zip(["indices", "values", "shapes"], map(list, zip(a, b, strict=True)), strict=True)
    )
    features["dense_inputs"] = [texts(rng, 300).reshape(150, 2)]
    check("SparseCrossV2", **features, sep="\0")
    attrs = {"num_buckets": 0, "hash_key": 5, "out_type": "int64", "internal_type": "int64"}
    check("SparseCross", **features, hashed_output=True, **attrs)


def test_ragged_tensors(rng, size):
    inner = splits(rng, size)
    nested, values = [splits(rng, len(inner) - 1), inner], rng.normal(size=(size, 2))
    check("RaggedTensorToSparse", rt_nested_splits=nested, rt_dense_values=values)
    params = {"params_nested_splits": nested, "params_dense_values": values}
    for shape in (), (size,), (2, 3, size):
        indices = rng.integers(0, len(nested[0]) - 1, shape)
        check("RaggedGather", **params, indices=indices, OUTPUT_RAGGED_RANK=1 + len(shape))
    starts, limits = rng.integers(-9, 9, (2, size)).astype("i4") * 2**27
    check("RaggedRange", starts=starts, limits=limits, deltas=np.array(2**26, "i4"))
    check("RaggedRange", starts=np.array(0.5), limits=limits / 2**27, deltas=np.full(size, -0.75))


def test_one_long_string_does_not_widen_the_others():
    strings, x = headrace.strings, headrace.constant([b"a b"] * 2000 + [b"a" * 100_000])
    functions = [strings.split, strings.bytes_split, headrace.unique, headrace.io.encode_base64]
    functions += [lambda x: strings.to_hash_bucket(x, 9), lambda x: strings.length(x, "UTF8_CHAR")]
    functions += [lambda x: strings.unicode_decode_with_offsets(x, "UTF-8")]
    for function in functions:
        function(x)
        tracemalloc.start()
        function(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 << 20
