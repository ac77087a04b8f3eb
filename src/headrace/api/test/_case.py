"""The base class of tests."""

from __future__ import annotations

import contextlib
import io
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence, Sized
from types import SimpleNamespace
from typing import Any

import numpy as np

import headrace as tf
from headrace.api.test._arrays import ArrayAssertions
from headrace.core.errors import OpError
from headrace.core.tensor import executing_eagerly
from headrace.graph.defaults import reset_default_graph
from headrace.tracing.session import Session

# Tests whose expected values depend on TensorFlow's seed rely on this number.
_SEED = 87654321


class TestCase(ArrayAssertions):
    """A unittest.TestCase with assertions on tensors. Each test starts from the same seeds."""

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        reset_default_graph()
        tf.random.set_seed(_SEED)

    def get_temp_dir(self) -> str:
        """A folder of this test's own, which is removed when it ends."""
        if "_temp_dir" not in vars(self):
            self._temp_dir = self.enterContext(tempfile.TemporaryDirectory())
            self.addCleanup(delattr, self, "_temp_dir")
        return self._temp_dir

    def enter_context(self, manager: Any) -> Any:
        """Enters a context manager until the test ends."""
        return self.enterContext(manager)

    @contextlib.contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """A new default session. In eager code, something whose `run` evaluates tensors."""
        with self._using(lambda: Session(graph=graph, config=config), graph, force_gpu) as session:
            yield session
        if isinstance(session, Session):
            session.close()

    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> contextlib.AbstractContextManager[Any]:
        """Like `session`, but the same one each time, so variables keep their values."""
        return self._using(lambda: self._cached_session(graph, config), graph, force_gpu)

    @contextlib.contextmanager
    def _using(self, make: Callable[[], Session], graph: Any, force_gpu: bool) -> Iterator[Any]:
        if force_gpu:
            raise NotImplementedError("force_gpu is not implemented: there is no GPU device.")
        if graph is None and executing_eagerly():
            yield SimpleNamespace(run=self.evaluate)
            return
        session = make()
        with session.graph.as_default(), session.as_default():
            yield session

    @contextlib.contextmanager
    def captureWritesToStream(self, stream: Any) -> Iterator[Any]:
        """Collects what is written to sys.stdout or sys.stderr. The result has `contents()`."""
        redirect = (
            contextlib.redirect_stdout if stream is sys.stdout else contextlib.redirect_stderr
        )
        with redirect(io.StringIO()) as written:
            yield SimpleNamespace(contents=written.getvalue)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(
        self, exception_type: type[BaseException], expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        """Asserts that the block raises an error that a pattern or a predicate accepts."""
        expected = expected_err_re_or_predicate
        with self.assertRaises(exception_type) as caught:
            yield
        error = caught.exception
        if not (expected(error) if callable(expected) else re.search(expected, str(error))):
            self.fail(f"The error {error!r} does not match {expected!r}.")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        """assertRaisesWithPredicateMatch for any of tf.errors."""
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    def assertRaisesWithLiteralMatch(
        self, expected_exception: Any, expected_exception_message: str, *args: Any, **kwargs: Any
    ) -> Any:
        """Like assertRaisesRegex, for exactly this message."""
        pattern = rf"\A{re.escape(expected_exception_message)}\Z"
        return self.assertRaisesRegex(expected_exception, pattern, *args, **kwargs)

    def assertLen(self, container: Sized, expected_len: int, msg: Any = None) -> None:
        """Asserts the length of a container."""
        self.assertEqual(len(container), expected_len, msg or f"That is the length of {container}.")

    def assertEmpty(self, container: Sized, msg: Any = None) -> None:
        """Asserts that a container has no items."""
        self.assertLen(container, 0, msg)

    def assertNotEmpty(self, container: Sized, msg: Any = None) -> None:
        """Asserts that a container has items."""
        self.assertTrue(len(container), msg or f"{container!r} is empty.")

    def assertBetween(self, value: Any, minv: Any, maxv: Any, msg: Any = None) -> None:
        """Asserts that minv <= value <= maxv."""
        self.assertTrue(minv <= value <= maxv, msg or f"{value} is not in [{minv}, {maxv}].")

    def assertStartsWith(self, actual: str, expected_start: str, msg: Any = None) -> None:
        """Asserts how a string begins."""
        self.assertEqual(actual[: len(expected_start)], expected_start, msg)

    def assertEndsWith(self, actual: str, expected_end: str, msg: Any = None) -> None:
        """Asserts how a string ends."""
        self.assertTrue(actual.endswith(expected_end), msg or f"{actual!r} ends otherwise.")

    def assertItemsEqual(self, first: Any, second: Any, msg: Any = None) -> None:
        """Another name for assertCountEqual."""
        self.assertCountEqual(first, second, msg)

    def assertSameElements(self, expected_seq: Any, actual_seq: Any, msg: Any = None) -> None:
        """Asserts that two collections have the same items, in any order and number."""
        self.assertContainsSubset(expected_seq, actual_seq, msg)
        self.assertContainsSubset(actual_seq, expected_seq, msg)

    def assertContainsSubset(self, expected_subset: Any, actual_set: Any, msg: Any = None) -> None:
        """Asserts that each item of the first collection is in the second."""
        for item in expected_subset:
            self.assertIn(item, actual_set, msg)

    def assertSequenceAlmostEqual(
        self,
        expected_seq: Sequence[Any],
        actual_seq: Sequence[Any],
        places: Any = None,
        msg: Any = None,
        delta: Any = None,
    ) -> None:
        """Applies assertAlmostEqual to each pair of items."""
        self.assertLen(actual_seq, len(expected_seq), msg)
        for expected, actual in zip(expected_seq, actual_seq, strict=True):
            self.assertAlmostEqual(expected, actual, places, msg, delta)
