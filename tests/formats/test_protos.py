"""Our schemas and TensorProtos against TensorFlow's."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import headrace as tf
from headrace.core import dtypes
from headrace.formats.protos import message_class
from parity import assert_close, assert_same_error


def described(field):
    kind = field.message_type or field.enum_type
    oneof = field.containing_oneof
    return field.number, field.type, kind and kind.full_name, oneof and oneof.name


@pytest.mark.parametrize("group", ["graph", "config"])
def test_fields_are_tensorflows(group, reference):
    pool = reference.compat.v1.GraphDef.DESCRIPTOR.file.pool
    for name in import_module(f"headrace.formats.schemas.{group}").MESSAGES:
        ours = message_class(group, name)
        theirs = pool.FindMessageTypeByName(f"tensorflow.{name}")
        for field in ours.DESCRIPTOR.fields:
            other = theirs.fields_by_name[field.name]
            assert described(field) == described(other)
            for value in field.enum_type.values if field.enum_type else ():
                assert other.enum_type.values_by_name[value.name].number == value.number


@pytest.mark.parametrize("dtype", sorted(d.name for d in dtypes.NUMBERS | {tf.bool, tf.string}))
@pytest.mark.parametrize("count, shape", [(1, []), (1, [2, 2]), (2, [4]), (6, [2, 3]), (0, [0, 2])])
def test_tensors_pass_both_ways(dtype, count, shape, reference):
    values = np.arange(1, count + 1)
    values = values.astype("S").astype(object) if dtype == "string" else values
    values = values.astype(dtypes.as_dtype(dtype).numpy)
    ours, theirs = (lib.make_tensor_proto(values, dtype, shape) for lib in (tf, reference))
    expected = reference.make_ndarray(theirs)
    assert_close(
        reference.make_ndarray(type(theirs).FromString(ours.SerializeToString())), expected
    )
    assert_close(tf.make_ndarray(type(ours).FromString(theirs.SerializeToString())), expected)


def test_values_that_do_not_fit_a_shape():
    assert_same_error(lambda tf: tf.make_tensor_proto([1, 2, 3], shape=[2]))
    assert_same_error(lambda tf: tf.make_tensor_proto([1, 2], shape=[3], verify_shape=True))
    proto = tf.make_tensor_proto([1.0, 2.0, 3.0])
    proto.tensor_content = proto.tensor_content[:-1]
    with pytest.raises(ValueError, match="11 bytes"):
        tf.make_ndarray(proto)


def test_messages_pickle():
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, gpu_options={"allow_growth": True})
    assert pickle.loads(pickle.dumps(config)) == config
