"""Writes docs/coverage.md: which of TensorFlow's public names exist. Needs real TensorFlow.

python tools/coverage.py
"""

from __future__ import annotations

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# In place of this folder, where this file would hide the `coverage` package.
sys.path[0] = str(ROOT / "tests")

from public_names import MISSING, paired_names  # noqa: E402

import headrace  # noqa: E402
from parity import tensorflow  # noqa: E402

V1 = "tf.compat.v1"
OUT_OF_SCOPE = (
    "data.experimental.service",
    "experimental.dtensor",
    "experimental.tensorrt",
    "feature_column",
    "lite",
    "mlir",
    "tpu",
    "xla",
)
INTRODUCTION = """\
# Coverage

Which public names of TensorFlow {version} exist in Headrace. `python tools/coverage.py` writes this
page, and needs real TensorFlow.

A name counts if it can be looked up; the members of classes are not counted. A missing name raises
an `AttributeError` that says it is not implemented. `tf.keras` and its aliases are Keras itself,
and are left out. Under `tf.compat.v1`, only the names that differ from TensorFlow 2's are counted.
"""

Names = dict[str, bool]


def survey() -> dict[str, Names]:
    """For each namespace, whether each of its names exists."""
    pairs = list(paired_names(tensorflow(), headrace))
    values = {path: theirs for path, theirs, _ in pairs}
    namespaces: dict[str, Names] = defaultdict(dict)
    for path, theirs, ours in pairs:
        if path.startswith(V1) and values.get(path.replace(V1, "tf"), MISSING) is theirs:
            continue
        namespace, _, name = path.rpartition(".")
        namespaces[namespace][name] = ours is not MISSING
    return dict(sorted(namespaces.items()))


def part_of(namespace: str) -> str:
    inner = namespace.removeprefix(V1).removeprefix("tf") + "."
    if inner.startswith(tuple(f".{name}." for name in OUT_OF_SCOPE)):
        return "Out of scope"
    if namespace == "tf.raw_ops":
        return "Raw ops"
    return "TensorFlow 1" if namespace.startswith(V1) else "TensorFlow 2"


def table(heading: str, rows: dict[str, list[bool]]) -> list[str]:
    lines = [f"| {heading} | Exist | In TensorFlow | Share |", "|---|--:|--:|--:|"]
    for label, exist in rows.items():
        have, total = sum(exist), len(exist)
        lines.append(f"| {label} | {have} | {total} | {100 * have // total}% |")
    return [*lines, ""]


def missing(namespaces: dict[str, Names]) -> list[str]:
    lines = []
    for namespace, names in namespaces.items():
        if absent := [name for name, exists in names.items() if not exists]:
            text = f"- `{namespace}`: {', '.join(absent)}"
            lines.append(textwrap.fill(text, 100, subsequent_indent="  "))
    return ["### Missing", "", *lines, ""] if lines else []


def page() -> str:
    titles = "TensorFlow 2", "TensorFlow 1", "Raw ops", "Out of scope"
    parts: dict[str, dict[str, Names]] = {title: {} for title in titles}
    for namespace, names in survey().items():
        parts[part_of(namespace)][namespace] = names
    totals = {
        title: [exists for names in part.values() for exists in names.values()]
        for title, part in parts.items()
    }
    lines = [INTRODUCTION.format(version=tensorflow().__version__), *table("Part", totals)]
    for title, part in parts.items():
        rows = {f"`{namespace}`": [*names.values()] for namespace, names in part.items()}
        lines += [f"## {title}", "", *table("Namespace", rows)]
        lines += missing(part) if title != "Out of scope" else []
    return "\n".join(lines)


if __name__ == "__main__":
    (ROOT / "docs" / "coverage.md").write_text(page(), encoding="utf-8")
