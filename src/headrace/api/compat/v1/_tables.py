"""The names that TensorFlow 1 has in several namespaces, in the notation of `_inheriting`."""

from __future__ import annotations

_REDUCING = "input_tensor axis keepdims name reduction_indices>axis keep_dims>keepdims"
_REPORTING = "!data summarize message name"

NORM = "norm tensor ord axis keepdims name keep_dims>keepdims"

MATH = {
    "bincount": "math.bincount arr weights minlength maxlength dtype",
    **{
        f"reduce_{kind}": f"reduce_{kind} {_REDUCING}"
        for kind in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "sum")
    },
    "argmax": "argmax input axis name dimension>axis output_type",
    "argmin": "argmin input axis name dimension>axis output_type",
    "count_nonzero": """math.count_nonzero input_tensor>input axis keepdims dtype name
        reduction_indices>axis keep_dims>keepdims input""",
    "confusion_matrix": "math.confusion_matrix labels predictions num_classes dtype name weights",
}

NN = {
    "in_top_k": "nn.in_top_k predictions targets k name",
    "l2_normalize": "math.l2_normalize x axis epsilon name dim>axis",
    "log_softmax": "nn.log_softmax logits axis name dim>axis",
    "softmax": "nn.softmax logits axis name dim>axis",
}

BLOCKS = {
    name: f"nn.{name} input block_size name data_format"
    for name in ("depth_to_space", "space_to_depth")
}

ASSERTIONS = {
    **{
        f"assert_{relation}": f"debugging.assert_{relation} x y {_REPORTING}"
        for relation in ("equal", "greater", "greater_equal", "less", "less_equal", "none_equal")
    },
    **{
        f"assert_{sign}": f"debugging.assert_{sign} x {_REPORTING}"
        for sign in ("negative", "non_negative", "non_positive", "positive")
    },
    "assert_near": f"debugging.assert_near x y rtol atol {_REPORTING}",
    "assert_rank": "debugging.assert_rank x rank !data ~summarize message name",
    "assert_rank_in": "debugging.assert_rank_in x ranks !data ~summarize message name",
    "assert_scalar": "debugging.assert_scalar tensor name message",
    "assert_rank_at_least": "debugging.assert_rank_at_least x rank !data ~summarize message name",
}

PARSING = {
    "decode_csv": """io.decode_csv records record_defaults field_delim use_quote_delim name
        na_value select_cols""",
    "decode_raw": "io.decode_raw input_bytes out_type little_endian name bytes>input_bytes",
    "parse_example": "io.parse_example serialized features name example_names",
    "parse_single_example": "io.parse_single_example serialized features name example_names",
    "serialize_many_sparse": "io.serialize_many_sparse sp_input name out_type",
    "serialize_sparse": "io.serialize_sparse sp_input name out_type",
}

STRINGS = {
    "reduce_join": """strings.reduce_join inputs axis keep_dims>keepdims separator name
        reduction_indices>axis keepdims""",
    "substr": "strings.substr input pos len name unit",
}

_SEGMENT = "data indices segment_ids name num_segments sparse_gradient"
_REDUCTION = "sp_input axis keepdims reduction_axes>axis keep_dims>keepdims"
SPARSE = {
    **{f"sparse_{name}": f"sparse.{name}" for name in ("mask", "maximum", "minimum", "softmax")},
    **{f"sparse_{name}": f"sparse.{name}" for name in ("reorder", "reshape", "retain", "slice")},
    **{f"sparse_{name}": f"sparse.{name}" for name in ("reset_shape", "to_indicator", "transpose")},
    **{f"sparse_segment_{n}": f"sparse.segment_{n} {_SEGMENT}" for n in ("mean", "sqrt_n", "sum")},
    **{f"sparse_reduce_{name}": f"sparse.reduce_{name} {_REDUCTION}" for name in ("max", "sum")},
    "sparse_fill_empty_rows": "sparse.fill_empty_rows",
    "sparse_add": "sparse.add a b threshold thresh>threshold",
    "sparse_concat": """sparse.concat axis=... sp_inputs name
        expand_nonconcat_dim>expand_nonconcat_dims=False concat_dim>axis expand_nonconcat_dims""",
    "sparse_split": "sparse.split !keyword_required sp_input num_split axis name split_dim>axis",
    "sparse_tensor_dense_matmul": "sparse.sparse_dense_matmul",
    "sparse_tensor_to_dense": "sparse.to_dense",
}
