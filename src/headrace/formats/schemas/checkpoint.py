"""Tensor bundles, their predecessor, and the files that go with them."""

from __future__ import annotations

IMPORTS = ("graph",)

ENUMS = {"BundleHeaderProto.Endianness": "LITTLE=0 BIG=1"}

_OBJECT = "TrackableObjectGraph.TrackableObject"

MESSAGES = {
    "TensorSliceProto": "1 extent TensorSliceProto.Extent[]",
    "TensorSliceProto.Extent": "1 start int64; 2 length int64 @has_length",
    "BundleHeaderProto": """1 num_shards int32; 2 endianness BundleHeaderProto.Endianness;
        3 version VersionDef""",
    "BundleEntryProto": """1 dtype DataType; 2 shape TensorShapeProto; 3 shard_id int32;
        4 offset int64; 5 size int64; 6 crc32c fixed32; 7 slices TensorSliceProto[]""",
    "SavedSliceMeta": """1 name string; 2 shape TensorShapeProto; 3 type DataType;
        4 slice TensorSliceProto[]""",
    "SavedTensorSliceMeta": "1 tensor SavedSliceMeta[]; 2 versions VersionDef",
    "SavedSlice": "1 name string; 2 slice TensorSliceProto; 3 data TensorProto",
    "SavedTensorSlices": "1 meta SavedTensorSliceMeta; 2 data SavedSlice",
    "CheckpointState": """1 model_checkpoint_path string; 2 all_model_checkpoint_paths string[];
        3 all_model_checkpoint_timestamps double[]; 4 last_preserved_timestamp double""",
    "RegisteredSaver": "1 name string; 2 object_name string",
    "TrackableObjectGraph": f"1 nodes {_OBJECT}[]",
    _OBJECT: f"""1 children {_OBJECT}.ObjectReference[]; 2 attributes {_OBJECT}.SerializedTensor[];
        3 slot_variables {_OBJECT}.SlotVariableReference[]; 4 registered_saver RegisteredSaver;
        5 has_checkpoint_values {_OBJECT}.BoolValue""",
    f"{_OBJECT}.ObjectReference": "1 node_id int32; 2 local_name string",
    f"{_OBJECT}.SerializedTensor": "1 name string; 2 full_name string; 3 checkpoint_key string",
    f"{_OBJECT}.SlotVariableReference": """1 original_variable_node_id int32; 2 slot_name string;
        3 slot_variable_node_id int32""",
    f"{_OBJECT}.BoolValue": "1 value bool",
}
