"""tf.compat.v1.nn."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api import nn
from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit
from headrace.api.nn._decoding import beam_search as ctc_beam_search_decoder
from headrace.api.top.math import matmul
from headrace.composites.sparse import SparseTensor
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, ctc, movement, sizes

__all__ = [
    "ctc_beam_search_decoder",
    "ctc_loss",
    "dropout",
    "erosion2d",
    "relu_layer",
    "softmax_cross_entropy_with_logits",
    "xw_plus_b",
]

_POOLING = "value>input=... ksize strides padding data_format name input"
_TRANSPOSED = """value>input filter>filters output_shape strides padding data_format name input
    filters dilations"""
_SAMPLED = """weights biases labels inputs num_sampled num_classes num_true sampled_values
    remove_accidental_hits partition_strategy name"""
_RATE = "strides padding rate>dilations name data_format dilations"
_INHERITED = {
    **_tables.NN,
    **_tables.BLOCKS,
    "batch_norm_with_global_normalization": """nn.batch_norm_with_global_normalization t>input
        m>mean v>variance beta gamma variance_epsilon scale_after_normalization name input mean
        variance""",
    "space_to_batch": "compat.v1.space_to_batch",
    "avg_pool": f"nn.avg_pool2d {_POOLING}",
    "avg_pool2d": f"nn.avg_pool2d {_POOLING}",
    "avg_pool_v2": "nn.avg_pool",
    "conv1d": """nn.conv1d value>input filters stride padding ~use_cudnn_on_gpu data_format=None
        name input dilations""",
    "conv2d": """nn.conv2d input filter>filters strides padding ~use_cudnn_on_gpu=True
        data_format dilations=[1,1,1,1] name filters""",
    "conv2d_transpose": f"nn.conv2d_transpose {_TRANSPOSED}",
    "conv3d": """nn.conv3d input filter>filters strides padding data_format
        dilations=[1,1,1,1,1] name filters""",
    "conv3d_transpose": f"nn.conv3d_transpose {_TRANSPOSED}".replace(
        "value>input", "value>input=..."
    ),
    "convolution": """nn.convolution input filter>filters=... padding=... strides
        dilation_rate>dilations name data_format filters dilations""",
    "crelu": "nn.crelu features name axis",
    "ctc_beam_search_decoder_v2": "nn.ctc_beam_search_decoder",
    "ctc_loss_v2": "nn.ctc_loss",
    "dilation2d": """compat.v1.nn._dilation2d input filter>filters strides rates>dilations padding
        name filters dilations""",
    "depthwise_conv2d": f"nn.depthwise_conv2d input filter {_RATE}",
    "embedding_lookup": """compat.v1.nn._embedding_lookup params ids partition_strategy name
        ~validate_indices=True max_norm""",
    "embedding_lookup_sparse": """compat.v1.nn._embedding_lookup_sparse params sp_ids sp_weights
        partition_strategy name combiner max_norm allow_fast_lookup""",
    "safe_embedding_lookup_sparse": """compat.v1.nn._safe_embedding_lookup_sparse embedding_weights
        sparse_ids sparse_weights combiner default_id name partition_strategy max_norm
        allow_fast_lookup""",
    "sparse_softmax_cross_entropy_with_logits": """nn.sparse_softmax_cross_entropy_with_logits
        labels=None logits name""",
    "max_pool": f"nn.max_pool2d {_POOLING}",
    "max_pool_v2": "nn.max_pool",
    "max_pool_with_argmax": """nn.max_pool_with_argmax input ksize strides padding data_format
        Targmax>output_dtype name output_dtype include_batch_in_index""",
    "moments": "nn.moments x axes shift name keep_dims>keepdims keepdims",
    "nce_loss": f"compat.v1.nn._nce_loss {_SAMPLED}",
    "sampled_softmax_loss": f"compat.v1.nn._sampled_softmax_loss {_SAMPLED} seed",
    "pool": """nn.pool input window_shape pooling_type padding=... dilation_rate>dilations strides
        name data_format dilations""",
    "separable_conv2d": f"nn.separable_conv2d input depthwise_filter pointwise_filter {_RATE}",
    "softmax_cross_entropy_with_logits_v2": """nn.softmax_cross_entropy_with_logits labels logits
        axis name dim>axis""",
    "sufficient_statistics": """nn.sufficient_statistics x axes shift keep_dims>keepdims name
        keepdims""",
    "weighted_cross_entropy_with_logits": """nn.weighted_cross_entropy_with_logits labels logits
        pos_weight name targets>labels""",
    "weighted_moments": """nn.weighted_moments x axes frequency_weights name keep_dims>keepdims
        keepdims""",
}
__getattr__ = inherit(__name__, _INHERITED)


def _with_strategy(function: Callable[..., Any], default: str, *tables: str) -> Callable[..., Any]:
    """Lets the named arguments' shards take turns at the ids ("mod"), or hold runs of them."""

    @functools.wraps(function)
    def call(partition_strategy: str = default, **given: Any) -> Any:
        if partition_strategy not in ("div", "mod"):
            raise ValueError(f"partition_strategy is 'div' or 'mod', not {partition_strategy!r}.")
        if partition_strategy == "mod":
            given |= {table: _interleaved(given[table]) for table in tables}
        return function(**given)

    own = inspect.Parameter("partition_strategy", inspect.Parameter.KEYWORD_ONLY, default=default)
    vars(call)["__signature__"] = inspect.Signature(
        [*inspect.signature(function).parameters.values(), own]
    )
    return call


def _interleaved(shards: Any) -> Any:
    if not isinstance(shards, list | tuple) or len(shards) < 2:
        return shards
    shards = [convert(shard) for shard in shards]
    rows = [
        creation.range_(0, sizes.size_along(shard, 0), 1) * len(shards) + turn
        for turn, shard in enumerate(shards)
    ]
    return OPS["DynamicStitch"](rows, shards)


_embedding_lookup = _with_strategy(nn.embedding_lookup, "mod", "params")
_embedding_lookup_sparse = _with_strategy(nn.embedding_lookup_sparse, "mod", "params")
_safe_embedding_lookup_sparse = _with_strategy(
    nn.safe_embedding_lookup_sparse, "div", "embedding_weights"
)
_nce_loss = _with_strategy(nn.nce_loss, "mod", "weights", "biases")
_sampled_softmax_loss = _with_strategy(nn.sampled_softmax_loss, "mod", "weights", "biases")


def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Tensor:
    """Minus the log-probability of each row of sparse labels. The blank is the last class."""
    rows, scores = SparseTensor.from_value(labels), inputs if logits is None else logits
    return ctc.ctc_loss(
        scores if time_major else movement.transpose(scores, [1, 0, 2]),
        rows.indices,
        rows.values,
        sequence_length,
        preprocess_collapse_repeated=preprocess_collapse_repeated,
        ctc_merge_repeated=ctc_merge_repeated,
        ignore_longer_outputs_than_inputs=ignore_longer_outputs_than_inputs,
    )[0]


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Keeps each element with the probability `keep_prob`, or 1 - `rate`, and scales it up."""
    if (keep_prob is None) == (rate is None):
        raise ValueError("dropout needs either keep_prob or rate.")
    return nn.dropout(x, 1.0 - keep_prob if rate is None else rate, noise_shape, seed, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Tensor:
    """Cross entropy against a softmax, with no gradient for the labels."""
    fixed = movement.stop_gradient(convert(labels))
    return nn.softmax_cross_entropy_with_logits(fixed, logits, dim if axis is None else axis, name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`x @ weights + biases`."""
    with name_scope(name or "xw_plus_b") as scope:
        return nn.bias_add(matmul(x, weights), biases, name=scope)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`relu(x @ weights + biases)`."""
    with name_scope(name or "relu_layer") as scope:
        return nn.relu(xw_plus_b(x, weights, biases), name=scope)


def _dilation2d(
    input: Any, filters: Any, strides: Any, dilations: Any, padding: str, name: str | None = None
) -> Tensor:
    """The largest sum of a pixel and its filter weight in each window."""
    return nn.dilation2d(input, filters, strides, padding, "NHWC", dilations, name)


def erosion2d(
    value: Any, kernel: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """The least difference of a pixel and its mirrored kernel weight in each window."""
    return nn.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)
