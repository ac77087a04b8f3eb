import pytest

from headrace.compiler import segment


@pytest.fixture
def regions(monkeypatch):
    """Every region that is compiled during the test."""
    made, original = [], segment.Region

    def record(*arguments):
        made.append(original(*arguments))
        return made[-1]

    monkeypatch.setattr(segment, "Region", record)
    return made
