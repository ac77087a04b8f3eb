"""Tables of one-line programs, each of which must do the same here as on TensorFlow."""

from collections.abc import Callable
from typing import Any

import pytest

from parity import assert_same


def parity_table(text: str, setup: Callable[[Any], dict[str, Any]]) -> Any:
    """A test with a case for each line. A line is an expression in `tf` and what `setup` gives."""

    @pytest.mark.parametrize("line", [line.strip() for line in text.strip().splitlines()])
    def test(line: str) -> None:
        code = compile(line, "<case>", "eval")
        assert_same(lambda tf: eval(code, {"tf": tf, **setup(tf)}))

    return test
