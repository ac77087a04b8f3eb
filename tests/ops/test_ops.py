"""Every check that follows from an op's samples. `pytest tests/ops -k Conv2D` picks one op."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest

import headrace
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.op import Kind
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN
from headrace.devices import recipes
from headrace.graph.interpreter import interpret
from ops import modes
from ops.sample import Sample, load_samples
from parity import TOLERANCES, assert_close, assert_raises_like

SAMPLES = load_samples()
GOOD = [sample for sample in SAMPLES if not sample.raises]
DATA_DTYPES = dtypes.NUMBERS | dtypes.BOOL | dtypes.STRING
# One of each kind that the compiler treats differently.
COMPILED_DTYPES = {dtypes.float64, dtypes.float16, dtypes.int32, dtypes.uint8, dtypes.bool}


def each(samples: Sequence[Sample], where: Callable[[Sample], Any] = bool) -> Any:
    return pytest.mark.parametrize("sample", list(filter(where, samples)), ids=repr)


@contextmanager
def noting(circumstance: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened with {circumstance}.")
        raise


def assert_all_close(sample: Sample, actual: Sequence[Any], expected: Sequence[Any]) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        usual = TOLERANCES.get(theirs.dtype.name, 0)
        assert_close(ours, theirs, max(usual, sample.tolerance or 0))


def in_tensorflow(tf: Any, sample: Sample) -> list[Any]:
    return [tf.constant(np.asarray(x), tf.as_dtype(x.dtype.name)) for x in sample.inputs]


def swept_dtypes(sample: Sample) -> list[DType]:
    chosen = DATA_DTYPES if sample.sweep is True else sample.sweep
    return sorted(chosen, key=repr) if chosen and sample.swept_type else []


def has_gradient(sample: Sample) -> bool:
    return sample.op.differentiable and any(map(modes.is_inexact, sample.inputs))


def our_gradients(sample: Sample) -> tuple[list[np.ndarray], list[Any]]:
    """Seeds, and the gradients that they give. Skips the test if the op has no gradient."""
    seeds = modes.directions(sample.call(sample.inputs), seed=1)
    try:
        found = modes.gradients(headrace, sample.call, sample.inputs, seeds) if seeds else []
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        found = []
    if all(grad is None for grad in found):
        pytest.skip("The op has no gradient.")
    return seeds, found


@each(GOOD, lambda sample: sample.like_tensorflow)
def test_eager_matches_tensorflow(sample: Sample, reference: Any) -> None:
    expected = sample.call_tensorflow(reference, in_tensorflow(reference, sample))
    assert_all_close(sample, sample.call(sample.inputs), expected)


@each(GOOD, lambda sample: sample.expect is not None)
def test_eager_is_right_where_tensorflow_is_wrong(sample: Sample) -> None:
    outputs, expected = (
        sample.call(sample.inputs),
        sample.op.signature.flatten_outputs(sample.expect),
    )
    typed = [np.array(value, y.dtype.numpy) for value, y in zip(expected, outputs, strict=True)]
    assert_all_close(sample, outputs, typed)


@each(GOOD, lambda sample: sample.sweep and sample.like_tensorflow)
def test_every_dtype_matches_tensorflow(sample: Sample, reference: Any) -> None:
    for dtype in swept_dtypes(sample):
        with noting(dtype):
            variant = sample.in_dtype(dtype)
            try:
                expected = variant.call_tensorflow(reference, in_tensorflow(reference, variant))
            except (reference.errors.NotFoundError, reference.errors.UnimplementedError):
                continue
            except reference.errors.OpError as error:
                if "attr" not in error.message:
                    assert_raises_like(error, lambda v=variant: v.call(v.inputs))
                continue
            assert_all_close(variant, variant.call(variant.inputs), expected)


@each(GOOD, lambda sample: has_gradient(sample) and sample.gradient_like_tensorflow)
def test_gradient_matches_tensorflow(sample: Sample, reference: Any) -> None:
    seeds = modes.directions(sample.call(sample.inputs), seed=1)
    if not seeds:
        pytest.skip("No output has a gradient.")
    inputs = in_tensorflow(reference, sample)
    try:
        expected = modes.gradients(
            reference, lambda xs: sample.call_tensorflow(reference, xs), inputs, seeds
        )
    except (LookupError, NotImplementedError, reference.errors.NotFoundError):
        pytest.skip("TensorFlow has no gradient.")
    actual = modes.gradients(headrace, sample.call, sample.inputs, seeds)
    sources = list(filter(modes.is_inexact, sample.inputs))

    def dense(grads: Sequence[Any]) -> list[Any]:
        return [np.zeros_like(x) if g is None else g for g, x in zip(grads, sources, strict=True)]

    assert_all_close(sample, dense(actual), dense(expected))


@each(GOOD, lambda sample: has_gradient(sample) and sample.smooth)
def test_gradient_matches_finite_differences(sample: Sample) -> None:
    sample = sample.in_double_precision()
    _, found = our_gradients(sample)
    values = filter(modes.is_inexact, (*sample.inputs, *sample.call(sample.inputs)))
    if not all(np.isfinite(x).all() for x in values):
        pytest.skip("Infinity and NaN have no differences.")
    # An input without a gradient, such as the limit of a range, is held still.
    places = [place for place, x in enumerate(sample.inputs) if modes.is_inexact(x)]
    free = [place for place, grad in zip(places, found, strict=True) if grad is not None]

    def function(values: Sequence[Any]) -> list[Any]:
        given = dict(zip(free, values, strict=True))
        return sample.call([given.get(place, x) for place, x in enumerate(sample.inputs)])

    modes.check_gradients(function, [sample.inputs[place] for place in free], order=2)


@each(GOOD, lambda sample: has_gradient(sample) and not sample.op.stateful)
def test_replayed_gradient_has_the_same_bits(sample: Sample, monkeypatch: Any) -> None:
    def as_bytes(grads: Sequence[Any]) -> list[Any]:
        return [grad if grad is None else np.array(grad).tobytes() for grad in grads]

    monkeypatch.setattr(recipes, "_known", {})
    monkeypatch.setattr(recipes, "_CALLS_BEFORE_TRACING", 1)
    seeds, walked = our_gradients(sample)
    assert as_bytes(modes.gradients(headrace, sample.call, sample.inputs, seeds)) == as_bytes(
        walked
    )


@each(GOOD, has_gradient)
def test_gradient_needs_no_static_sizes(sample: Sample) -> None:
    seeds, expected = our_gradients(sample)

    def backward(inputs: Sequence[Any]) -> list[Any]:
        found = modes.gradients(headrace, sample.call, inputs, seeds)
        return [grad for grad in found if grad is not None]

    actual = interpret(*modes.traced(sample, "ranks", backward))
    assert_all_close(sample, actual, [grad for grad in expected if grad is not None])


@each(GOOD)
def test_inference_admits_eager_result(sample: Sample) -> None:
    results = sample.call(sample.inputs)
    for knowing in modes.KNOWLEDGE:
        with noting(f"a trace that knows {knowing}"):
            graph, _ = modes.traced(sample, knowing)
            for output, result in zip(graph.outputs, results, strict=True):
                assert output.dtype is result.dtype
                assert output.shape.is_compatible_with(result.shape)
                if output.spec.constant is not None:
                    assert_all_close(sample, [output.spec.constant], [result])
                elif output.spec.value is not None:
                    pairs = zip(output.spec.value.flat, np.ravel(result), strict=True)
                    assert all(size is UNKNOWN or size == value for size, value in pairs)


@each(GOOD, lambda sample: sample.like_tensorflow)
def test_inference_is_as_strong_as_tensorflows(sample: Sample, reference: Any) -> None:
    with reference.Graph().as_default():
        for knowing in ("sizes", "ranks"):
            inputs = in_tensorflow(reference, sample)
            for position, shape in modes.declared_shapes(sample, knowing).items():
                inputs[position] = reference.compat.v1.placeholder(inputs[position].dtype, shape)
            graph, _ = modes.traced(sample, knowing)
            try:
                expected = sample.call_tensorflow(reference, inputs)
            except ValueError:
                # A few of TensorFlow's rules take an open size for -1, and refuse it.
                if knowing == "sizes":
                    raise
                continue
            for ours, theirs in zip(graph.outputs, expected, strict=True):
                shape = type(ours.shape)(None if theirs.shape.rank is None else list(theirs.shape))
                assert ours.shape.is_subtype_of(shape), f"knowing {knowing}"


@each(GOOD)
@pytest.mark.parametrize("knowing", ["sizes", "ranks"])
def test_compiled_matches_eager(sample: Sample, knowing: str) -> None:
    assert_all_close(sample, modes.compiled(sample, knowing), sample.call(sample.inputs))


@each(GOOD, lambda sample: sample.sweep and sample.op.kind is Kind.CORE)
def test_compiled_matches_eager_in_other_dtypes(sample: Sample) -> None:
    allowed = sample.op.signature.allowed.get(sample.swept_type, dtypes.ALL) & COMPILED_DTYPES
    for dtype in filter(allowed.__contains__, swept_dtypes(sample)):
        with noting(dtype):
            variant = sample.in_dtype(dtype)
            try:
                expected = variant.call(variant.inputs)
            except headrace.core.errors.OpError as error:
                with pytest.raises((type(error), ValueError, TypeError)):
                    modes.compiled(variant, "sizes")
            else:
                assert_all_close(variant, modes.compiled(variant, "sizes"), expected)


@each(GOOD, lambda sample: sample.op.body and sample.op.numpy_kernel)
def test_body_matches_kernel(sample: Sample) -> None:
    assert_all_close(sample, sample.call(sample.inputs, sample.op.body), sample.call(sample.inputs))


@each(GOOD, lambda sample: not sample.op.numpy_kernel and not sample.op.stateful)
def test_repeated_eager_calls_give_the_same_bits(sample: Sample) -> None:
    """From the fifth on, they follow a recipe."""
    first, *_, last = [sample.call(sample.inputs) for _ in range(5)]
    for ours, expected in zip(last, first, strict=True):
        assert_close(ours, expected, 0)


@each(SAMPLES, lambda sample: sample.raises)
class TestBadInput:
    def test_eager_raises(self, sample: Sample) -> None:
        with pytest.raises(sample.raises):
            sample.call(sample.inputs)

    @pytest.mark.parametrize("knowing", ["sizes", "nothing"])
    def test_compiled_raises(self, sample: Sample, knowing: str) -> None:
        with pytest.raises((sample.raises, ValueError, TypeError)) as caught:
            graph = None
            graph, arrays = modes.traced(sample, knowing)
            graph.run(arrays)
        # What is refused while tracing is a ValueError or TypeError, as in TensorFlow.
        assert graph is None or isinstance(caught.value, sample.raises)


@each(SAMPLES, lambda sample: sample.raises and sample.like_tensorflow)
def test_tensorflow_refuses_bad_input_too(sample: Sample, reference: Any) -> None:
    inputs = in_tensorflow(reference, sample)
    with pytest.raises(getattr(reference.errors, sample.raises.__name__, sample.raises)):
        sample.call_tensorflow(reference, inputs)


def test_every_pure_op_has_a_sample() -> None:
    """Ops that have state, hold graphs or pass handles have tests of their own."""

    def takes_samples(op: Any) -> bool:
        signature = op.signature
        types = {arg.fixed for arg in (*signature.inputs, *signature.outputs)}
        holds_graph = any("FuncGraph" in text for text in signature.declared.values())
        return not (op.stateful or holds_graph or types & {dtypes.resource, dtypes.variant})

    pure = {name for name, op in OPS.complete().items() if takes_samples(op)}
    assert sorted(pure - {sample.op_name for sample in SAMPLES}) == []
