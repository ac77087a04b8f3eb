import collections
import copy
import dataclasses
import functools
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from cases import parity_table

import headrace as tf
from parity import assert_same

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Config:
    size: int


@dataclasses.dataclass
class Unhashable:
    size: int


def names(tf):
    function = functools.partial(tf.function, autograph=False)

    def traces(*values, **options):
        """What the function sees each time it is traced, when called on each value in turn."""
        seen = []

        def describe(x):
            return (x.dtype, x.shape) if tf.is_tensor(x) else repr(x)

        probe = function(lambda x: seen.append(list(map(describe, tf.nest.flatten(x)))), **options)
        for value in values:
            probe(value)
        return seen, probe.experimental_get_tracing_count()

    def scale(x, k=2, *rest, by=1, **more):
        return x * k * by + sum(rest) + sum(more.values())

    def affine(x, k=2):
        return x["a"] * k + x["b"]

    v, frozen = tf.Variable(1), tf.Variable(2, trainable=False)
    vector, scalar = tf.TensorSpec([None]), tf.TensorSpec([])
    return {
        **globals(),
        "tf": tf,
        "c": tf.constant,
        "V": tf.Variable,
        "Spec": tf.TensorSpec,
        "function": function,
        "traces": traces,
        "scale": function(scale),
        "signed": function(lambda x, k=2: x * k, input_signature=[vector]),
        "concrete": lambda: function(affine).get_concrete_function({"a": vector, "b": scalar}, 3),
        "v": v,
        "frozen": frozen,
        "ab": {"a": tf.constant([1.0, 2.0]), "b": tf.constant(5.0)},
        "slices": lambda n: tf.IndexedSlices(tf.ones([n, 2]), tf.range(n), tf.constant([9, 2])),
    }


test_trace_cache = parity_table(
    """
    traces(c(1), c(2), c(1.0), c([1]), c([2]), np.int32(3), np.ones(1, "i4"), np.ones(1))
    traces(1, 2, 1, "a", b"a", None, None, float("nan"), float("nan"), tf.int8, range(2), range(2))
    traces([c(1)], (c(1),), [c(2)], [c(1), c(1)], Point(c(1), 1), Point(c(2), 1), Point(c(1), 2))
    traces({"a": c(1), "b": 1}, {"b": 1, "a": c(2)}, {"a": c(1)}, {"a": [c(1)]}, [], {})
    traces(V(1.0), V(2.0), V([1.0]), V(1), c(1.0), V(1.0, trainable=False))
    [traces([v, w], [w, v], [v, v], [w, w]) for v, w in [(V(1), V(2))]]
    traces(Config(1), Config(1), Config(2), tf.TensorShape([1]), tf.TensorShape([1]))
    traces(Unhashable(1))
    traces({1})
    traces(slices(1), slices(1), slices(2))[1]
    traces(c([1]), c([1, 2]), c([1, 2, 3]), c([1.0]), c([[1]]), c(1), reduce_retracing=True)
    traces([c([[1]]), 1], [c([[1, 2]]), 1], [c([[1]]), 2], [c([[1]]), 1], reduce_retracing=True)
    traces(slices(1), slices(2), slices(3), reduce_retracing=True)[1]
    traces(1, [1], np.ones((2, 2)), V(1.0), input_signature=[Spec(None)])
    """,
    names,
)

test_calls = parity_table(
    """
    [scale(c(1)), scale(x=c(1)), scale(c(1), 2), scale(k=2, x=c(1)), scale(c(1), by=1)]
    [scale(c(1), c(2), c(3), by=c(4), z=c(5), a=c(6)), scale(k=c(7), x=c(8), by=c(9))]
    [f(b=c(1), a=c(n)) for f in [function(lambda a, b: a - b)] for n in (1, 5, 7)]
    [f(c(n)) for f in [function(lambda x, y=c(3), z=np.int32(4): x * y + z)] for n in (1, 2)]
    scale()
    function(lambda x: x)(1, 2)
    function(lambda: (1, None, [2.0, "a"], {"k": np.ones(1)}, Point(True, ()), V))()
    function(lambda: (1, None, [2.0, "a"], {"k": np.ones(1)}, Point(True, ())))()
    [function(lambda: None)(), function(lambda: [])(), function(lambda x: (x, x))(c(1))]
    function(lambda s: tf.IndexedSlices(s.values * 2, s.indices, s.dense_shape))(slices(2))
    [(function(lambda v: v.assign_add(1))(v), v) for v in [V(1)]]
    [function(lambda a, b: (a.assign_add(1) + 0, b + 0))(v, v) for v in [V(1)]]
    [function(lambda a: (a.assign_add(1) + 0, v + 0, v.assign(7) + 0, a + 0))(v) for v in [V(1)]]
    [function(functools.partial(lambda x, k: x * k, k=3))(c(2)), function(tf.add)(1, 2)]
    function(lambda x: scale(scale(x), 3))(c(1))
    function(3)()
    function(lambda items: items.append(1))([])
    function(lambda d: d.update(a=d["a"] * 2))(ab)
    function(lambda d: d["k"].pop())({"k": [1]})
    function(lambda **d: d.pop("a"))(**ab)
    [signed([1, 2]), signed(x=np.ones(1)), signed(c([1.0]), 2), signed(V([3.0])), signed([c(1.0)])]
    signed(c([1]))
    signed(c(1.0))
    signed("a")
    signed([1.0], 3)
    signed()
    [signed.input_signature, signed.python_function(1), signed.get_concrete_function().inputs]
    signed.get_concrete_function(Spec([2])) is signed.get_concrete_function(c([1.0]))
    signed.get_concrete_function(Spec([2], tf.int32))
    function(lambda x: signed(x), input_signature=[Spec(None)])([1.0])
    function(lambda x: x, input_signature=Spec([]))
    function(lambda x: x, input_signature=[1])(1)
    function(lambda x: x, input_signature=[]).input_signature
    function(lambda x: x, input_signature=[Spec([]), Spec([])]).input_signature
    function(lambda self, x: x, input_signature=[Spec([])]).input_signature
    function(lambda self, x, y: x, input_signature=[Spec([])]).input_signature
    function(lambda x, *, y: x, input_signature=[Spec([])]).input_signature
    function(lambda x, y: x, input_signature=[Spec([])])(1.0, 2.0)
    function(lambda x: x, input_signature=[Spec([]), Spec([])])(1.0)
    function(lambda *xs: xs, input_signature=[Spec([]), Spec([], tf.int32)])(1, 2)
    function(lambda d: d, input_signature=[{"a": [Spec([])]}])({"a": [1]})
    function(lambda d: d, input_signature=[{"a": Spec([])}])({"b": 1})
    function(lambda d: d, input_signature=[[Spec([]), Spec([])]])([1, 2])
    function(lambda d: d, input_signature=[{"a": Spec([])}]).get_concrete_function(ab)
    function(len, input_signature=[[Spec([None])]]).get_concrete_function([Spec([1])]).outputs
    """,
    names,
)

test_concrete_functions = parity_table(
    """
    [concrete()(ab, 3), concrete()(k=3, x=ab), concrete()({"a": [1], "b": 2}, 3)]
    [concrete()(ab["a"], ab["b"]), concrete()(x_1=ab["b"], x=ab["a"])]
    concrete()(ab, 4)
    concrete()()
    concrete()(ab, z=1)
    concrete()({"a": ab["a"]})
    scale.get_concrete_function(Spec([]))(c(1))
    scale.get_concrete_function(Spec([]))("a")
    [(f.structured_input_signature, f.structured_outputs, f.output_dtypes) for f in [concrete()]]
    [[t.name for t in concrete().inputs], concrete().output_shapes, concrete().outputs[0].name]
    scale.get_concrete_function(Spec([], name="n"), 2, c(1.0), z=c(1.0)).structured_input_signature
    [t.name for t in scale.get_concrete_function(Spec([], name="n"), 2, c(1.0), z=c(1.0)).inputs]
    [scale.get_concrete_function(Spec(None)) is scale.get_concrete_function(x) for x in (c(1.0), 1)]
    [concrete().pretty_printed_signature(), str(concrete())]
    function(lambda: v + frozen).get_concrete_function().trainable_variables
    [function(lambda v: v + 1).get_concrete_function(V(1))(V(5))]
    function(lambda v: v + 1).get_concrete_function(V(1)).variables
    """,
    names,
)


class TestVariableCreation:
    @staticmethod
    def lazy(tf, make):
        made, traces = [], []

        @functools.partial(tf.function, autograph=False)
        def function(x):
            traces.append(len(made))
            if not made:
                made.extend(make(x))
            return [v.assign_add(tf.ones_like(v)) + 0 for v in made]

        return function, traces

    @pytest.mark.parametrize(
        "make",
        [
            lambda tf, x: [tf.Variable(1.0)],
            lambda tf, x: [tf.Variable(lambda: tf.zeros(x.shape))],
            lambda tf, x: [(v := tf.Variable(2.0)), tf.Variable(v * 3)],
            lambda tf, x: [tf.Variable(x * 2)],
            lambda tf, x: [tf.Variable(tf.function(tf.square)(x))],
            lambda tf, x: [tf.Variable(tf.random.stateless_normal([2], [1, 2]))],
        ],
    )
    @pytest.mark.parametrize("nested", [False, True])
    def test_on_the_first_call(self, make, nested):
        def program(tf):
            inner, traces = self.lazy(tf, functools.partial(make, tf))
            function = tf.function(lambda x: inner(x + 1), autograph=False) if nested else inner
            results = [function(tf.constant([value])) for value in (3.0, 5.0)]
            return results, traces, inner.experimental_get_tracing_count()

        assert_same(program)

    def test_on_every_call(self):
        assert_same(lambda tf: tf.function(lambda: tf.Variable(1.0) + 1, autograph=False)())

    def test_on_every_call_in_an_init_scope(self):
        def program(tf):
            def function():
                with tf.init_scope():
                    v = tf.Variable(1.0)
                    kept.append(v)
                return v + 1

            kept = []
            return tf.function(function, autograph=False)()

        assert_same(program)

    def test_on_a_later_call(self):
        def program(tf):
            function = tf.function(lambda make: make and tf.Variable(1.0), autograph=False)
            return function(False), function(True)

        assert_same(program)

    def test_from_an_argument_that_has_no_value(self):
        function, _ = self.lazy(tf, lambda x: [tf.Variable(x)])
        with pytest.raises(ValueError, match="Call the function once"):
            function.get_concrete_function(tf.TensorSpec([]))
        assert float(function(tf.constant(1.0))[0]) == 2


class Counter(tf.Module):
    def __init__(self):
        super().__init__()
        self.total = None

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def add(self, amount):
        """Adds to the total."""
        if self.total is None:
            self.total = tf.Variable(0)
        return self.total.assign_add(amount)


class TestMethods:
    def test_each_instance_has_its_own_traces(self):
        first, second = Counter(), Counter()
        assert [int(x) for x in (first.add(1), second.add(5), first.add(amount=2))] == [1, 5, 3]
        assert first.add == first.add != second.add
        assert (first.add.__name__, first.add.__doc__) == ("add", "Adds to the total.")

    def test_a_method_outlives_the_expression_that_made_its_instance(self):
        add = Counter().add
        gc.collect()
        assert int(add(4)) == 4

    def test_traces_do_not_keep_the_instance_or_its_variables_alive(self):
        counter = Counter()
        counter.add(1)
        references = [weakref.ref(counter), weakref.ref(counter.total)]
        del counter
        gc.collect()
        assert [reference() for reference in references] == [None, None]

    def test_an_override_can_call_the_inherited_method(self):
        class Doubling(Counter):
            @tf.function
            def add(self, amount):
                return super().add(2 * amount)

        assert int(Doubling().add(tf.constant(3))) == 6

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_a_copy_updates_its_own_variables(self, clone):
        counter = Counter()
        counter.step = tf.function(counter.add)
        counter.step(1)
        twin = clone(counter)
        assert [int(twin.step(10)), int(counter.total)] == [11, 1]


def test_an_object_argument_is_not_kept_alive():
    module = tf.Module()
    module.v = tf.Variable(1.0)
    function = tf.function(lambda m: m.v + 1)
    assert float(function(module)) == 2
    references = [weakref.ref(module), weakref.ref(module.v)]
    del module
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_equal_python_values_of_different_types_have_their_own_traces():
    function = tf.function(lambda x: tf.constant(x))
    assert [function(x).dtype for x in (1, 1.0, True)] == [tf.int32, tf.float32, tf.bool]
    assert [np.signbit(function(x)) for x in (0.0, -0.0)] == [False, True]


def test_a_concrete_function_refuses_a_shape_that_it_was_not_traced_for():
    concrete = tf.function(lambda x: x / len(x)).get_concrete_function(tf.TensorSpec([2]))
    with pytest.raises(TypeError, match=r"shape=\(2,\).*shape=\(3,\)"):
        concrete(tf.ones([3]))


def test_a_spec_is_not_an_argument():
    with pytest.raises(TypeError, match="get_concrete_function"):
        tf.function(lambda x: x)(tf.TensorSpec([]))


def test_an_object_can_choose_its_trace_type():
    def program(tf):
        class Kind(tf.types.experimental.TraceType):
            def __init__(self, fruit):
                self.fruit = fruit

            def is_subtype_of(self, other):
                return self == other

            def most_specific_common_supertype(self, others):
                return self if all(self == other for other in others) else None

            def placeholder_value(self, placeholder_context):
                return self.fruit

            def __eq__(self, other):
                return type(other) is Kind and self.fruit.size == other.fruit.size

            def __hash__(self):
                return self.fruit.size

        class Fruit(Unhashable):
            def __tf_tracing_type__(self, context):
                return Kind(self)

        function = tf.function(lambda fruit: fruit.size, autograph=False)
        return [function(Fruit(n)) for n in (1, 1, 2)], function.experimental_get_tracing_count()

    assert_same(program)


def test_recursion_on_python_values():
    def program(tf):
        @functools.partial(tf.function, autograph=False)
        def power(x, n):
            return x if n == 1 else x * power(x, n - 1)

        return power(tf.constant(2), 5), power.experimental_get_tracing_count()

    assert_same(program)


def test_gradients_reach_arguments_captures_and_variable_arguments():
    def program(tf):
        v, w, x, y = tf.Variable(2.0), tf.Variable(3.0), tf.constant(5.0), tf.constant(7.0)
        inner = tf.function(lambda a, b: a * b * v * y, autograph=False)
        outer = tf.function(lambda a, b: inner(a, b) * a, autograph=False)
        results = []
        for _ in range(2):
            with tf.GradientTape() as tape:
                tape.watch([x, y])
                loss = outer(w, x)
            results.append(tape.gradient(loss, [v, w, x, y]))
        return results

    assert_same(program)


def test_run_functions_eagerly():
    seen = []
    function = tf.function(lambda x: seen.append(tf.executing_eagerly()))
    function(1)
    tf.config.run_functions_eagerly(True)
    try:
        assert tf.config.functions_run_eagerly()
        function(1)
    finally:
        tf.config.run_functions_eagerly(False)
    function(1)
    assert seen == [False, True]


def test_threads_share_one_trace():
    barrier, traces, results = threading.Barrier(4), [], []
    function = tf.function(lambda x: traces.append(1) or x + 1)

    def call(value):
        barrier.wait()
        results.append(int(function(tf.constant(value))))

    threads = [threading.Thread(target=call, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (traces, sorted(results)) == ([1], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        (lambda n: {"x": tf.ones([n])}, "the shape of batch['x'] changed from (3,) to (4,)"),
        (lambda n: n, "batch changed from Literal[3] to Literal[4] (pass it as a tensor)"),
    ],
)
def test_repeated_retracing_is_explained(argument, reason, caplog):
    function = tf.function(lambda same, batch: same)
    for n in range(4):
        function(1, argument(n))
    assert not caplog.messages
    for n in range(4, 12):
        function(1, argument(n))
    assert len(caplog.messages) == 2
    assert reason in caplog.messages[0]


def test_occasional_retracing_is_not_reported(caplog):
    function = tf.function(lambda n: n)
    for n in range(8):
        for _ in range(5):
            function(n)
    assert not caplog.messages


def test_a_variable_argument_may_be_one_that_the_function_also_captures():
    """TensorFlow does not order the two uses, so eager execution is the oracle."""

    def results(decorator):
        captured, other = tf.Variable([1.0, 2.0]), tf.Variable([10.0, 20.0])

        @decorator
        def step(given):
            given.assign_add([1.0, 1.0])
            return captured.assign(captured * 2) + given

        steps = [step(variable) for variable in (other, captured, other)]
        return [value.numpy().tolist() for value in (*steps, captured, other)]

    assert results(tf.function) == results(lambda step: step)


def test_a_variable_of_open_shape_can_grow_between_calls():
    def program(tf):
        log = tf.Variable(tf.zeros([0]), shape=[None])
        append = tf.function(lambda x: log.assign(tf.concat([log, x], 0)) * 2, autograph=False)
        return [append(tf.constant([value])) for value in (1.0, 2.0, 3.0, 4.0)], log

    assert_same(program)


def test_a_symbolic_tensor_of_static_length_unpacks():
    swap = tf.function(lambda pair: tf.stack([*pair][::-1]), autograph=False)
    assert swap(tf.constant([1, 2])).numpy().tolist() == [2, 1]
