"""Ops, the decorators that define them, and the one path that every call of one takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, TypeVar

import numpy as np

from headrace.core.checking import Checker
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from headrace.core.overloading import ELEMENTWISE, try_elementwise
from headrace.core.registry import HOOKS, OPS
from headrace.core.signature import Attrs, Signature
from headrace.core.state import state
from headrace.core.tensor import EagerTensor, Tensor, TensorLike

Function = TypeVar("Function", bound=Callable[..., Any])

# With this many elements in an operand, threads and fusion repay the cost of a native call.
LARGE = 1 << 15
NEVER = math.inf


class Kind(Enum):
    CORE = "the compiler lowers it"
    COMPOSITE = "its body is written in other ops"
    HOST = "a library computes it, between compiled regions"


class Op:
    """One of TensorFlow's ops. Call it with inputs by position and attributes by keyword.

    Its kernel, body, shape rule and gradients all take arguments in that same form: arrays for the
    kernel, Specs for the shape rule, and tensors for the others.
    """

    is_elementwise = False

    def __init__(
        self,
        kind: Kind,
        signature: str,
        function: Callable[..., Any],
        *,
        stateful: bool = False,
        compiled_from: float | None = None,
        on_sizes: bool = False,
        registered: bool = True,
        **allowed: frozenset[DType],
    ) -> None:
        """
        stateful: it has effects, or gives different results for the same inputs.
        compiled_from: an eager call with an operand of this many elements goes to the compiler.
        on_sizes: the kernel also works on object arrays of Dims, so shape arithmetic can use it.
        registered: it can be found by name in OPS.
        allowed: the dtypes that each type attribute may have.
        """
        self.signature = Signature(signature, function, allowed)
        self.name, self.kind, self.__doc__ = self.signature.name, kind, function.__doc__
        self.stateful, self.on_sizes = stateful, on_sizes
        if compiled_from is None:
            compiled_from = NEVER if stateful or kind is Kind.HOST else LARGE
        self.compiled_from = compiled_from
        # For an op whose work its operands' sizes do not show: a second test, given their arrays.
        self.repays_compiling: Callable[..., bool] | None = None
        self.body = function if kind is Kind.COMPOSITE else None
        self.numpy_kernel = None if kind is Kind.COMPOSITE else function
        self.shape_rule: Callable[..., Any] | None = None
        self.check_shapes: Callable[[Sequence[Tensor], Attrs], None] = lambda inputs, attrs: None
        # Whether its kernel raises by itself on all that it should refuse.
        self.runs_unchecked = kind is not Kind.HOST
        self.input_gradients: dict[str, Callable[..., Any]] = {}
        self.joint_gradient: Callable[..., Sequence[Any]] | None = None
        # If the kernel needs nothing around it: the result's dtype, by those of valid calls.
        self.bare: dict[tuple[Any, ...], DType] = {}
        self.differentiable = True
        # Whether inference may run it on constant inputs, to learn its value.
        self.foldable = not stateful and kind is not Kind.HOST
        if registered and OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"The op {self.name} is defined twice.")

    def shape(self, rule: Function) -> Function:
        """Sets the rule that checks the input Specs, and gives each output's Dims or Spec."""
        self.shape_rule, self.check_shapes = rule, Checker(self.signature, rule).check
        self.runs_unchecked = self.kind is Kind.CORE
        return rule

    def kernel(self, kernel: Function) -> Function:
        """Gives a composite op an eager kernel, for when its body would be far slower op by op."""
        self.numpy_kernel = kernel
        return kernel

    def gradient(self, *input_names: str) -> Callable[[Function], Function]:
        """Sets `rule(grad, result, *inputs, **attrs)` as the gradient for the named inputs.

        With several outputs, `grad` and `result` are grouped as the op returns them. For a list
        input, the rule returns a list. Once an op has a rule, its other inputs have no gradient.
        """

        def register(rule: Function) -> Function:
            self.input_gradients |= dict.fromkeys(input_names, rule)
            return rule

        return register

    def gradients(self, rule: Function) -> Function:
        """Sets `rule(call, outputs, grads, wanted)`, which gives all input gradients at once.

        All are flat sequences. A gradient that does not exist, or is not wanted, is None.
        """
        self.joint_gradient = rule
        return rule

    def without_gradient(self) -> Op:
        """Declares that no gradient flows through, as opposed to one not being implemented."""
        self.differentiable = False
        return self

    def __call__(self, *inputs: Any, name: str | None = None, **given: Any) -> Any:
        signature = self.signature
        attrs: Attrs = signature.complete(given) if given or signature.declared else given
        if len(inputs) != signature.arity:
            inputs, attrs = signature.bind(inputs, attrs)
        else:
            for value in inputs:
                if not isinstance(value, Tensor):
                    if len(inputs) == 1 and isinstance(value, TensorLike):
                        inputs = (convert(value),)
                        break
                    if ELEMENTWISE and self.is_elementwise:
                        result = try_elementwise(partial(self, name=name, **given), inputs)
                        if result is not NotImplemented:
                            return result
                    inputs, attrs = signature.bind(inputs, attrs)
                    break
        outputs = dispatch(Call(self, inputs, attrs, name))
        return outputs[0] if signature.single else signature.group_outputs(outputs, attrs)

    def apply(self, function: Callable[..., Any], inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
        """Calls the op's kernel, body or shape rule, from flat inputs to flat outputs."""
        signature = self.signature
        result = function(*signature.group_inputs(inputs, attrs), **signature.keywords(attrs))
        return signature.flatten_outputs(result)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Op:
    return OPS[name]


def _definer(kind: Kind) -> Callable[..., Callable[[Callable[..., Any]], Op]]:
    def decorator(signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
        return lambda function: Op(kind, signature, function, **options)

    return decorator


# Decorates a NumPy kernel that raises on whatever the shape rule refuses, and calls no op.
core_op = _definer(Kind.CORE)
# Decorates a body in other ops, from which shapes, gradients and compiled code follow.
composite_op = _definer(Kind.COMPOSITE)
# Decorates a kernel on arrays, which runs only after the shape rule has accepted its inputs.
host_op = _definer(Kind.HOST)


class Call:
    """One use of an op. The inputs are flat, and the attributes include the lengths of lists."""

    __slots__ = ("attrs", "inputs", "name", "op")

    def __init__(
        self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None
    ) -> None:
        self.op, self.inputs, self.attrs, self.name = op, inputs, attrs, name

    @property
    def function(self) -> Any:
        """The graph that is called, if this is a call of a traced function, and otherwise None."""
        return self.attrs["f"] if self.op.name.endswith("PartitionedCall") else None


def dispatch(call: Call) -> tuple[Tensor, ...]:
    """Hands the call to the top interceptor or, if there is none, runs it."""
    stack = state.stack
    if stack:
        state.stack = stack[:-1]
        try:
            return stack[-1].intercept(call)
        finally:
            state.stack = stack
    op, arrays, types, is_large = call.op, [], [], False
    for tensor in call.inputs:
        if type(tensor) is not EagerTensor:
            return HOOKS["place"](call)
        arrays.append(array := tensor._array)
        types.append(tensor.dtype)
        if array.size >= op.compiled_from:
            is_large = True
    if is_large:
        return HOOKS["cpu"].execute(call)
    if (kernel := op.numpy_kernel) is None:
        return HOOKS["cpu"].execute_small(call)
    if op.signature.typed_by:
        types += op.signature.typing_attrs(call.attrs)
    if (dtype := op.bare.get(tuple(types))) is None:
        return evaluate(call)
    try:
        result = state.quietly(kernel, *arrays, **call.attrs)
        return (EagerTensor(state.quietly(np.asarray, result, dtype.numpy), dtype),)
    except (ValueError, IndexError, TypeError, MemoryError):
        pass  # A kernel fails before it has any effect, so `evaluate` can try again and explain.
    return evaluate(call)


def evaluate(call: Call) -> tuple[Tensor, ...]:
    """Runs an op by its NumPy kernel or, lacking one, its body."""
    op, inputs, attrs = call.op, call.inputs, call.attrs
    signature, kernel = op.signature, op.numpy_kernel
    dtypes = signature.output_dtypes(inputs, attrs)
    if not op.runs_unchecked:
        op.check_shapes(inputs, attrs)
    elif signature.single and not signature.takes_lists and kernel is not None:
        op.bare[(*[tensor.dtype for tensor in inputs], *signature.typing_attrs(attrs))] = dtypes[0]
    if kernel is None:
        assert op.body is not None
        # A body may return its input, and tapes tell tensors apart by identity.
        return tuple(EagerTensor(t._array, t.dtype) for t in op.apply(op.body, inputs, attrs))
    arrays = [tensor._array for tensor in inputs]
    try:
        if op.kind is Kind.HOST:
            with np.errstate(all="ignore"):
                results = op.apply(kernel, arrays, attrs)
        elif signature.single and not signature.takes_lists:
            result, dtype = state.quietly(kernel, *arrays, **attrs), dtypes[0]
            return (EagerTensor(state.quietly(np.asarray, result, dtype.numpy), dtype),)
        else:
            results = state.quietly(op.apply, kernel, arrays, attrs)
    except (ValueError, IndexError, TypeError) as error:
        if op.kind is Kind.HOST and op.stateful:
            raise
        # The shape rule says what is wrong better than NumPy does.
        op.check_shapes(inputs, attrs)
        raise InvalidArgumentError(f"{op.name}: {error}") from None
    except MemoryError as error:
        raise ResourceExhaustedError(f"{op.name}: {error}") from None
    return tuple(
        EagerTensor(state.quietly(np.asarray, result, dtype.numpy), dtype)
        for result, dtype in zip(results, dtypes, strict=True)
    )
