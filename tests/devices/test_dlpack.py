"""Sharing memory with NumPy, TensorFlow, PyTorch and JAX."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import headrace as tf
from parity import assert_close, assert_same_error, assert_same_result

dlpack = tf.experimental.dlpack
DTYPES = "bool int8 uint16 int32 uint64 float16 bfloat16 float32 float64 complex64 complex128"


def borrow(array):
    return dlpack.from_dlpack(array.__dlpack__())


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tensorflow_in_both_directions(reference, dtype, shape):
    value = np.arange(np.prod(shape)).reshape(shape).astype(tf.as_dtype(dtype).as_numpy_dtype)
    theirs = reference.experimental.dlpack
    ours = dlpack.from_dlpack(theirs.to_dlpack(reference.constant(value)))
    assert_close(ours, value)
    assert_close(theirs.from_dlpack(dlpack.to_dlpack(ours)), value)


def test_memory_is_shared_and_given_back():
    array = np.zeros((2, 3), np.float32)
    tensor, watcher = borrow(array), weakref.ref(array)
    array[1, 2] = 5
    exported = np.from_dlpack(tensor)
    assert float(tensor[1, 2]) == 5
    assert np.shares_memory(array, exported)
    del array, tensor
    gc.collect()
    assert (watcher() is not None, exported[1, 2]) == (True, 5)
    del exported
    assert watcher() is None


def test_a_capsule_with_a_version_and_a_copy_on_request():
    array = np.arange(3.0)
    tensor = dlpack.from_dlpack(array.__dlpack__(max_version=(1, 0)))
    assert np.shares_memory(array, np.from_dlpack(tensor))
    assert not np.shares_memory(array, np.from_dlpack(tensor, copy=True))


@pytest.mark.parametrize(
    "make", [tf.transpose, lambda x: x[::-1], lambda x: tf.broadcast_to(x, [2, 2, 3])]
)
def test_views_are_exported_compactly(make):
    tensor = make(tf.reshape(tf.range(6.0), [2, 3]))
    expected, first, second = tensor.numpy(), np.from_dlpack(tensor), np.from_dlpack(tensor)
    assert first.flags.c_contiguous and np.shares_memory(first, second)
    assert_close(first, expected)


def test_numpy_gets_a_read_only_view_unless_it_asks_for_a_copy():
    def program(tf):
        x, v = tf.ones([3]), tf.Variable([1.0])
        arrays = np.asarray(x), np.asarray(x, copy=False), np.array(x), np.asarray(x, np.float64)
        shared = [np.shares_memory(array, np.from_dlpack(x)) for array in arrays]
        return shared, [array.flags.writeable for array in (*arrays, np.asarray(v))]

    assert_same_result(program)


@pytest.mark.parametrize("offset", [1, 4, 20])
@pytest.mark.parametrize("rows", [3, 600])
def test_unaligned_memory(offset, rows):
    array = np.zeros(rows * 256 + offset, np.uint8)[offset:].view(np.float32).reshape(rows, 64)
    array[...] = np.random.default_rng(0).normal(size=array.shape)

    def f(x):
        return tf.tanh(x) + tf.matmul(x, x[:1], transpose_b=True) + tf.reduce_max(x, 0)

    expected = np.tanh(array) + array @ array[:1].T + array.max(0)
    for function in f, tf.function(f):
        assert_close(function(borrow(array)), expected, 1e-4)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: tf.reshape(x, [-1])[:]])
def test_a_function_sees_changes_to_what_it_captures(dtype, view):
    array = np.array([1, 2], dtype)
    x = view(borrow(array))
    f = tf.function(lambda: (x * 2, tf.ones(tf.cast(x, tf.int32))))
    f()
    array += 2
    doubled, ones = f()
    assert (doubled.numpy().tolist(), ones.shape) == ([6, 8], (3, 4))


def test_variables_and_constants_keep_their_own_value():
    array = np.ones(4, np.float32)
    x = borrow(array)
    made, assigned, staged = tf.Variable(x), tf.Variable(tf.zeros(4)), tf.Variable(tf.zeros(4))
    assigned.assign(x)
    tf.function(staged.assign)(x)
    constant = tf.function(lambda: tf.constant(x)).get_concrete_function()
    array[:] = 7
    for variable in made, assigned, staged:
        assert variable.assign_add(tf.ones(4)).numpy().tolist() == [2] * 4
    assert (constant().numpy().tolist(), array.tolist()) == ([1] * 4, [7] * 4)


def test_repeated_ops_do_not_keep_borrowed_values():
    array = np.array([3, 1, 2], np.int32)
    for _ in range(8):
        tf.raw_ops.Snapshot(input=borrow(array))
    array[:] = 0
    assert tf.raw_ops.Snapshot(input=tf.constant([3, 1, 2])).numpy().tolist() == [3, 1, 2]


def test_an_exported_read_of_a_variable_does_not_change():
    v = tf.Variable(tf.ones([4]))
    exported = np.from_dlpack(v.read_value())
    v.assign_add(tf.ones([4]))
    tf.function(lambda: v.assign(v * 3))()
    assert exported.tolist() == [1] * 4


def twice(dlpack, capsule):
    return dlpack.from_dlpack(capsule), dlpack.from_dlpack(capsule)


@pytest.mark.parametrize(
    "program",
    [
        lambda tf, dlpack: twice(dlpack, dlpack.to_dlpack(tf.ones([2]))),
        lambda tf, dlpack: dlpack.from_dlpack(np.ones((2, 3)).T.__dlpack__()),
        lambda tf, dlpack: dlpack.from_dlpack(np.ones(4)[::2].__dlpack__()),
        lambda tf, dlpack: dlpack.from_dlpack(np.ones(2)),
        lambda tf, dlpack: dlpack.to_dlpack(np.ones(2)),
        lambda tf, dlpack: tf.function(lambda x: dlpack.to_dlpack(x))(tf.ones([2])),
        lambda tf, dlpack: tf.ones([2]).__dlpack__(stream=1),
        lambda tf, dlpack: tf.ones([2]).__dlpack__(dl_device=(2, 0)),
    ],
)
def test_bad_input(program):
    assert_same_error(lambda tf: program(tf, tf.experimental.dlpack))


def test_strings_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="string"):
        dlpack.to_dlpack(tf.constant("text"))


PEERS = {
    "torch": """
import torch
for dtype in torch.float32, torch.bfloat16, torch.int64:
    theirs = torch.arange(6).reshape(2, 3).to(dtype)
    ours = dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))
    theirs[0, 0] = 9
    assert ours.numpy().tolist() == [[9, 1, 2], [3, 4, 5]]
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.dtype) == (theirs.data_ptr(), dtype)
assert torch.from_dlpack(tf.range(3)[::-1]).tolist() == [2, 1, 0]
""",
    "jax": """
import jax, jax.numpy as jnp
for dtype in jnp.float32, jnp.bfloat16, jnp.int32:
    theirs = jnp.arange(6, dtype=dtype).reshape(2, 3)
    ours = dlpack.from_dlpack(theirs.__dlpack__())
    assert ours.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    back = jnp.from_dlpack(ours)
    assert (back.unsafe_buffer_pointer(), back.dtype) == (theirs.unsafe_buffer_pointer(), dtype)
assert jnp.from_dlpack(tf.range(3)[::-1]).tolist() == [2, 1, 0]
""",
}


@pytest.mark.parametrize("peer", PEERS)
def test_peers(peer):
    """Runs in PEER_PYTHON, or else in this Python. It needs the peer, NumPy and ml_dtypes."""
    script = f"""
import importlib.util, sys
if importlib.util.find_spec({peer!r}) is None:
    sys.exit(77)
sys.path.append({str(Path(tf.__file__).parents[1])!r})
import headrace as tf
from headrace.devices import dlpack
{PEERS[peer]}"""
    python = os.environ.get("PEER_PYTHON", sys.executable)
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    status = subprocess.run([python, "-c", script], env=environment, timeout=300).returncode
    if status == 77:
        pytest.skip(f"{peer} is not installed")
    assert status == 0
