"""Extension types and dispatch against TensorFlow's."""

import inspect
import pickle
from collections.abc import Mapping
from typing import Optional, Union

import pytest

import headrace
from parity import assert_same_error, assert_same_result


def masked_class(tf):
    class Masked(tf.experimental.BatchableExtensionType):
        values: tf.Tensor
        mask: tf.Tensor
        label: str = "none"

        shape = property(lambda self: self.values.shape)

        def __validate__(self):
            self.values.shape.assert_is_compatible_with(self.mask.shape)

        @tf.function
        def total(self):
            return tf.reduce_sum(tf.where(self.mask, self.values, 0))

        class Spec:
            shape = property(lambda self: self.values.shape)

    return Masked


def example(kind):
    return kind([[1.0, 2], [3, 4]], [[True, False], [True, True]])


def test_fields_are_converted_compared_and_described():
    def program(tf):
        kind = masked_class(tf)
        x, spec = example(kind), tf.type_spec_from_value(example(kind))
        open_spec = kind.Spec(tf.TensorSpec([None, 2]), tf.TensorSpec(None, tf.bool), "none")
        others = example(kind), kind(x.values + 1, x.mask), kind(x.values, x.mask, "other")
        return (
            tf.experimental.extension_type.as_dict(x),
            [bool(x == other) for other in others],
            (
                spec.values,
                spec.shape,
                spec.is_subtype_of(open_spec),
                open_spec.is_compatible_with(x),
            ),
            tf.nest.flatten(x, expand_composites=True),
            x.total(),
        )

    assert_same_result(program)


def test_values_pass_through_functions_branches_loops_maps_and_tapes():
    def program(tf):
        kind = masked_class(tf)

        def scaled(x, factor):
            return kind(x.values * factor, x.mask, x.label)

        @tf.function
        def run(x):
            for step in tf.range(3):
                x = scaled(x, 2) if step > 0 else scaled(x, 5)
            return tf.map_fn(lambda row: scaled(row, row.total()), x)

        with tf.GradientTape() as tape:
            tape.watch(x := example(kind))
            y = run(x)
            loss = y.total()
        return y.values, y.mask, y.label, tape.gradient(loss, x.values)

    assert_same_result(program)


def test_nested_fields_constructors_and_inheritance():
    def program(tf):
        class Base(tf.experimental.ExtensionType):
            rows: tf.RaggedTensor
            extras: Mapping[str, tf.Tensor]
            sizes: tuple[tf.TensorShape, ...]
            weight: Optional[tf.Tensor]  # noqa: UP045

        class Derived(Base):
            dtype: tf.DType

            def __init__(self, rows):
                self.rows, self.extras = rows, {"b": 1, "a": [2.0]}
                self.sizes, self.weight, self.dtype = [[1, None]], None, "int32"

        x = tf.function(lambda x: x)(Derived(tf.ragged.constant([[1], []])))
        return x.rows, dict(x.extras), x.sizes, x.weight, x.dtype, type(x).__name__

    assert_same_result(program)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tf, kind: kind([1.0], [True, False]),
        lambda tf, kind: kind([1.0], [True], 3),
        lambda tf, kind: kind([1.0]),
        lambda tf, kind: setattr(example(kind), "values", 1),
        lambda tf, kind: setattr(example(kind), "other", 1),
        lambda tf, kind: type(kind)("Bad", (kind,), {"__annotations__": {"items": list[int]}}),
        lambda tf, kind: tf.experimental.dispatch_for_api(tf.stack, {"values": kind})(lambda x: x),
        lambda tf, kind: tf.experimental.unregister_dispatch_for(example),
        lambda tf, kind: tf.abs(example(kind)),
    ],
)
def test_mistakes_raise_as_in_tensorflow(mistake):
    assert_same_error(lambda tf: mistake(tf, masked_class(tf)))


def test_dispatch_matches_tensorflow():
    def program(tf):
        kind, experimental, stack = masked_class(tf), tf.experimental, tf.stack
        either = Union[kind, tf.Tensor]  # noqa: UP007

        @experimental.dispatch_for_api(tf.stack)
        def stacked(values: list[kind], axis=0):
            return kind(
                *(tf.stack([getattr(x, n) for x in values], axis) for n in ("values", "mask"))
            )

        @experimental.dispatch_for_api(tf.reduce_sum, {"input_tensor": kind})
        def summed(input_tensor, axis=None, keepdims=False, name=None):
            return input_tensor.total()

        @experimental.dispatch_for_unary_elementwise_apis(kind)
        def unary(function, x):
            return kind(function(x.values), x.mask)

        @experimental.dispatch_for_binary_elementwise_apis(kind, either)
        def binary(function, x, y):
            return kind(function(x.values, getattr(y, "values", y)), x.mask)

        x = example(kind)
        results = [stack([x, x], axis=1), tf.abs(x), tf.exp(x=x), tf.cast(x, tf.int32)]
        results += [tf.nn.leaky_relu(x), tf.add(x, x), tf.maximum(x, tf.constant(2.5))]
        found = [y.values for y in results], tf.reduce_sum(x), stack([1, 2])
        for handler in (stacked, summed, unary, binary):
            experimental.unregister_dispatch_for(handler)
        with pytest.raises(ValueError):
            tf.exp(x)
        return found

    assert_same_result(program)


class Pair(headrace.experimental.ExtensionType):
    first: headrace.Tensor
    rest: Optional["Pair"] = None


def test_values_and_specs_pickle():
    pair = Pair(1, Pair([2.0]))
    assert pickle.loads(pickle.dumps(pair)) == pair
    spec = headrace.type_spec_from_value(pair)
    assert pickle.loads(pickle.dumps(spec)) == spec


def test_an_overloaded_function_keeps_its_identity_and_signature():
    function = headrace.roll
    before = inspect.signature(function), function.__doc__

    @headrace.experimental.dispatch_for_api(function, {"input": Pair})
    def roll(input, shift, axis):
        return shift

    assert function(Pair(1), 5, axis=0) == 5
    assert function([1, 2], 1, 0).numpy().tolist() == [2, 1]
    assert (inspect.signature(function), function.__doc__) == before
    assert pickle.loads(pickle.dumps(function)) is headrace.roll
    headrace.experimental.unregister_dispatch_for(roll)
