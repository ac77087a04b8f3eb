"""The ops by which a running graph calls Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from headrace.core import errors
from headrace.core.conversion import as_array, convert
from headrace.core.dtypes import DType
from headrace.core.op import Call, host_op
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.tape import Grads, Tape, copy, with_zeros

_STATUS = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
}
_serial = itertools.count()


class Token(str):
    """An op's `token` attribute, which carries the function that it names.

    So the function lives as long as the graph, and a graph from a file, whose token is plain text,
    cannot call anything.
    """

    function: Any

    @staticmethod
    def of(function: Callable[..., Any]) -> Token:
        token = Token(f"pyfunc_{next(_serial)}")
        token.function = function
        return token


def _function(token: str) -> Any:
    if not isinstance(token, Token):
        raise errors.InvalidArgumentError(
            f"The graph calls the Python function {token}, which is not part of a saved graph."
        )
    return token.function


@contextmanager
def as_op_error() -> Iterator[None]:
    try:
        yield
    except errors.OpError:
        raise
    except Exception as error:
        status = next(
            (s for kind, s in _STATUS.items() if isinstance(error, kind)), errors.UnknownError
        )
        raise status(f"A Python function raised {type(error).__name__}: {error}") from error


def _listed(result: Any, count: int) -> list[Any]:
    """What a function returned, as one value for each output."""
    if count == 0:
        return []
    if count == 1 and result is not None and not isinstance(result, list | tuple):
        return [result]
    if not isinstance(result, list | tuple) or len(result) < count:
        raise errors.InvalidArgumentError(
            f"A Python function should return {count} values, but returned {result!r:.80}."
        )
    # TensorFlow drops the surplus, but one list for one output surely means a vector.
    return [result] if count == 1 < len(result) else list(result[:count])


def _numpy_kernel(inputs: Sequence[Array], *, token: str, Tout: tuple[DType, ...]) -> list[Array]:
    """Calls a function on NumPy values."""
    with as_op_error():
        result = _function(token)(*(x.copy() if x.ndim else x[()] for x in inputs))
        typed = [
            as_array(value, hint=None if isinstance(value, np.ndarray | np.generic) else dtype)
            for value, dtype in zip(_listed(result, len(Tout)), Tout, strict=True)
        ]
    if (found := tuple(dtype for _, dtype in typed)) != tuple(Tout):
        raise errors.InvalidArgumentError(
            f"A Python function returned the dtypes {list(found)}, but Tout is {list(Tout)}."
        )
    return [array for array, _ in typed]


py_func = host_op("PyFunc(input: *Tin) -> output: *Tout", stateful=True)(_numpy_kernel)
py_func_stateless = host_op("PyFuncStateless(input: *Tin) -> output: *Tout")(_numpy_kernel)
py_func.without_gradient()
py_func_stateless.without_gradient()


def call_numpy(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    dtypes: Sequence[DType],
    stateful: bool = True,
    name: str | None = None,
) -> list[Tensor]:
    op = py_func if stateful else py_func_stateless
    return op(inputs, token=Token.of(function), Tout=tuple(dtypes), name=name)


def _call_now(
    function: Callable[..., Any], inputs: Sequence[Tensor], dtypes: Sequence[DType]
) -> list[Tensor]:
    with as_op_error():
        return list(map(convert, _listed(function(*inputs), len(dtypes)), dtypes))


class _Taped:
    """A function on eager tensors, which a graph calls. It keeps the tape of its latest call.

    `function` may be a cheaper equal of `general` that no tape can see through.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        general: Callable[..., Any],
        given: Sequence[DType],
        wanted: Sequence[DType],
    ) -> None:
        self.function, self.general, self.given, self.wanted = function, general, given, wanted
        self.latest: _Recording | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        inputs = list(map(EagerTensor, arrays, self.given))
        recording = _record(self.function, inputs, self.wanted)
        self.latest = recording if self.function is self.general else None
        return [tensor._array for tensor in recording.outputs]

    def gradient(self, given: Sequence[DType], wanted: Sequence[DType]) -> _Taped:
        """A function from the inputs and the outputs' gradients to the inputs' gradients."""
        count = len(self.given)

        def general(*values: Tensor) -> list[Tensor]:
            return _record(self.general, values[:count], self.wanted).pull_back(values[count:])

        def from_latest(*values: Tensor) -> list[Tensor]:
            # In a loop, the latest call need not be the one whose gradient is wanted.
            latest = self.latest
            if latest is None or not all(map(_equal, latest.inputs, values)):
                return general(*values)
            return latest.pull_back(values[count:])

        return _Taped(from_latest, general, given, wanted)


class _Recording(NamedTuple):
    tape: Tape
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    def pull_back(self, grads: Sequence[Tensor]) -> list[Tensor]:
        """Takes and gives gradients only for the tensors that can have one."""
        sources = list(filter(sums.differentiable, self.inputs))
        seeds = zip(filter(sums.differentiable, self.outputs), grads, strict=True)
        found = zip(self.tape.gradients(seeds, sources), sources, strict=True)
        return [sums.zeros(x) if grad is None else sums.dense(grad) for grad, x in found]


def _record(
    function: Callable[..., Any], inputs: Sequence[Tensor], dtypes: Sequence[DType]
) -> _Recording:
    # Copies, so that a tensor which is passed twice gets the gradient of each use once.
    sources = list(map(copy, inputs))
    tape = Tape.watching(sources)
    with tape.resumed():
        return _Recording(tape, sources, _call_now(function, sources, dtypes))


def _equal(a: Tensor, b: Tensor) -> bool:
    return np.array_equal(a._array, b._array)


@host_op("EagerPyFunc(input: *Tin) -> output: *Tout", stateful=True)
def eager_py_func(
    inputs: Sequence[Array], *, token: str, is_async: bool = False, Tout: tuple[DType, ...]
) -> list[Array]:
    """Calls a function on eager tensors."""
    with using_stack():
        return _function(token)(inputs)


@eager_py_func.gradients
def _eager_py_func_gradients(
    call: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Sequence[bool]
) -> list[Tensor | None]:
    seeds = [grad for grad in with_zeros(grads, outputs) if grad is not None]
    inputs, sources = [*call.inputs, *seeds], list(filter(sums.differentiable, call.inputs))
    dtypes = tuple(source.dtype for source in sources)
    gradient = _function(call.attrs["token"]).gradient([x.dtype for x in inputs], dtypes)
    found = eager_py_func(inputs, token=Token.of(gradient), Tout=dtypes)
    for grad, source in zip(found, sources, strict=True):
        grad.set_shape(source.shape)
    return [found.pop(0) if sums.differentiable(x) else None for x in call.inputs]


def call_eagerly(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    dtypes: Sequence[DType],
    name: str | None = None,
) -> list[Tensor]:
    """Calls a function on eager tensors: now, or when the graph that is being built runs."""
    if executing_eagerly():
        return _call_now(function, inputs, dtypes)
    taped = _Taped(function, function, [tensor.dtype for tensor in inputs], dtypes)
    return eager_py_func(inputs, token=Token.of(taped), Tout=tuple(dtypes), name=name)
