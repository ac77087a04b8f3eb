"""The messages of which training examples are made."""

from headrace.formats.protos import message_class

__all__ = [
    "BytesList",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "Int64List",
    "SequenceExample",
]

BytesList = message_class("example", "BytesList")
Example = message_class("example", "Example")
Feature = message_class("example", "Feature")
FeatureList = message_class("example", "FeatureList")
FeatureLists = message_class("example", "FeatureLists")
Features = message_class("example", "Features")
FloatList = message_class("example", "FloatList")
Int64List = message_class("example", "Int64List")
SequenceExample = message_class("example", "SequenceExample")
