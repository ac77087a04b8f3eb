"""The OpDefs that have no Op behind them are TensorFlow's."""

from headrace.capi import op_defs
from headrace.core.registry import OPS


def outline(op_def):
    args = [
        (arg.name, arg.type, arg.type_attr, arg.number_attr, arg.is_ref)
        for arg in (*op_def.input_arg, *op_def.output_arg)
    ]
    attrs = {attr.name: (attr.type, attr.default_value.SerializeToString()) for attr in op_def.attr}
    return args, attrs, op_def.is_stateful


def test_old_ops_match_tensorflow(reference):
    from tensorflow.python.framework import op_def_registry

    old = [op_def for op_def in op_defs.every() if op_def.name not in OPS]
    assert {"ApplyAdam", "RefSwitch", "VariableV2"} <= {op_def.name for op_def in old}
    for op_def in old:
        assert outline(op_def) == outline(op_def_registry.get(op_def.name)), op_def.name
