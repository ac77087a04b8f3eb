"""`headrace show`."""

from __future__ import annotations

import argparse
import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from headrace.cli import sources
from headrace.core import dtypes
from headrace.core.errors import NotFoundError
from headrace.core.shapes import TensorShape
from headrace.formats import bundle, filesystem
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.formats.protos import Message
from headrace.formats.tensors import decode_dtype
from headrace.saving import checkpoint_state
from headrace.saving.models import coverage, layout
from headrace.saving.object_graph import GRAPH_KEY

Report = dict[str, Any]


def run(arguments: argparse.Namespace) -> None:
    report = described(arguments.path)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)


def described(path: str) -> Report:
    if (folder := sources.model_folder(path)) is not None:
        file, model = layout.read(folder)
        with layout.blaming(file):
            graphs = [_graph(meta) for meta in model.meta_graphs]
            assets = {p for meta in model.meta_graphs for _, p in layout.asset_files(folder, meta)}
        prefix = layout.variables_prefix(folder)
        variables = _variables(prefix) if bundle.exists(prefix) else []
        parts = {"graphs": graphs, "variables": variables, "assets": sorted(assets)}
        return {"path": path, "kind": "SavedModel", "bytes": _size(folder), **parts}
    if sources.is_graph_def(path):
        meta = sources.graph_as_model(path)
        with layout.blaming(path):
            return {
                "path": path,
                "kind": "GraphDef",
                "bytes": _size(path),
                "graphs": [_graph(meta)],
            }
    prefix = _checkpoint_prefix(path)
    variables, pattern = _variables(prefix), filesystem.escape(prefix)
    files = [file for tail in ("", ".index", ".data-*") for file in filesystem.glob(pattern + tail)]
    size = sum(map(_size, files))
    return {"path": prefix, "kind": "checkpoint", "bytes": size, "variables": variables}


def _checkpoint_prefix(path: str) -> str:
    if not filesystem.is_directory(path):
        prefix = path.removesuffix(".index")
        if bundle.exists(prefix) or filesystem.exists(prefix):
            return prefix
    elif (latest := checkpoint_state.latest_checkpoint(path)) is not None:
        return latest
    elif len(indexes := filesystem.glob(filesystem.join(filesystem.escape(path), "*.index"))) == 1:
        return indexes[0].removesuffix(".index")
    raise NotFoundError(f"There is no SavedModel, GraphDef or checkpoint at {path}.")


def _size(path: str) -> int:
    if not filesystem.is_directory(path):
        return filesystem.stat(path).length
    files = (
        filesystem.join(top, name) for top, _, names in filesystem.walk(path) for name in names
    )
    return sum(filesystem.stat(file).length for file in files)


def _graph(meta: Message) -> Report:
    graph, info = meta.graph_def, meta.meta_info_def
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return {
        "tags": sorted(info.tags),
        "tensorflow_version": info.tensorflow_version or None,
        "signatures": {
            key: {"inputs": _tensors(signature.inputs), "outputs": _tensors(signature.outputs)}
            for key, signature in layout.signatures_of(meta).items()
        },
        "ops": dict(sorted(Counter(node.op for node in nodes).items())),
        "missing_ops": coverage.missing_from_model(meta),
    }


def _tensors(infos: Mapping[str, Message]) -> Report:
    described = {}
    for key in sorted(infos):
        info = infos[key]
        shape = TensorShape(info.tensor_shape if info.HasField("tensor_shape") else None)
        composite = info.composite_tensor.type_spec.type_spec_class_name
        described[key] = {
            "dtype": _dtype_name(info.dtype) if info.dtype else composite or None,
            "shape": None if shape.rank is None else shape.as_list(),
        }
    return described


def _dtype_name(number: int) -> str:
    try:
        return decode_dtype(number).name
    except TypeError:
        return f"type {number}"


def _variables(prefix: str) -> list[Report]:
    with open_checkpoint(prefix) as reader:
        stored = {name: tensor for name, tensor in reader.tensors.items() if name != GRAPH_KEY}
    sizes = {dtype.as_datatype_enum: dtype.size for dtype in dtypes.NUMBERS | {dtypes.bool}}
    return [
        {
            "name": name,
            "dtype": _dtype_name(number),
            "shape": list(shape),
            "bytes": math.prod(shape) * sizes[number] if number in sizes else None,
        }
        for name, (number, shape, _) in sorted(stored.items())
    ]


def _print(report: Report) -> None:
    from rich.filesize import decimal

    from headrace.cli.tables import heading, shape_text, table

    heading(f"{report['path']}: {report['kind']}, {decimal(report['bytes'])}")
    for graph in report.get("graphs", ()):
        tags = f" tagged {', '.join(graph['tags'])}" if graph["tags"] else ""
        version = graph["tensorflow_version"]
        written = f", for TensorFlow {version}" if version else ""
        heading(f"Graph{tags}: {sum(graph['ops'].values()):,} nodes{written}", "")
        if missing := graph["missing_ops"]:
            heading(f"Headrace lacks ops that it needs: {', '.join(missing)}", "bold red")
        else:
            heading("Headrace has all the ops that it needs.", "green")
        rows = [
            (key, side[:-1], name, tensor["dtype"] or "unknown", shape_text(tensor["shape"]))
            for key, signature in graph["signatures"].items()
            for side, tensors in signature.items()
            for name, tensor in tensors.items()
        ]
        if rows:
            table(("signature", "", "name", "dtype", "shape"), rows)
    if variables := report.get("variables"):
        count = sum(math.prod(variable["shape"]) for variable in variables)
        heading(f"{len(variables):,} variables, {count:,} values")
        table(
            ("name", "dtype", "shape", "size"),
            (
                (
                    v["name"],
                    v["dtype"],
                    shape_text(v["shape"]),
                    decimal(v["bytes"]) if v["bytes"] else "",
                )
                for v in variables
            ),
        )
    for asset in report.get("assets", ()):
        heading(f"Asset: {asset}", "")
