"""What describes a saved dataset."""

from __future__ import annotations

IMPORTS = ("graph",)

ENUMS: dict[str, str] = {}

MESSAGES = {
    "SnapshotMetadataRecord": """1 graph_hash string; 2 run_id string; 3 creation_timestamp int64;
        4 version int64; 5 dtype DataType[]; 6 num_elements int64; 1000 finalized bool""",
}
