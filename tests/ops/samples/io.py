import gzip
import zlib

import numpy as np

import headrace as tf
from headrace.core.errors import DataLossError, InvalidArgumentError, NotFoundError
from ops.sample import Sample, normal

NONE = np.array([], object)
REQUIRED = np.array([], np.float32)


def lists(**values: list) -> dict:
    kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    return {key: {kinds[type(items[0])]: {"value": items}} for key, items in values.items()}


def example(**values: list) -> bytes:
    return tf.train.Example(features={"feature": lists(**values)}).SerializeToString()


def sequence(*steps: list, **context: list) -> bytes:
    feature_list = {"s": {"feature": [lists(s=step)["s"] for step in steps]}}
    return tf.train.SequenceExample(
        context={"feature": lists(**context)}, feature_lists={"feature_list": feature_list}
    ).SerializeToString()


def summary(tag: str) -> bytes:
    return tf.compat.v1.Summary(value=[{"tag": tag, "simple_value": 1}]).SerializeToString()


RECORDS = [example(x=[1.0, 2.0], n=[3, -4], t=[b"a"]), example(x=[5.0, 6.0], t=[b"", b"bc"])]
OLDER = {"dense_defaults": [REQUIRED], "sparse_types": ["int64"], "dense_shapes": [[2]]}
NEWEST = {
    **OLDER,
    "names": NONE,
    "sparse_keys": ["n"],
    "dense_keys": ["x"],
    "ragged_keys": ["t"],
    "num_sparse": 1,
    "ragged_value_types": ["string"],
    "ragged_split_types": ["int32"],
}
SEQUENCES = {
    **dict.fromkeys(("debug_name", "context_sparse_keys", "context_ragged_keys"), NONE),
    **dict.fromkeys(("feature_list_sparse_keys", "feature_list_ragged_keys"), NONE),
    "context_dense_keys": ["x"],
    "context_dense_defaults": [REQUIRED],
    "context_dense_shapes": [[]],
    "feature_list_dense_keys": ["s"],
    "Nfeature_list_dense": 1,
    "feature_list_dense_types": ["int64"],
    "feature_list_dense_shapes": [[2]],
    "feature_list_dense_missing_assumed_empty": [False],
}
COLUMNS = [np.array([7], np.int32), REQUIRED, np.array([b"none"], object)]
PROTO = tf.make_tensor_proto([[1, 2], [3, 4]]).SerializeToString()
FIELDS = {
    "message_type": "tensorflow.TensorProto",
    "field_names": ["dtype", "tensor_shape", "float_val"],
}
BAD = InvalidArgumentError

SAMPLES = (
    Sample("ParseExampleV2", serialized=RECORDS, **NEWEST),
    Sample("ParseExampleV2", serialized=RECORDS * 20, **NEWEST, about="a large batch"),
    Sample("ParseExampleV2", serialized=NONE, **NEWEST, about="no records"),
    Sample("ParseExampleV2", serialized=[example(x=[1.0])], **NEWEST, raises=BAD),
    Sample("ParseExampleV2", serialized=[RECORDS], **NEWEST, raises=BAD),
    Sample(
        "ParseExample", serialized=RECORDS, names=NONE, sparse_keys=["n"], dense_keys=["x"], **OLDER
    ),
    Sample(
        "ParseSingleExample",
        serialized=RECORDS[0],
        num_sparse=1,
        sparse_keys=["n"],
        dense_keys=["x"],
        **OLDER,
    ),
    Sample(
        "ParseSequenceExampleV2",
        serialized=[sequence([1, 2], [3, 4], x=[0.5]), sequence([5, 6], x=[1.5])],
        **SEQUENCES,
    ),
    Sample("ParseSequenceExampleV2", serialized=[sequence([1], x=[0.5])], **SEQUENCES, raises=BAD),
    Sample(
        "DecodeJSONExample",
        json_examples=['{"features": {"feature": {"a": {"int64List": {"value": [1, 2]}}}}}'],
    ),
    Sample("DecodeJSONExample", json_examples=["{"], raises=BAD),
    Sample("DecodeCSV", records=["1,2.5,a", ", -3e2 ,"], record_defaults=COLUMNS),
    Sample("DecodeCSV", records=[['"1",2,"a,""b""\n"']], record_defaults=COLUMNS, about="quotes"),
    Sample(
        "DecodeCSV",
        records='1;2;"a',
        record_defaults=COLUMNS,
        field_delim=";",
        use_quote_delim=False,
    ),
    Sample(
        "DecodeCSV",
        records=["x,NA,2,y,NA,z"],
        record_defaults=COLUMNS,
        na_value="NA",
        select_cols=[1, 2, 4],
    ),
    *(
        Sample("DecodeCSV", records=[line], record_defaults=COLUMNS, raises=BAD, about=repr(line))
        for line in (
            "",
            "1,2",
            "1,2,3,4",
            "1,,a",
            "1.5,2,a",
            '1,2,a"b',
            '1,2,"a"b',
            "9999999999,2,a",
        )
    ),
    Sample("DecodeRaw", bytes=[b"\1\0\0\1", b"abc\0"], out_type="int16"),
    Sample("DecodeRaw", bytes=b"abcdefgh", out_type="float32", little_endian=False),
    Sample("DecodeRaw", bytes=b"abcdefgh", out_type="complex64", little_endian=False),
    Sample("DecodeRaw", bytes=[b"", b""], out_type="uint8", about="empty"),
    Sample("DecodeRaw", bytes=[b"ab", b"a"], out_type="uint8", raises=BAD),
    Sample("DecodeRaw", bytes=b"abc", out_type="int16", raises=BAD),
    Sample("DecodePaddedRaw", input_bytes=[b"a", b"abcdef"], fixed_length=4, out_type="int16"),
    Sample("DecodePaddedRaw", input_bytes=[b"a"], fixed_length=3, out_type="int16", raises=BAD),
    Sample("DecodeCompressed", bytes=[gzip.compress(b"ab", mtime=0)], compression_type="GZIP"),
    Sample("DecodeCompressed", bytes=zlib.compress(b"ab\0"), compression_type="ZLIB"),
    Sample("SerializeTensor", tensor=normal(2, 3)),
    Sample("SerializeTensor", tensor=normal(), about="a scalar"),
    Sample("ParseTensor", serialized=PROTO, out_type="int32"),
    Sample("ParseTensor", serialized=PROTO, out_type="float32", raises=BAD),
    Sample("ParseTensor", serialized=b"\xff", out_type="float32", raises=BAD),
    Sample(
        "DecodeProtoV2", bytes=[PROTO, b""], **FIELDS, output_types=["int32", "string", "float32"]
    ),
    Sample(
        "DecodeProtoV2",
        bytes="dtype: DT_HALF float_val: [1, 2]",
        **FIELDS,
        output_types=["int32", "string", "float64"],
        message_format="text",
    ),
    Sample(
        "DecodeProtoV2",
        bytes=RECORDS[1][2:],
        message_type="tensorflow.Features",
        field_names=["feature"],
        output_types=["string"],
        unlike_tensorflow="maps have no order",
    ),
    Sample(
        "DecodeProtoV2",
        bytes=b"\xff",
        **FIELDS,
        output_types=["int32", "string", "float32"],
        raises=DataLossError,
    ),
    Sample("DecodeProtoV2", bytes=PROTO, **FIELDS, output_types=["string"] * 3, raises=BAD),
    Sample(
        "EncodeProto",
        sizes=[[1, 1, 2]],
        values=[[[3]], [[b"\x18\x01"]], [[0.5, 2.0, 9.0]]],
        **FIELDS,
    ),
    Sample(
        "EncodeProto", sizes=[[1, 0, 2]], values=[[[3]], [[b""]], [[0.5]]], **FIELDS, raises=BAD
    ),
    Sample("ReadFile", filename=__file__),
    Sample("ReadFile", filename=__file__ + ".absent", raises=NotFoundError),
    Sample("MatchingFiles", pattern=__file__.replace("io.py", "[i-n]*.py")),
    Sample("ScalarSummary", tags=["a", "b"], values=normal(2)),
    Sample("ScalarSummary", tags="a", values=normal(2), raises=BAD),
    Sample("HistogramSummary", tag="h", values=[0.0, 1.0, -2.0, 1.0, 0.25]),
    Sample("HistogramSummary", tag="h", values=REQUIRED, about="empty"),
    Sample("HistogramSummary", tag="h", values=[np.nan], raises=BAD),
    Sample("ImageSummary", tag="i", tensor=normal(2, 3, 3, 1), unlike_tensorflow="PNGs vary"),
    Sample(
        "ImageSummary",
        tag="i",
        tensor=normal(2, 3, 3, 2),
        raises=BAD,
        unlike_tensorflow="it needs a graph",
    ),
    Sample("AudioSummaryV2", tag="a", tensor=normal(2, 4), sample_rate=8000.0),
    Sample("AudioSummaryV2", tag="a", tensor=normal(2, 4, 2), sample_rate=10.0, max_outputs=1),
    Sample("TensorSummaryV2", tag="t", tensor=normal(2), serialized_summary_metadata=b""),
    Sample("MergeSummary", inputs=[summary("a"), summary("b")]),
    Sample("MergeSummary", inputs=[summary("a"), summary("a")], raises=BAD),
    Sample("ShardedFilename", basename="model", shard=2, num_shards=11),
    Sample("ShardedFilespec", basename="model", num_shards=11),
)
