"""tf.compat.v1.python_io: reading and writing TFRecord files."""

from headrace.api.compat.v1.io import TFRecordCompressionType, TFRecordOptions, tf_record_iterator
from headrace.api.io import TFRecordWriter

__all__ = ["TFRecordCompressionType", "TFRecordOptions", "TFRecordWriter", "tf_record_iterator"]
