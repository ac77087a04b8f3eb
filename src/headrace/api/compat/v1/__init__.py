"""tf.compat.v1: TensorFlow 1's API. A name that it does not change is TensorFlow 2's."""

from __future__ import annotations

from typing import Any

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._arrays import *  # noqa: F403
from headrace.api.compat.v1._graphs import *  # noqa: F403
from headrace.api.compat.v1._inheriting import inherit, moved
from headrace.api.compat.v1._initializers import *  # noqa: F403
from headrace.api.compat.v1._scopes import *  # noqa: F403
from headrace.api.compat.v1._sparse import *  # noqa: F403
from headrace.api.compat.v1._variables import *  # noqa: F403

_MESSAGES = {
    **dict.fromkeys(("AttrValue", "GraphDef", "NameAttrList", "NodeDef"), "graph"),
    **dict.fromkeys(("ConfigProto", "GPUOptions", "GraphOptions", "OptimizerOptions"), "config"),
    **dict.fromkeys(("RunMetadata", "RunOptions"), "config"),
    **dict.fromkeys(("Event", "HistogramProto", "SessionLog"), "event"),
    **dict.fromkeys(("Summary", "SummaryMetadata"), "event"),
}
_PLACEMENT = "~colocate_gradients_with_ops=False ~gate_gradients=False ~aggregation_method"
_INHERITED = {
    **_tables.MATH,
    **_tables.ASSERTIONS,
    **_tables.BLOCKS,
    **moved(
        "math",
        """accumulate_n angle betainc ceil conj cumprod digamma erf erfc expm1 floordiv floormod
        igamma igammac imag invert_permutation is_finite is_inf is_nan is_non_decreasing
        is_strictly_increasing lbeta lgamma log log1p log_sigmoid logical_xor mod polygamma real
        reciprocal rint rsqrt segment_max segment_mean segment_min segment_prod segment_sum
        squared_difference unsorted_segment_max unsorted_segment_mean unsorted_segment_min
        unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum zeta""",
    ),
    **moved("linalg", "cholesky cholesky_solve cross global_norm matrix_transpose qr svd trace"),
    **moved("debugging", "assert_same_float_dtype check_numerics is_numeric_tensor"),
    **moved("signal", "fft fft2d fft3d ifft ifft2d ifft3d"),
    **moved(
        "quantization",
        """fake_quant_with_min_max_args fake_quant_with_min_max_vars
        fake_quant_with_min_max_vars_per_channel""",
    ),
    **moved("compat", "dimension_at_index dimension_value"),
    **{
        f"matrix_{name}": f"linalg.{name}"
        for name in ("band_part", "diag", "diag_part", "set_diag", "solve", "triangular_solve")
    },
    **{f"random_{name}": f"random.{name}" for name in ("gamma", "normal", "shuffle", "uniform")},
    **moved(
        "io",
        """FixedLenFeature FixedLenSequenceFeature SparseFeature VarLenFeature decode_base64
        decode_compressed decode_json_example encode_base64 matching_files parse_tensor read_file
        deserialize_many_sparse parse_single_sequence_example serialize_tensor write_file""",
    ),
    **_tables.PARSING,
    **{f"string_{name}": f"strings.{name}" for name in ("join", "strip")},
    **{
        f"string_to_hash_bucket_{kind}": f"strings.to_hash_bucket_{kind}"
        for kind in ("fast", "strong")
    },
    **_tables.STRINGS,
    "regex_replace": "strings.regex_replace",
    "string_split": "compat.v1.strings._string_split",
    "string_to_hash_bucket": "strings.to_hash_bucket string_tensor>input num_buckets name input",
    "string_to_number": "strings.to_number string_tensor>input out_type name input",
    **_tables.SPARSE,
    "NoGradient": "no_gradient",
    "NotDifferentiable": "no_gradient",
    "OpError": "errors.OpError",
    "VERSION": "__version__",
    "boolean_mask": "boolean_mask tensor mask name axis",
    "convert_to_tensor": "convert_to_tensor value dtype name preferred_dtype>dtype_hint dtype_hint",
    "diag": "linalg.tensor_diag",
    "diag_part": "linalg.tensor_diag_part",
    "div_no_nan": "math.divide_no_nan",
    "expand_dims": "expand_dims input axis name dim>axis",
    "extract_image_patches": "compat.v1.image.extract_image_patches",
    "floor_div": "math.floordiv",
    "gather": "gather params indices ~validate_indices name axis batch_dims",
    "gather_nd": "gather_nd params indices name batch_dims bad_indices_policy",
    "gradients": f"gradients ys xs grad_ys name {_PLACEMENT} stop_gradients unconnected_gradients",
    "hessians": f"hessians ys xs name {_PLACEMENT}",
    "lin_space": "linspace",
    "matrix_determinant": "linalg.det",
    "matrix_inverse": "linalg.inv",
    "multinomial": "random.categorical logits num_samples seed name output_dtype>dtype",
    "norm": _tables.NORM,
    "ones_like": "ones_like tensor>input dtype name ~optimize=True",
    "pad": "pad tensor paddings mode name constant_values",
    "py_func": "numpy_function func=... inp=... Tout=... stateful name",
    "reverse_sequence": """reverse_sequence input seq_lengths seq_axis batch_axis name
        seq_dim>seq_axis batch_dim>batch_axis""",
    "reverse_v2": "reverse",
    "self_adjoint_eig": "linalg.eigh",
    "shape": "shape input name out_type",
    "size": "size input name out_type",
    "spectral": "signal",
    "squeeze": "squeeze input axis name squeeze_dims>axis",
    "tensor_scatter_add": "tensor_scatter_nd_add",
    "tensor_scatter_sub": "tensor_scatter_nd_sub",
    "tensor_scatter_update": "tensor_scatter_nd_update",
    "transpose": "transpose a perm name conjugate",
    "truncated_normal": "random.truncated_normal",
    "tuple": "tuple tensors name control_inputs",
    "where_v2": "where",
    "zeros_like": "zeros_like tensor>input dtype name ~optimize=True",
}
_inherited = inherit(__name__, _INHERITED)


def __getattr__(name: str) -> Any:
    if name not in _MESSAGES:
        return _inherited(name)
    from headrace.formats.protos import message_class

    return message_class(_MESSAGES[name], name)
