import copy
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from cases import parity_table

import headrace as tf
from parity import assert_same


def names(tf):
    return {
        "np": np,
        "copy": copy,
        "pickle": pickle,
        "V": tf.Variable,
        "v": tf.Variable([1.0, 2.0], name="v"),
    }


test_variable = parity_table(
    """
    [V(1), V([1.5]), V("a"), V(np.ones(2)), V(lambda: 2, dtype=tf.int64), V(v), V(True), V([v, v])]
    [repr(v), str(V([[1], [2]])), repr(V(1.5)), repr(V("a")), v.name, V(1).name, v.device]
    [v.trainable, V(1, False).trainable, v.synchronization.name, v.aggregation.name, v.constraint]
    V(1.0, synchronization=tf.VariableSynchronization.ON_READ).trainable
    V()
    V(1.0, constraint=3)
    V(1.0, aggregation="x")
    V(tf.constant(1), dtype=tf.float32)
    V([1.0], shape=[2])
    [(w.shape, w.assign([1.0, 2.0]) + 0, w.shape) for w in [V(1.0, shape=tf.TensorShape(None))]]
    [v.assign([3, 4]).assign_add([1, 1]).assign_sub([2, 0]), v.assign([0, 1], read_value=False)]
    v.assign([1.0])
    v.assign(tf.constant([1, 2]))
    v.assign_add(1.0)
    V([1.0], shape=[None]).assign_add([1.0, 2.0])
    V(True).assign_add(True)
    v.__iadd__(1)
    hash(v)
    len(v)
    v.op
    v.initial_value
    v.eval()
    [v + 1, 2 * v, -v, v == v, v[0], v[None] @ v[:, None], list(v), np.asarray(v), v.value()]
    [int(V(2)), float(V(1.5)), bool(V(0)), v.is_initialized(), isinstance(v, tf.Tensor)]
    [v.sparse_read([1, 1]), v.gather_nd([[0]]), tf.is_tensor(v), {v.ref(): 1}[v.ref()]]
    [(w.name, w.assign([0, 0]), v) for w in (copy.deepcopy(v), pickle.loads(pickle.dumps(v)))]
    [(w.trainable, w.dtype) for w in [copy.deepcopy(V(np.int8(1), trainable=False))]]
    """,
    names,
)

UPDATES = """
    v.scatter_update(slices([[9, 8]], [2]))
    v.scatter_add(slices([[1, 2], [3, 4]], [1, 1]))
    v.scatter_add(slices(5, [0, 0]))
    v.scatter_add(slices([[[1, 2]], [[3, 4]]], [[2], [0]]))
    v.scatter_add(slices([1, 2], 1))
    v.scatter_sub(slices([[1, 2], [3, 4]], [0, 0]))
    v.scatter_mul(slices([[2, 3], [4, 5]], [1, 1]))
    v.scatter_div(slices([[2, -2], [-1, 2]], [2, 2]))
    v.scatter_min(slices([[0, 9], [9, 1]], [1, 1]))
    v.scatter_max(slices([[0, 9]], [0]))
    v.scatter_add(slices([[1, 2]], [3]))
    v.scatter_update(slices([[1, 2]], [-1]))
    v.scatter_add(slices([[1, 2, 3]], [0, 1]))
    v.scatter_add([1])
    v.batch_scatter_update(slices([[7], [8], [9]], [[0], [1], [0]]))
    v.scatter_nd_update([[0, 1], [2, 0]], [7, 8])
    v.scatter_nd_add([[1], [1]], [[1, 2], [3, 4]])
    v.scatter_nd_sub([[1, 1]], [3])
    v.scatter_nd_min([[1, 1]], [0])
    v.scatter_nd_max([[0, 0]], [9])
    v.scatter_nd_add([[0, 2]], [1])
    v[1].assign([7, 8])
    v[::-2, None, 0].assign([[7], [8]])
    v[1:].assign(0)
    v[..., tf.constant(1)].assign([7, 8, 9])
    v[3].assign([7, 8])
    v.assign_add(v).assign_sub(tf.ones_like(v))
"""


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])
@pytest.mark.parametrize("line", [line.strip() for line in UPDATES.strip().splitlines()])
def test_update(line, traced):
    def program(tf, dtype):
        v = tf.Variable([[1, 2], [3, 4], [5, -7]], dtype=dtype)
        before = v + 0, v.read_value(), v[0]

        def slices(values, indices):
            return tf.IndexedSlices(tf.constant(values, dtype), tf.constant(indices))

        def update():
            return eval(line, {"tf": tf, "v": v, "slices": slices}) + 0

        return (tf.function(update, autograph=False) if traced else update)(), v, before

    assert_same(lambda tf: [program(tf, tf.float32), program(tf, tf.int32)])


def test_gradients_of_reads():
    def program(tf):
        v = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
        with tf.GradientTape(persistent=True) as tape:
            parts = [v.sparse_read([[1, 1]]), v.gather_nd([[0, 1]]), v[0], v.assign_add(v) + 0]
            parts = [part * part for part in parts]
        return [tape.gradient(part, v) for part in parts]

    assert_same(program)


def test_creators_run_innermost_first():
    def program(tf):
        seen = []

        def creator(tag):
            def create(next_creator, **arguments):
                seen.append((tag, arguments["name"], arguments["initial_value"]))
                return next_creator(**{**arguments, "name": tag})

            return tf.variable_creator_scope(create)

        with creator("outer"), creator("inner"):
            inside = tf.Variable(1.0, name="given")
        return seen, inside.name, tf.Variable(1.0).name

    assert_same(program)


def test_an_update_changes_no_other_holder_of_the_value():
    source = tf.constant([1.0, 2.0])
    first, second = tf.Variable(source), tf.Variable([0.0, 0.0])
    second.assign(first)
    first.assign_add([1.0, 1.0])
    second[0].assign(9.0)
    assert [x.numpy().tolist() for x in (source, first, second)] == [[1, 2], [2, 3], [9, 2]]


def test_small_updates_do_not_copy_the_variable():
    table = tf.Variable(tf.zeros([100_000, 8]))

    def update():
        table.scatter_add(tf.IndexedSlices(tf.ones([1, 8]), tf.constant([3])))
        table.scatter_nd_update([[4, 0]], [2.0])
        table[5].assign(tf.ones([8]))

    update()
    tracemalloc.start()
    update()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert table.numpy().sum() == 26


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_concurrent_updates_are_not_lost(wrap):
    total = tf.Variable(tf.zeros([2000]))
    step = wrap(lambda: total.assign_add(tf.ones([2000]), read_value=False))
    threads = [threading.Thread(target=lambda: [step() for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(total.numpy().tolist()) == {800}
