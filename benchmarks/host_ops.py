"""Times text, parsing, lookup, sparse and ragged functions beside TensorFlow, on random data.

    python benchmarks/host_ops.py [PATTERN] [--rows 2000] [--cpu-time]

Unlike the op sweep, whose large cases repeat a few values, this has rows that differ in length and
content. A ratio is Headrace's time over TensorFlow's, so less is better. It needs real TensorFlow.
"""

import argparse
import os
import re
import statistics
import time
import timeit
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import headrace

WIDTH, VOCABULARY = 10, 5000


def make_data(rows: int) -> dict[str, Any]:
    """Rows of up to 2 * WIDTH words, and the same as numbers and as records."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyzABC,.é")
    spelled = {"".join(rng.choice(letters, rng.integers(1, 12))) for _ in range(VOCABULARY)}
    vocabulary = np.array([word.encode() for word in sorted(spelled)], object)
    lengths = rng.integers(0, 2 * WIDTH, rows)
    ids = rng.integers(0, len(vocabulary), lengths.sum())
    floats = rng.normal(size=len(ids)).astype(np.float32)
    parts = [np.split(x, lengths.cumsum()[:-1]) for x in (vocabulary[ids], ids, floats)]
    examples, sequences = [], []
    for words, numbers, weights in zip(*parts, strict=True):
        features = {
            "words": {"bytes_list": {"value": list(words)}},
            "ids": {"int64_list": {"value": numbers}},
            "weights": {"float_list": {"value": weights}},
            "label": {"int64_list": {"value": [len(words)]}},
        }
        examples.append(headrace.train.Example(features={"feature": features}))
        steps = {"ids": {"feature": [{"int64_list": {"value": [n]}} for n in numbers]}}
        sequences.append(headrace.train.SequenceExample(feature_lists={"feature_list": steps}))
    return {
        "vocabulary": vocabulary,
        "lengths": lengths,
        "ids": ids,
        "floats": floats,
        "words": vocabulary[ids],
        "lines": [b" ".join(words) for words in parts[0]],
        "decimals": [b"%.5f" % x for x in floats],
        "csv": [b"%d,%.4f,w%d,%.2f" % (n, x, n, -x) for n, x in zip(ids, floats, strict=True)],
        "examples": [x.SerializeToString() for x in examples],
        "sequences": [x.SerializeToString() for x in sequences],
        "order": rng.permutation(rows),
        "embeddings": rng.normal(size=(len(vocabulary), 32)).astype(np.float32),
    }


def cases(tf: Any, data: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    d = SimpleNamespace(**{name: tf.constant(value) for name, value in data.items()})
    io, sparse, strings = tf.io, tf.sparse, tf.strings
    words, ids, floats = (
        tf.RaggedTensor.from_row_lengths(x, d.lengths) for x in (d.words, d.ids, d.floats)
    )
    sparse_words, sparse_ids, sparse_floats = (x.to_sparse() for x in (words, ids, floats))
    others = tf.gather(ids, d.order).to_sparse()
    other_floats = tf.gather(floats, d.order).to_sparse()
    dense, dense_words = floats.to_tensor(), words.to_tensor()
    codes, encoded = strings.unicode_decode(d.lines, "UTF-8"), io.encode_base64(d.lines)
    numbers = tf.range(len(d.vocabulary), dtype=tf.int64)
    by_word, by_number = (
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, numbers), -1)
        for keys in (d.vocabulary, numbers)
    )
    mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    kinds = {"words": tf.string, "ids": tf.int64, "weights": tf.float32}
    as_sparse, as_ragged = (
        {key: feature(dtype) for key, dtype in kinds.items()}
        for feature in (io.VarLenFeature, io.RaggedFeature)
    )
    steps = {"ids": io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    return {
        "strings.as_string of integers": lambda: strings.as_string(d.ids),
        "strings.as_string of floats": lambda: strings.as_string(d.floats),
        "strings.to_number": lambda: strings.to_number(d.decimals),
        "strings.length": lambda: strings.length(d.words),
        "strings.length in characters": lambda: strings.length(d.words, "UTF8_CHAR"),
        "strings.lower": lambda: strings.lower(d.words),
        "strings.lower in UTF-8": lambda: strings.lower(d.words, "utf-8"),
        "strings.strip": lambda: strings.strip(d.words),
        "strings.substr": lambda: strings.substr(d.words, 0, 3),
        "strings.join": lambda: strings.join([d.words, d.words], "-"),
        "strings.reduce_join": lambda: strings.reduce_join(dense_words, 1),
        "strings.reduce_join of ragged": lambda: strings.reduce_join(words, 1),
        "strings.split": lambda: strings.split(d.lines),
        "strings.split at a separator": lambda: strings.split(d.lines, " "),
        "strings.bytes_split": lambda: strings.bytes_split(d.lines),
        "strings.ngrams": lambda: strings.ngrams(words, 2),
        "strings.regex_full_match": lambda: strings.regex_full_match(d.words, "[a-z]+"),
        "strings.regex_replace of a class": lambda: strings.regex_replace(d.lines, "[,.!?]", ""),
        "strings.regex_replace of a run": lambda: strings.regex_replace(d.lines, r"\s+", " "),
        "strings.regex_replace of groups": lambda: strings.regex_replace(d.lines, "(.)é", r"\1"),
        "strings.to_hash_bucket": lambda: strings.to_hash_bucket(d.words, 1000),
        "strings.to_hash_bucket_fast": lambda: strings.to_hash_bucket_fast(d.words, 1000),
        "strings.to_hash_bucket_strong": lambda: strings.to_hash_bucket_strong(d.words, 9, [1, 2]),
        "strings.unicode_decode": lambda: strings.unicode_decode(d.lines, "UTF-8"),
        "strings.unicode_decode_with_offsets": lambda: strings.unicode_decode_with_offsets(
            d.lines, "UTF-8"
        ),
        "strings.unicode_encode": lambda: strings.unicode_encode(codes, "UTF-8"),
        "strings.unicode_split": lambda: strings.unicode_split(d.lines, "UTF-8"),
        "strings.unicode_transcode": lambda: strings.unicode_transcode(d.words, "UTF-8", "UTF-8"),
        "strings.unicode_script": lambda: strings.unicode_script(codes.values),
        "equal of strings": lambda: tf.equal(dense_words, ""),
        "fingerprint": lambda: tf.fingerprint(dense),
        "unique of strings": lambda: tf.unique(d.words),
        "unique of integers": lambda: tf.unique(d.ids),
        "unique of floats": lambda: tf.unique(d.floats),
        "io.encode_base64": lambda: io.encode_base64(d.lines),
        "io.decode_base64": lambda: io.decode_base64(encoded),
        "io.decode_csv": lambda: io.decode_csv(d.csv, [0, 0.0, "", 0.0]),
        "io.decode_raw": lambda: io.decode_raw(d.words, tf.uint8, fixed_length=8),
        "io.parse_example as sparse": lambda: io.parse_example(d.examples, as_sparse),
        "io.parse_example as ragged": lambda: io.parse_example(d.examples, as_ragged),
        "io.parse_sequence_example": lambda: io.parse_sequence_example(d.sequences, None, steps),
        "lookup of strings": lambda: by_word.lookup(d.words),
        "lookup of integers": lambda: by_number.lookup(d.ids),
        "lookup's insert": lambda: mutable.insert(d.words, d.ids),
        "sparse.to_dense": lambda: sparse.to_dense(sparse_floats),
        "sparse.from_dense": lambda: sparse.from_dense(dense),
        "sparse.reorder": lambda: sparse.reorder(sparse_floats),
        "sparse.transpose": lambda: sparse.transpose(sparse_floats),
        "sparse.reshape": lambda: sparse.reshape(sparse_floats, [-1, len(d.order)]),
        "sparse.fill_empty_rows": lambda: sparse.fill_empty_rows(sparse_ids, 0),
        "sparse.slice": lambda: sparse.slice(sparse_floats, [0, 1], [len(d.order), WIDTH]),
        "sparse.concat": lambda: sparse.concat(1, [sparse_floats, other_floats]),
        "sparse.add": lambda: sparse.add(sparse_floats, other_floats),
        "sparse.maximum": lambda: sparse.maximum(sparse_floats, other_floats),
        "sparse.reduce_sum": lambda: sparse.reduce_sum(sparse_floats, 1),
        "sparse.softmax": lambda: sparse.softmax(sparse_floats),
        "sparse.sparse_dense_matmul": lambda: sparse.sparse_dense_matmul(
            sparse_floats, d.embeddings[: dense.shape[1]]
        ),
        "sparse.cross": lambda: sparse.cross([sparse_words, dense_words[:, :2]]),
        "sparse.cross_hashed": lambda: sparse.cross_hashed([sparse_words, dense_words[:, :2]]),
        "nn.embedding_lookup_sparse": lambda: tf.nn.embedding_lookup_sparse(
            d.embeddings, sparse_ids, None
        ),
        "sets.intersection": lambda: tf.sets.intersection(sparse_ids, others),
        "sets.union": lambda: tf.sets.union(sparse_words, sparse_words),
        "sets.size": lambda: tf.sets.size(sparse_ids),
        "edit_distance": lambda: tf.edit_distance(sparse_ids, others),
        "ragged.range": lambda: tf.ragged.range(d.lengths),
        "ragged to_tensor": floats.to_tensor,
        "ragged to_sparse": floats.to_sparse,
        "ragged from_tensor": lambda: tf.RaggedTensor.from_tensor(dense, d.lengths),
        "ragged gather": lambda: tf.gather(floats, d.order),
        "ragged slice": lambda: floats[:, :5],
        "ragged concat": lambda: tf.concat([floats, floats], 1),
        "ragged reduce_sum": lambda: tf.reduce_sum(floats, 1),
    }


def least_times(calls: list[Callable[[], Any]], clock: Callable[[], float]) -> list[float]:
    """The systems take turns, so that a busy moment falls on both."""
    turns = [[min(timeit.repeat(call, "", clock, 3, 1)) for call in calls] for _ in range(3)]
    return list(map(min, zip(*turns, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--rows", type=int, nargs="+", default=[32, 2000])
    parser.add_argument("--cpu-time", action="store_true", help="for busy machines")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    clock = time.process_time if options.cpu_time else time.perf_counter
    sizes = [(cases(headrace, x), cases(tensorflow, x)) for x in map(make_data, options.rows)]
    heads = (f"{f'{rows} rows: ratio':>20}{'µs':>8}{'TF µs':>8}" for rows in options.rows)
    print(f"{'':36}{''.join(heads)}")
    ratios = []
    for name in filter(re.compile(options.pattern).search, sizes[0][0]):
        times = [least_times([system[name] for system in size], clock) for size in sizes]
        ratios += [ours / theirs for ours, theirs in times]
        cells = (f"{a / b:20.2f}{a * 1e6:8.0f}{b * 1e6:8.0f}" for a, b in times)
        print(f"{name:36}{''.join(cells)}", flush=True)
    mean, slow = statistics.geometric_mean(ratios), sum(ratio > 2 for ratio in ratios)
    print(f"Geometric mean of {len(ratios)} ratios: {mean:.2f}; {slow} above 2")


if __name__ == "__main__":
    main()
