"""What the C API says of ops, kernels and handles."""

from __future__ import annotations

IMPORTS = ("graph",)

ENUMS = {"ApiDef.Visibility": "DEFAULT_VISIBILITY=0 VISIBLE=1 SKIP=2 HIDDEN=3"}

MESSAGES = {
    "ApiDef": """1 graph_op_name string; 2 visibility ApiDef.Visibility;
        3 endpoint ApiDef.Endpoint[]; 4 in_arg ApiDef.Arg[]; 5 out_arg ApiDef.Arg[];
        6 attr ApiDef.Attr[]; 7 summary string; 8 description string; 9 description_prefix string;
        10 description_suffix string; 11 arg_order string[]; 12 deprecation_message string;
        13 deprecation_version int32""",
    "ApiDef.Endpoint": "1 name string; 3 deprecated bool; 4 deprecation_version int32",
    "ApiDef.Arg": "1 name string; 2 rename_to string; 3 description string",
    "ApiDef.Attr": """1 name string; 2 rename_to string; 3 default_value AttrValue;
        4 description string""",
    "ApiDefs": "1 op ApiDef[]",
    "KernelDef": """1 op string; 2 device_type string; 3 constraint KernelDef.AttrConstraint[];
        4 host_memory_arg string[]; 5 label string; 6 priority int32""",
    "KernelDef.AttrConstraint": "1 name string; 2 allowed_values AttrValue",
    "KernelList": "1 kernel KernelDef[]",
    "CppShapeInferenceResult": """1 shape TensorShapeProto;
        4 handle_data CppShapeInferenceResult.HandleData""",
    "CppShapeInferenceResult.HandleShapeAndType": """1 shape TensorShapeProto; 2 dtype DataType;
        4 type FullTypeDef""",
    "CppShapeInferenceResult.HandleData": """1 is_set bool;
        2 shape_and_type CppShapeInferenceResult.HandleShapeAndType[]""",
}
