"""The collective ops. Their members are the components of a parallel device, or workers."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.cluster.groups import MERGES, Group, WorkerGroup
from headrace.core.dtypes import ALL, INDEX, NUMBERS, DType
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import Op, host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, dims_of

_KEYS = "group_size: int32, group_key: int32, instance_key: int32"
_ORDERED = f"{_KEYS}, ordering_token: Nordering_token*resource"


def _group(size: Any, group_key: Any, instance_key: Any) -> Group:
    from headrace.cluster.meeting import ThreadGroup, here

    if (size := int(size)) < 1:
        raise InvalidArgumentError(f"A collective needs a positive group_size, not {size}.")
    if here.meeting is not None or size == 1:
        return ThreadGroup((int(group_key), int(instance_key)), size)
    if (workers := WorkerGroup.joined) is not None and workers.size == size:
        return workers
    raise UnimplementedError(
        f"A collective of {size} is implemented only among the components of a ParallelDevice, "
        "and among all workers of a MultiWorkerMirroredStrategy. Within strategy.run, use the "
        "replica context's all_reduce or all_gather."
    )


def _reduced(group: Group, x: Array, merge_op: str, final_op: str, timeout: float) -> Array:
    total = group.all_reduce(x, merge_op, timeout)
    if final_op == "Id":
        return total
    if x.dtype.kind in "iu":
        return (total - np.fmod(total, group.size)) // group.size
    return total / group.size


def _reducing(op: Op) -> Op:
    @op.shape
    def _shape(x: Spec, *_: Any, merge_op: str, final_op: str, **__: Any) -> Dims | None:
        if merge_op not in MERGES or final_op not in ("Id", "Div"):
            raise InvalidArgumentError(
                f"{op.name} needs a merge_op among {list(MERGES)} and the final_op Id or Div, "
                f"but has {merge_op} and {final_op}."
            )
        return x.dims

    return op


def _gathering(op: Op) -> Op:
    @op.shape
    def _shape(x: Spec, *_: Any, **__: Any) -> Dims | None:
        if x.rank == 0:
            raise InvalidArgumentError(f"{op.name} joins along the first axis, and got a scalar.")
        return None if x.dims is None else (UNKNOWN, *x.dims[1:])

    return op


@_reducing
@host_op("CollectiveReduce(input: T) -> data: T", stateful=True, T=NUMBERS)
def collective_reduce(
    x: Array,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    merge_op: str,
    final_op: str,
    subdiv_offsets: tuple[int, ...],
    wait_for: tuple[int, ...] = (),
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """The members' tensors combined by `merge_op`, and with Div divided by their number."""
    group = _group(group_size, group_key, instance_key)
    return _reduced(group, x, merge_op, final_op, timeout_seconds)


@_reducing
@host_op(f"CollectiveReduceV2(input: T, {_ORDERED}) -> data: T", stateful=True, T=NUMBERS)
def collective_reduce_v2(
    x: Array,
    size: Array,
    group_key: Array,
    instance_key: Array,
    tokens: list[Array],
    *,
    merge_op: str,
    final_op: str,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
    is_stateless: bool = False,
    max_subdivs_per_device: int = -1,
) -> Array:
    """CollectiveReduce, with the group given by tensors."""
    return _reduced(_group(size, group_key, instance_key), x, merge_op, final_op, timeout_seconds)


@_gathering
@host_op("CollectiveGather(input: T) -> data: T", stateful=True, T=ALL)
def collective_gather(
    x: Array,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    shape: TensorShape,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """The members' tensors, joined along the first axis."""
    return _group(group_size, group_key, instance_key).all_gather(x, timeout_seconds)


@_gathering
@host_op(f"CollectiveGatherV2(input: T, {_ORDERED}) -> data: T", stateful=True, T=ALL)
def collective_gather_v2(
    x: Array,
    size: Array,
    group_key: Array,
    instance_key: Array,
    tokens: list[Array],
    *,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
    is_stateless: bool = False,
) -> Array:
    """CollectiveGather, with the group given by tensors."""
    return _group(size, group_key, instance_key).all_gather(x, timeout_seconds)


@host_op("CollectiveBcastSend(input: T) -> data: T", stateful=True, T=ALL)
def collective_bcast_send(
    x: Array,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    shape: TensorShape,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """Sends the tensor to the other members, and gives it."""
    group = _group(group_size, group_key, instance_key)
    return group.broadcast(x, x.dtype, x.shape, timeout_seconds)


@host_op(f"CollectiveBcastSendV2(input: T, {_KEYS}) -> data: T", stateful=True, T=ALL)
def collective_bcast_send_v2(
    x: Array,
    size: Array,
    group_key: Array,
    instance_key: Array,
    *,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """CollectiveBcastSend, with the group given by tensors."""
    return _group(size, group_key, instance_key).broadcast(x, x.dtype, x.shape, timeout_seconds)


@host_op("CollectiveBcastRecv() -> data: T", stateful=True, T=ALL)
def collective_bcast_recv(
    *,
    T: DType,
    group_size: int,
    group_key: int,
    instance_key: int,
    shape: TensorShape,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """The tensor that another member sends."""
    group = _group(group_size, group_key, instance_key)
    return group.broadcast(None, T.numpy, shape.as_list(), timeout_seconds)


@host_op(
    f"CollectiveBcastRecvV2({_KEYS}, shape: Tshape) -> data: T", stateful=True, T=ALL, Tshape=INDEX
)
def collective_bcast_recv_v2(
    size: Array,
    group_key: Array,
    instance_key: Array,
    shape: Array,
    *,
    T: DType,
    communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> Array:
    """CollectiveBcastRecv, with the group and the shape given by tensors."""
    group = _group(size, group_key, instance_key)
    return group.broadcast(None, T.numpy, shape.tolist(), timeout_seconds)


collective_bcast_send.shape(lambda x, **_: x.dims)
collective_bcast_send_v2.shape(lambda x, *_, **__: x.dims)
collective_bcast_recv.shape(lambda *, shape, **_: dims_of(shape))
collective_bcast_recv_v2.shape(lambda *inputs, **_: inputs[3].sizes())
