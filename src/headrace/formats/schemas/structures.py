"""Nests of specs and Python values."""

from __future__ import annotations

IMPORTS = ("graph",)

ENUMS = {
    "TypeSpecProto.TypeSpecClass": """UNKNOWN=0 SPARSE_TENSOR_SPEC=1 INDEXED_SLICES_SPEC=2
        RAGGED_TENSOR_SPEC=3 TENSOR_ARRAY_SPEC=4 DATA_DATASET_SPEC=5 DATA_ITERATOR_SPEC=6
        OPTIONAL_SPEC=7 PER_REPLICA_SPEC=8 VARIABLE_SPEC=9 ROW_PARTITION_SPEC=10
        REGISTERED_TYPE_SPEC=12 EXTENSION_TYPE_SPEC=13"""
}

MESSAGES = {
    "StructuredValue": """1 none_value NoneValue @kind; 11 float64_value double @kind;
        12 int64_value sint64 @kind; 13 string_value string @kind; 14 bool_value bool @kind;
        31 tensor_shape_value TensorShapeProto @kind; 32 tensor_dtype_value DataType @kind;
        33 tensor_spec_value TensorSpecProto @kind; 34 type_spec_value TypeSpecProto @kind;
        35 bounded_tensor_spec_value BoundedTensorSpecProto @kind; 51 list_value ListValue @kind;
        52 tuple_value TupleValue @kind; 53 dict_value DictValue @kind;
        54 named_tuple_value NamedTupleValue @kind; 55 tensor_value TensorProto @kind;
        56 numpy_value TensorProto @kind""",
    "NoneValue": "",
    "ListValue": "1 values StructuredValue[]",
    "TupleValue": "1 values StructuredValue[]",
    "DictValue": "1 fields string->StructuredValue",
    "PairValue": "1 key string; 2 value StructuredValue",
    "NamedTupleValue": "1 name string; 2 values PairValue[]",
    "TensorSpecProto": "1 name string; 2 shape TensorShapeProto; 3 dtype DataType",
    "BoundedTensorSpecProto": """1 name string; 2 shape TensorShapeProto; 3 dtype DataType;
        4 minimum TensorProto; 5 maximum TensorProto""",
    "TypeSpecProto": """1 type_spec_class TypeSpecProto.TypeSpecClass; 2 type_state StructuredValue;
        3 type_spec_class_name string; 4 num_flat_components int32""",
}
