"""These tests build many small graphs and run each once, so they interpret unless they say not."""

import pytest

from headrace.core.registry import HOOKS


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setattr(HOOKS["cpu"], "compiles", False)


@pytest.fixture
def compiler(interpreter, monkeypatch):
    monkeypatch.undo()
