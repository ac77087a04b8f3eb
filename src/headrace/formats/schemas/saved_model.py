"""The two messages that are files of a SavedModel."""

from __future__ import annotations

IMPORTS = ("graph", "meta_graph")

ENUMS: dict[str, str] = {}

MESSAGES = {
    "SavedModel": "1 saved_model_schema_version int64; 2 meta_graphs MetaGraphDef[]",
    "FingerprintDef": """1 saved_model_checksum uint64; 2 graph_def_program_hash uint64;
        3 signature_def_hash uint64; 4 saved_object_graph_hash uint64; 5 checkpoint_hash uint64;
        6 version VersionDef; 7 uuid string""",
}
