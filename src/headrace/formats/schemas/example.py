"""Training examples: named lists of bytes, floats or integers."""

from __future__ import annotations

ENUMS: dict[str, str] = {}

MESSAGES = {
    "BytesList": "1 value bytes[]",
    "FloatList": "1 value float[]",
    "Int64List": "1 value int64[]",
    "Feature": """1 bytes_list BytesList @kind; 2 float_list FloatList @kind;
        3 int64_list Int64List @kind""",
    "Features": "1 feature string->Feature",
    "FeatureList": "1 feature Feature[]",
    "FeatureLists": "1 feature_list string->FeatureList",
    "Example": "1 features Features",
    "SequenceExample": "1 context Features; 2 feature_lists FeatureLists",
    # The same message, as TensorFlow encodes it when it converts JSON.
    "JsonExample": "1 features JsonExample.Features",
    "JsonExample.Features": "1 feature string->JsonExample.Feature",
    "JsonExample.Feature": """1 bytes_list BytesList @kind; 2 float_list JsonExample.Floats @kind;
        3 int64_list JsonExample.Ints @kind""",
    "JsonExample.Floats": "1 value float[] unpacked",
    "JsonExample.Ints": "1 value int64[] unpacked",
}
