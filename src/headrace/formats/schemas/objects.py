"""The objects of a SavedModel."""

from __future__ import annotations

IMPORTS = ("graph", "checkpoint", "structures")

ENUMS = {
    "FunctionSpec.JitCompile": "DEFAULT=0 ON=1 OFF=2",
    "VariableSynchronization": """VARIABLE_SYNCHRONIZATION_AUTO=0 VARIABLE_SYNCHRONIZATION_NONE=1
        VARIABLE_SYNCHRONIZATION_ON_WRITE=2 VARIABLE_SYNCHRONIZATION_ON_READ=3""",
    "VariableAggregation": """VARIABLE_AGGREGATION_NONE=0 VARIABLE_AGGREGATION_SUM=1
        VARIABLE_AGGREGATION_MEAN=2 VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA=3""",
}

_OBJECT = "TrackableObjectGraph.TrackableObject"

MESSAGES = {
    "SavedObjectGraph": "1 nodes SavedObject[]; 2 concrete_functions string->SavedConcreteFunction",
    "SavedObject": f"""1 children {_OBJECT}.ObjectReference[];
        3 slot_variables {_OBJECT}.SlotVariableReference[]; 4 user_object SavedUserObject @kind;
        5 asset SavedAsset @kind; 6 function SavedFunction @kind; 7 variable SavedVariable @kind;
        8 bare_concrete_function SavedBareConcreteFunction @kind; 9 constant SavedConstant @kind;
        10 resource SavedResource @kind; 12 captured_tensor CapturedTensor @kind;
        11 saveable_objects string->SaveableObject; 13 registered_name string;
        15 dependencies {_OBJECT}.ObjectReference[]; 16 registered_saver string""",
    "SavedUserObject": "1 identifier string; 2 version VersionDef; 3 metadata string",
    "SavedAsset": "1 asset_file_def_index int32",
    "SavedFunction": "1 concrete_functions string[]; 2 function_spec FunctionSpec",
    "CapturedTensor": "1 name string; 2 concrete_function string",
    "SavedConcreteFunction": """2 bound_inputs int32[];
        3 canonicalized_input_signature StructuredValue; 4 output_signature StructuredValue""",
    "SavedBareConcreteFunction": """1 concrete_function_name string; 2 argument_keywords string[];
        3 allowed_positional_arguments int64; 4 function_spec FunctionSpec""",
    "SavedConstant": "1 operation string",
    "SavedVariable": """1 dtype DataType; 2 shape TensorShapeProto; 3 trainable bool;
        4 synchronization VariableSynchronization; 5 aggregation VariableAggregation; 6 name string;
        7 device string; 8 experimental_distributed_variable_components SavedVariable[]""",
    "FunctionSpec": """1 fullargspec StructuredValue; 2 is_method bool;
        5 input_signature StructuredValue; 6 jit_compile FunctionSpec.JitCompile""",
    "SavedResource": "1 device string",
    "SaveableObject": "2 save_function int32; 3 restore_function int32",
}
