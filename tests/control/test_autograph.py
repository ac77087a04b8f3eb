"""AutoGraph against unconverted Python, and against TensorFlow's."""

import contextlib
import functools
import traceback

import pytest

import headrace as tf
from headrace.tracing.autograph import converted
from parity import assert_same, assert_same_error

TOTAL = 0


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def first_divisor(n):
    for k in range(2, n):
        if n % k == 0:
            return k
    return -1


def elif_chain(n):
    if n < 2:
        kind = 0
    elif n < 5:
        kind = 1
    elif n < 8 and not n == 6:  # noqa: SIM201
        kind = 2
    else:
        kind = 3
    return kind


def counts_down(n):
    digits = 0
    for k in range(n, 2, -2):
        digits = digits * 10 + k
    return digits


def uses_builtins(n):
    return max(n, 4) + min([n, 2]) + abs(-n) + int(float(n) / 2)


def changes_outer_variables(n):
    global TOTAL
    TOTAL, seen = 0, 0

    def note(k):
        nonlocal seen
        seen += k

    for k in range(n):
        if k % 2 == 1:
            note(k)
            TOTAL += 1
    result, TOTAL = seen * 100 + TOTAL, 0
    return result


def closure_reads_later_value(n):
    def doubled():
        return 2 * scale

    scale = 1
    if n > 3:
        scale = n
    return doubled()


def temporary_in_lambda(n):
    total = 0
    for k in range(n - 3):
        square = k * k
        total += (lambda: square)()
    return total


def starts_as_none(n):
    best = None
    for k in range(n):
        if best is None or k * 5 % 7 > best:
            best = k * 5 % 7
    return best


def first_set_in_loop(n):
    for k in range(n):
        last = 2 * k
    return last + k


def list_items(n):
    states = [n, n + 1]
    for _ in range(n):
        for layer in range(2):
            states[layer] += layer + 1
        states[-1] -= states[0]
    return states[0] * 100 + states[1]


def exception_within_branch(n):
    try:
        if n > 100:
            raise KeyError
    except KeyError:
        pass
    return n + 1 if n > 2 else n


def matches(n, mode="double"):
    match mode:
        case "double":
            if n > 3:
                return 2 * n
        case _:
            n = 0
    return n


def decorated(function):
    @functools.wraps(function)
    def wrapper(n, *, bonus=5):
        return function(n) + bonus if n > 2 else n

    return wrapper


class Base:
    def __call__(self, n):
        return n if n > 3 else -n


class Derived(Base):
    __scale = 3

    def __call__(self, n):
        self.__seen = __local = 0
        if n > 1:
            self.__seen, __local = n, 1
        return self.__seen + __local + (super().__call__(n) * self.__scale if n < 7 else 0)

    @classmethod
    def halved(cls, n):
        return n // 2 if n > 4 else cls.__scale


LAMBDAS = [lambda n: n if n > 3 else 0, lambda n: (lambda n: 1 if n > 3 else n)(n + 1)]

PROGRAMS = [
    collatz, first_divisor, elif_chain, counts_down, uses_builtins, changes_outer_variables,
    closure_reads_later_value, temporary_in_lambda, starts_as_none, first_set_in_loop, list_items,
    exception_within_branch, matches, decorated(collatz), Derived(), Derived.halved, *LAMBDAS,
    functools.partial(matches, mode="other"), lambda n: sum([elif_chain(n + k) for k in (0, 3)]),
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda p: getattr(p, "__name__", "object"))
def test_tensors_give_what_integers_do(program):
    traced = tf.function(program)
    for n in 1, 2, 3, 6, 7, 9:
        assert converted(program)(n) == program(n)
        assert int(traced(tf.constant(n))) == program(n)
    assert traced.experimental_get_tracing_count() == 1


def finally_overrides():
    for k in range(3):
        try:
            return k
        finally:
            continue  # noqa: B012
    return "end"


def swallowed():
    with contextlib.suppress(ZeroDivisionError):
        if True:
            return 1 / 0
    return "after"


def unbound():
    if TOTAL:
        x = 1
    return x


def leaves_iterator_open():
    items = (k for k in range(5))
    for k in items:
        if k == 1:
            break
    return list(items)


def short_circuits():
    log = []
    results = [0 and log.append(1), [] or "x", 1 < (log.append(2) or 2) < 1 < log.append(3)]  # noqa: SIM222, SIM223
    return results, log, (y := 2) and (z := y + 1), z


def introspects(a=1):
    if a:
        b = 2

    class Inner:
        def method(self):
            return b

    def inner():
        """Kept."""
        return 1 if a else 0

    return sorted(locals()), eval("a + b"), inner.__doc__, inner.__qualname__, repr(Inner)


def yields():
    def numbers():
        for k in range(4):
            if k % 2:
                yield k

    return list(numbers())


def recursive(n=5):
    return 1 if n == 0 else n * recursive(n - 1)


def failing_assert():
    assert len([]) == 1, "text"


def bad_iterable():
    for _ in 3:
        break


@pytest.mark.parametrize(
    "program",
    [
        finally_overrides, swallowed, unbound, leaves_iterator_open, short_circuits, introspects,
        yields, recursive, failing_assert, bad_iterable,
    ],
)  # fmt: skip
def test_plain_python_is_unchanged(program):
    def result(function):
        try:
            return function()
        except Exception as error:
            return type(error)

    assert converted(program) is not program
    with tf.Graph().as_default():
        assert result(converted(program)) == result(program)


def test_some_callables_are_left_alone():
    def generator():
        yield

    exempt = tf.autograph.experimental.do_not_convert(collatz)
    for callee in eval("lambda x: x"), generator, tf.reduce_sum, traceback.format_exc, Base, exempt:
        assert converted(callee) is callee
    for function in tf.function(exempt), tf.function(collatz, autograph=False):
        with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
            function(tf.constant(3))


def test_conversion_is_cached_by_code():
    assert converted(decorated(abs)).__code__ is converted(decorated(len)).__code__


def test_traceback_shows_the_users_lines():
    def program(x):
        for _ in tf.range(x):
            if x > 0:
                x = x.missing
        return x

    with pytest.raises(AttributeError) as caught:
        tf.function(program)(tf.constant(1))
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.name, frame.line) == (__file__, "program", "x = x.missing")
    assert tf.executing_eagerly()


def one_sided(x):
    if x > 0:
        y = x
    return y


def changes_dtype(x):
    if x > 0:
        x = 1.5
    return x


def returns_on_one_side(x):
    if x > 0:
        return x


def grows(x):
    values = x[None]
    while x > 0:
        x, values = x - 1, values[1:]
    return values


def integer_condition(x):
    if x:
        x += 1
    return x


def vector_condition(x):
    if x > [1, 2]:
        x += 1
    return x


def breaks_python_loop(x):
    for k in range(3):
        if x > k:
            break
    return x


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (one_sided, r"'y' must also be set when the condition is false(.|\n)*if x > 0:"),
        (changes_dtype, r"x must have the same type(.|\n)*float32(.|\n)*if x > 0:"),
        (returns_on_one_side, r"return value must have the same type(.|\n)*None"),
        (grows, r"values enters the loop with shape \(1,\)(.|\n)*while x > 0:"),
        (integer_condition, "must be a bool tensor"),
        (vector_condition, "must be a scalar"),
        (breaks_python_loop, "cannot end a loop over Python"),
    ],
)
def test_errors_name_cause_and_place(program, message):
    with pytest.raises(Exception, match=message):
        tf.function(program)(tf.constant(1))
    assert_same_error(lambda tf: tf.function(program)(tf.constant(1)))


@pytest.mark.parametrize("program", [starts_as_none, first_set_in_loop])
def test_loop_that_must_run_checks_that_it_does(program):
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least once"):
        tf.function(program)(tf.constant(0))


def test_attributes_that_are_not_tensors_stay_out_of_loops():
    class Layer:
        weight, activation = None, abs

        @tf.function
        def __call__(self, x, swap=False):
            for _ in tf.range(3):
                if self.weight is None:
                    self.weight = tf.Variable(2.0)
                if swap:
                    self.activation = tf.exp
                x *= self.weight
            return x

    layer = Layer()
    assert float(layer(tf.constant(1.0))) == 8
    assert isinstance(layer.weight, tf.Variable)
    with pytest.raises(TypeError, match=r"cannot change 'self\.activation'"):
        layer(tf.constant(1.0), swap=True)


def test_range_is_not_computed():
    graph = tf.function(first_divisor).get_concrete_function(tf.TensorSpec([], tf.int32)).graph
    assert "Range" not in [operation.type for operation in graph.needed_operations()]


def test_rows_arrays_options_and_gradients():
    def program(tf):
        weight = tf.Variable(0.5)

        @tf.function(input_signature=[tf.TensorSpec([None, 2])])
        def scan(rows):
            kept, state = tf.zeros([0, 2]), tf.ones([2])
            states = tf.TensorArray(tf.float32, 0, dynamic_size=True)
            for row in rows:
                tf.autograph.experimental.set_loop_options(
                    maximum_iterations=3, shape_invariants=[(kept, tf.TensorShape([None, 2]))]
                )
                state = tf.tanh(state * weight + row)
                if row[0] > 0:
                    kept = tf.concat([kept, [state]], 0)
                    states = states.write(states.size(), state * len(rows[0]))
            return kept, states.stack()

        rows = tf.constant([[1.0, 2], [-1, 0], [0.5, 1], [3, 3]])
        with tf.GradientTape() as tape:
            tape.watch(rows)
            results = scan(rows)
        shapes = [output.shape for output in scan.get_concrete_function().structured_outputs]
        return (
            results,
            shapes,
            [tf.convert_to_tensor(g) for g in tape.gradient(results, [rows, weight])],
        )

    assert_same(program)


def test_builtins_on_a_vector():
    def use(x):
        return [sorted(x), sorted(x, reverse=True), max(x), min(x), len(x), int(x[0])]

    traced = tf.function(use, input_signature=[tf.TensorSpec([None])])
    values = [2.5, 1.0, 4.0]
    assert [result.numpy().tolist() for result in traced(values)] == use(values)


def test_enumerate_and_zip_of_unknown_length():
    def weighted(xs, ys):
        total = 0
        for i, (x, y) in enumerate(zip(xs, ys), 1):  # noqa: B905
            total += i * x * y
        return total

    traced = tf.function(weighted, input_signature=[tf.TensorSpec([None], tf.int32)] * 2)
    assert int(traced([1, 2, 3], [4, 5])) == weighted([1, 2, 3], [4, 5])


def test_assert_runs_in_the_graph():
    @tf.function
    def checked(x):
        assert x > 0, "not positive"
        return x

    assert int(checked(tf.constant(1))) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        checked(tf.constant(0))


def test_print_is_staged_only_on_request(capsys):
    def show(x):
        print("x is", x)

    feature = tf.autograph.experimental.Feature.BUILTIN_FUNCTIONS
    staged, plain = tf.function(show, experimental_autograph_options=feature), tf.function(show)
    for function in staged, staged, plain, plain:
        function(tf.constant(7))
    assert capsys.readouterr().out.splitlines() == [
        "x is 7",
        "x is 7",
        'x is Tensor("x:0", shape=(), dtype=int32)',
    ]


def test_misplaced_loop_options():
    @tf.function
    def loop(n):
        while n > 0:
            n -= 1
            tf.autograph.experimental.set_loop_options(maximum_iterations=1)

    with pytest.raises(ValueError, match="first statement"):
        loop(tf.constant(3))


@pytest.mark.parametrize("program", [collatz, first_divisor, starts_as_none])
def test_tensorflow_runs_the_exported_graph(program, reference):
    graph = tf.function(program).get_concrete_function(tf.TensorSpec([], tf.int32)).graph
    graph_def = reference.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    with reference.Graph().as_default(), reference.compat.v1.Session() as session:
        reference.import_graph_def(graph_def, name="")
        assert session.run("Identity:0", {"n:0": 9}) == program(9)


def test_to_graph_and_to_code():
    equality = tf.autograph.experimental.Feature.EQUALITY_OPERATORS
    assert "frame__.while_(" in tf.autograph.to_code(collatz)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert (
            session.run(
                tf.autograph.to_graph(elif_chain, experimental_optional_features=equality)(
                    tf.constant(6)
                )
            )
            == 3
        )
    with pytest.raises(ValueError, match="source"):
        tf.autograph.to_graph(len)


def test_a_librarys_function_is_converted_only_when_it_is_the_one_decorated():
    def program(tf):
        def total(dataset):
            result = 0
            for x in dataset:
                result += x
            return result

        total.__module__ = "keras.src.example"
        return tf.function(total)(tf.data.Dataset.from_tensor_slices([1, 2, 3]))

    def magnitude(x):
        return x if x > 0 else -x

    assert program(tf) == 6
    magnitude.__module__ = "keras.src.example"
    with pytest.raises(TypeError, match="cannot branch"):
        tf.function(lambda x: magnitude(x))(tf.constant(1))
    assert_same(program)
