"""The assertions of a TestCase that are about tensors and arrays."""

from __future__ import annotations

import operator
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.spec import Array
from headrace.core.tensor import executing_eagerly
from headrace.graph.defaults import default_graph
from headrace.tracing.session import Session, default_session


class ArrayAssertions(unittest.TestCase):
    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of tensors, from a session if they are in a graph."""
        if not executing_eagerly():
            return (default_session() or self._cached_session()).run(tensors)
        if callable(tensors):
            return self.evaluate(tensors())

        def value(leaf: Any) -> Any:
            return np.array(convert(leaf))[()] if is_tensor_like(leaf) else leaf

        return nest.map_structure(value, tensors, expand_composites=True)

    def _cached_session(self, graph: Any = None, config: Any = None) -> Session:
        """One session for each graph that the test uses."""
        sessions, graph = vars(self).setdefault("_sessions", {}), graph or default_graph()
        if graph not in sessions:
            sessions[graph] = Session(graph=graph, config=config)
            self.addCleanup(lambda: sessions.pop(graph).close())
        return sessions[graph]

    def _array(self, value: Any) -> Array:
        if any(is_tensor_like(leaf) for leaf in nest.flatten(value)):
            value = nest.map_structure(
                lambda x: self.evaluate(x) if is_tensor_like(x) else x, value
            )
        array = np.asarray(value)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array

    def _pairs(self, a: Any, b: Any, path: str = "") -> Iterator[tuple[Array, Array, str]]:
        """The corresponding arrays of two nests. A rectangular list is one array."""
        a, b = (x._asdict() if hasattr(x, "_asdict") else x for x in (a, b))
        if isinstance(a, Mapping) != isinstance(b, Mapping):
            raise ValueError(f"Only one of a{path} and b{path} is a mapping.")
        if isinstance(a, Mapping):
            self.assertCountEqual(a, b, f"a{path} and b{path} have different keys.")
            keys = list(a)
        else:
            try:
                arrays = self._array(a), self._array(b)
                if all(array.dtype != object for array in arrays) or not nest.is_nested(a):
                    yield *arrays, path
                    return
            except ValueError:
                if not nest.is_nested(a) or not nest.is_nested(b):
                    raise
            self.assertEqual(len(a), len(b), f"a{path} and b{path} have different lengths.")
            keys = list(range(len(a)))
        for key in keys:
            yield from self._pairs(a[key], b[key], f"{path}[{key!r}]")

    def _everywhere(self, holds: Any, claim: str, msg: Any = None, **arrays: Any) -> None:
        """Fails with the first few places where a claim about arrays is false."""
        if np.all(holds):
            return
        wrong = ~np.asarray(holds)
        lines = [f"{claim} is false for {wrong.sum()} of {wrong.size} elements."]
        for index in map(tuple, np.argwhere(wrong)[:8].tolist()):
            values = (f"{n} = {np.broadcast_to(x, wrong.shape)[index]}" for n, x in arrays.items())
            lines.append(f"  at {list(index)}: {', '.join(values)}")
        self.fail("\n".join([*lines, *([str(msg)] if msg else [])]))

    def _same_shape(self, a: Array, b: Array, msg: Any, path: str = "") -> None:
        if a.shape != b.shape:
            self.fail(f"a{path} has shape {a.shape} and b{path} has {b.shape}. {msg or ''}")

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        """Asserts that two nests of arrays have equal shapes and near values. NaN matches NaN."""
        for x, y, path in self._pairs(a, b):
            self._same_shape(x, y, msg, path)
            claim = f"|a{path} - b{path}| <= {atol} + {rtol} * |b{path}|"
            self._everywhere(np.isclose(x, y, rtol, atol, equal_nan=True), claim, msg, a=x, b=y)

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """Like assertAllClose, with the tolerances of the coarser dtype of the two."""
        single = float_rtol, float_atol
        by_name = {"float32": single, "complex64": single, "float16": (half_rtol, half_atol)}
        by_name["bfloat16"] = bfloat16_rtol, bfloat16_atol
        for x in a, b:
            name = (x if hasattr(x, "dtype") else self._array(x)).dtype.name
            relative, absolute = by_name.get(name, (rtol, atol))
            rtol, atol = max(rtol, relative), max(atol, absolute)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Asserts equal shapes and values. NaN matches NaN, and text matches its encoding."""
        x, y = (_encoded(self._array(value)) for value in (a, b))
        self._same_shape(x, y, msg)
        self._everywhere((x == y) | ((x != x) & (y != y)), "a == b", msg, a=x, b=y)

    def _refute(self, assertion: Callable[[], None], complaint: str, msg: Any) -> None:
        try:
            assertion()
        except self.failureException:
            return
        self.fail(f"{complaint} {msg or ''}")

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        """Asserts that assertAllClose would fail."""
        self._refute(lambda: self.assertAllClose(a, b, rtol, atol), "a and b are close.", msg)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Asserts that assertAllEqual would fail."""
        self._refute(lambda: self.assertAllEqual(a, b), "a and b are equal.", msg)

    def _compare(self, a: Any, relation: Callable[..., Any], sign: str, target: Any) -> None:
        x, bound = self._array(a), self._array(target)
        self._everywhere(relation(x, bound), f"a {sign} {bound}", a=x)

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        """Asserts that every element is greater than the target."""
        self._compare(a, operator.gt, ">", comparison_target)

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        """Asserts that every element is at least the target."""
        self._compare(a, operator.ge, ">=", comparison_target)

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        """Asserts that every element is less than the target."""
        self._compare(a, operator.lt, "<", comparison_target)

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        """Asserts that every element is at most the target."""
        self._compare(a, operator.le, "<=", comparison_target)

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Asserts that every element lies in an interval."""
        (self.assertAllGreater if open_lower_bound else self.assertAllGreaterEqual)(
            target, lower_bound
        )
        (self.assertAllLess if open_upper_bound else self.assertAllLessEqual)(target, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        """Asserts that every element is one of these."""
        x = self._array(target)
        self._everywhere(np.isin(x, list(expected_set)), f"a in {expected_set}", a=x)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Asserts that two numbers differ by at most `err`."""
        x, y = self._array(f1), self._array(f2)
        with np.errstate(invalid="ignore"):
            self._everywhere((x == y) | (abs(x - y) <= err), f"|a - b| <= {err}", msg, a=x, b=y)

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """Asserts that two sequences of numbers differ nowhere by more than `err`."""
        self._same_shape(self._array(farray1), self._array(farray2), msg)
        self.assertNear(farray1, farray2, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """Asserts that the Euclidean distance between two arrays is less than `err`."""
        distance = np.linalg.norm((self._array(ndarray1) - self._array(ndarray2)).ravel())
        self.assertLess(distance, err, msg)

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Asserts that two tensors or arrays have the same shape."""
        for value in input_a, input_b:
            if not is_tensor_like(value) and not isinstance(value, np.ndarray | np.generic):
                raise TypeError(f"A tensor or array is needed, not {value!r:.80}.")
        self.assertEqual(tuple(input_a.shape), tuple(input_b.shape), msg)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        """Asserts the dtype of a tensor or array."""
        own = target.dtype if hasattr(target, "dtype") else self._array(target).dtype
        self.assertEqual(dtypes.as_dtype(own), dtypes.as_dtype(expected_dtype))


def _encoded(array: Array) -> Array:
    if array.dtype.kind == "U":
        array = np.strings.encode(array)
    return array.astype(object) if array.dtype.kind == "S" else array
