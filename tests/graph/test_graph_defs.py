"""GraphDefs between Headrace and TensorFlow, in both directions, and malformed ones."""

from contextlib import contextmanager

import numpy as np
import pytest
from google.protobuf import text_format

import headrace
from parity import assert_close

X = np.array([[0.5, -1.0], [0.25, 2.0], [1.5, 0.75]], np.float32)


def exported(tf, program):
    """The GraphDef of a program from x to a list of results, with their gradients appended."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], name="x")
        y = program(tf, x)
        results = [y, *tf.gradients(tf.reduce_sum(y * y), x)]
        names = [tf.identity(result, f"result{i}").name for i, result in enumerate(results)]
        tf.compat.v1.global_variables_initializer()
    return graph.as_graph_def(), names


def served(tf, graph_def, fetches, feeds=(X, -X), init="init"):
    graph_def = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        session.run(init or [])
        return [value for x in feeds for value in session.run(fetches, {"x:0": x})]


def assert_served_alike(reference, graph_def, names, **options):
    expected = served(reference, graph_def, names, **options)
    for ours, theirs in zip(served(headrace, graph_def, names, **options), expected, strict=True):
        assert_close(ours, theirs, 1e-4)


def dense(tf, x):
    w = tf.Variable([[1.0, 2.0], [0.5, -1.0]])
    return tf.nn.softmax(tf.concat([tf.tanh(x @ w), x[:, :1]], 1)) * tf.reduce_mean(x)


def branch(tf, x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.exp(x) * x, lambda: tf.sin(x * x))


def two_results(tf, x):
    def both():
        shared = tf.tanh(x)
        return shared * 2, shared * x

    a, b = tf.cond(x[0, 0] > 0, both, lambda: (x, tf.ones_like(x)))
    return a * b


def nested_branches(tf, x):
    return tf.cond(
        x[0, 0] > 0,
        lambda: tf.cond(x[0, 1] > 0, lambda: x * x, lambda: tf.exp(tf.sin(x))) * x,
        lambda: branch(tf, -x),
    )


def loop(tf, x):
    w = tf.Variable(0.7)
    count = tf.shape(x)[0]
    return tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, tf.tanh(y * w + x)), (0, x))[
        1
    ]


def nested_loops(tf, x):
    def outer(i, y):
        return i + 1, tf.while_loop(
            lambda j, z: j < i, lambda j, z: (j + 1, tf.sin(z) + x), (0, y)
        )[1]

    return tf.while_loop(lambda i, y: i < 3, outer, (0, x))[1]


def branch_in_loop(tf, x):
    def body(i, y):
        return i + 1, tf.cond(i % 2 > 0, lambda: tf.tanh(y) * x, lambda: y * y)

    return tf.while_loop(lambda i, y: i < 3, body, (0, x))[1]


def loop_in_branch(tf, x):
    return tf.cond(x[0, 0] > 0, lambda: nested_loops(tf, x), lambda: x * 3)


def rows(tf, x):
    def body(i, state, seen):
        state = tf.tanh(state + source.read(i))
        return i + 1, state, seen.write(i, state)

    count = tf.shape(x)[0]
    source, seen = tf.TensorArray(x.dtype, count).unstack(x), tf.TensorArray(x.dtype, count)
    return tf.while_loop(lambda i, *_: i < count, body, (0, tf.zeros([2]), seen))[2].stack()


def calls(tf, x):
    v = tf.Variable(2.0)
    inner = tf.function(lambda a: tf.sigmoid(a) * v, autograph=False)
    return tf.function(lambda a: inner(a) + inner(a * a), autograph=False)(x)


def cases(tf, x):
    return tf.switch_case(tf.cast(x[0, 0] > 0, tf.int32), [lambda: x * x, lambda: tf.exp(x)])


DATAFLOW = [branch, two_results, nested_branches, loop, nested_loops, branch_in_loop]
DATAFLOW += [loop_in_branch, rows]
PROGRAMS = [dense, *DATAFLOW, calls, cases]


@contextmanager
def dataflow_primitives(reference):
    reference.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        reference.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize("program", PROGRAMS)
def test_tensorflow_runs_our_graph_and_its_gradient(program, reference):
    assert_served_alike(reference, *exported(headrace, program))


@pytest.mark.parametrize("program", PROGRAMS)
def test_we_run_tensorflows_graph_and_its_gradient(program, reference):
    assert_served_alike(reference, *exported(reference, program))


@pytest.mark.parametrize("program", DATAFLOW)
def test_we_run_switch_and_merge_and_their_gradient(program, reference):
    with dataflow_primitives(reference):
        graph_def, names = exported(reference, program)
    assert "Merge" in {node.op for node in graph_def.node}
    assert_served_alike(reference, graph_def, names)


@pytest.mark.parametrize("program", [nested_branches, branch_in_loop])
def test_imported_dataflow_can_be_differentiated_and_exported(program, reference):
    with dataflow_primitives(reference):
        graph_def, names = exported(reference, program)
    forward = headrace.compat.v1.graph_util.extract_sub_graph(graph_def, ["result0"])
    again, _ = exported(
        headrace, lambda tf, x: tf.import_graph_def(forward, {"x": x}, ["result0:0"])[0]
    )
    expected = served(reference, graph_def, names)
    for ours, theirs in zip(served(reference, again, names), expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["GradientDescent", "Adam", "Adagrad", "RMSProp", "Ftrl"])
def test_training_on_reference_variables(name, reference):
    v1 = reference.compat.v1
    with reference.Graph().as_default() as graph:
        x = v1.placeholder("float32", [None, 2], name="x")
        w, table = (v1.Variable(X[:n], use_resource=False) for n in (2, 3))
        step = v1.Variable(0, use_resource=False, trainable=False, name="step")
        loss = v1.reduce_sum(v1.tanh(x @ w) * v1.gather(table, [2, 0, 2]), name="loss")
        optimizer = getattr(v1.train, f"{name}Optimizer")(0.1)
        with v1.control_dependencies([loss]):
            train = optimizer.minimize(loss, step)
        with v1.control_dependencies([train]):
            names = [loss.name, v1.identity(step).name, v1.identity(table).name]
        v1.global_variables_initializer()
    assert_served_alike(reference, graph.as_graph_def(), names, feeds=[X] * 3)


def test_a_function_keeps_its_effects_in_order(reference):
    with headrace.Graph().as_default() as graph:
        x, v = headrace.compat.v1.placeholder("float32", name="x"), headrace.Variable(1.0)

        @headrace.function(autograph=False)
        def f():
            before = v + 0
            v.assign(before * 3)
            v.assign_add(headrace.reduce_sum(x))
            return before

        names = [f().name]
        headrace.compat.v1.global_variables_initializer()
    assert served(reference, graph.as_graph_def(), names, [X] * 3) == [1, 7, 25]


@pytest.mark.parametrize("program", [dense, loop, calls])
@pytest.mark.parametrize("maker", ["ours", "theirs", "dataflow"])
def test_freezing(program, maker, reference):
    with dataflow_primitives(reference) if maker == "dataflow" else headrace.name_scope("any"):
        graph_def, names = exported(headrace if maker == "ours" else reference, program)
    with headrace.Graph().as_default(), headrace.compat.v1.Session() as session:
        headrace.import_graph_def(graph_def, name="")
        session.run("init")
        util = headrace.compat.v1.graph_util
        frozen = util.convert_variables_to_constants(session, graph_def, ["result0"])
    assert "VarHandleOp" not in {node.op for node in frozen.node}
    expected = served(reference, graph_def, names[:1])
    for tf in (headrace, reference):
        assert_close(served(tf, frozen, names[:1], init=None), expected)


def test_text_passes_both_ways(reference):
    for source, target in (reference, headrace), (headrace, reference):
        graph_def, names = exported(source, loop)
        parsed = text_format.Parse(str(graph_def), target.compat.v1.GraphDef())
        assert_close(served(target, parsed, names), served(source, graph_def, names))


def parsed(text):
    return text_format.Parse(text, headrace.compat.v1.GraphDef())


def node(name, op, *inputs, **attrs):
    attrs = attrs or {"T": "type: DT_FLOAT"}
    fields = [f'input: "{text}"' for text in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def constant(name, sizes, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} float_val: {values} }}"
    return node(name, "Const", dtype="type: DT_FLOAT", value=value)


INPUT = node("x", "Placeholder", dtype="type: DT_FLOAT")


def test_a_merge_may_join_branches_of_different_depths():
    flags = [node(name, "Placeholder", dtype="type: DT_BOOL") for name in "pq"]
    text = node("s", "Switch", "x", "p") + node("t", "Switch", "s:1", "q") + node("n", "Neg", "t")
    with headrace.Graph().as_default(), headrace.compat.v1.Session() as session:
        merge = node("m", "Merge", "s", "n")
        headrace.import_graph_def(parsed("".join([INPUT, *flags, text, merge])), name="")
        assert [session.run("m:0", {"x:0": 2, "p:0": p, "q:0": 0}) for p in (0, 1)] == [2, -2]


def test_tensorflow_calls_our_function_def(reference):
    traced = headrace.function(
        lambda x: headrace.tanh(x) + x, autograph=False
    ).get_concrete_function(X)
    graph_def = parsed(INPUT + node("y", traced.function_def.signature.name, "x", _k="i: 0"))
    graph_def.library.function.append(traced.function_def)
    graph_def.versions.producer = 27
    for tf in (reference, headrace):
        assert_close(served(tf, graph_def, ["y:0"], [X], init=None)[0], np.tanh(X) + X)


def test_an_unknown_op_harms_only_what_needs_it():
    text = INPUT + node("odd", "Frobnicate", "x", k="i: 3") + node("y", "Neg", "odd:1")
    with headrace.Graph().as_default() as graph, headrace.compat.v1.Session() as session:
        headrace.import_graph_def(parsed(text + node("z", "Square", "x")), name="")
        assert session.run(["y:0", "z:0"], {"x:0": 3, "odd:1": 2}) == [-2, 9]
        with pytest.raises(headrace.errors.NotFoundError, match=r"'odd' \(Frobnicate\)"):
            session.run("y:0", {"x:0": 3})
    assert graph.as_graph_def().node[1] == parsed(text).node[1]


def test_an_unknown_op_may_feed_an_assignment():
    variable = node("v", "VariableV2", dtype="type: DT_FLOAT", shape="shape {}")
    text = variable + node("restore", "Odd", k="i: 3") + node("set", "Assign", "v", "restore")
    with headrace.Graph().as_default(), headrace.compat.v1.Session() as session:
        headrace.import_graph_def(parsed(text), name="")
        assert [session.run("set:0", {"restore:0": 4}), session.run("v:0")] == [4, 4]


def test_a_huge_repeated_constant_is_not_written_out():
    with headrace.Graph().as_default():
        (c,) = headrace.import_graph_def(parsed(constant("c", [10**6] * 2, [1])), None, ["c:0"])
    assert (c.name, c.shape) == ("import/c:0", [10**6] * 2)


SELF_CALLING = """library { function {
    signature { name: "f" input_arg { name: "a" type: DT_FLOAT }
        output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "n" op: "f" input: "a" } ret { key: "b" value: "n:b:0" } } }"""


@pytest.mark.parametrize(
    "text, message",
    [
        (node("a", "Neg", "b") + node("b", "Neg", "a"), "cycle.*a <- b <- a"),
        (node("a", "NoOp", "^a"), "cycle.*a <- a"),
        (node("x", "Neg", "x"), "Two nodes are named 'x'"),
        (node("a", "Neg", "ghost"), "'a'.*'ghost:0'"),
        (node("a", "Neg", "x:3"), "'a'.*'x:3'"),
        (node("a", "Neg", "x", "x"), "'a'.*needs 1 inputs, but has 2"),
        (node("a", "Neg", "x", T="type: DT_INT32"), "'a'.*int32, not float32"),
        (node("a", "Cast", "x"), "'a'.*lacks the attribute DstT"),
        (node("a", "MatMul", "x", "x", transpose_a="i: 1"), "'a'.*transpose_a is malformed"),
        (node("a", "Unpack", "x", num="i: 2000000000"), "'a'.*out of range"),
        (node("a", "AddN", "x", N="i: 2000000000"), "'a'.*out of range"),
        (node("a", "Odd") + node("b", "Neg", "a:2000000000"), "'a'.*output 2000000000"),
        (constant("c", [-2], [1]), "'c'.*fully known"),
        (constant("c", [1], [1, 2]), "'c'.*too many"),
        (constant("c", [10**6] * 2, [1, 2]), "'c'.*only 2 values"),
        (constant("c", [2], [1]) + node("a", "MatMul", "c", "c"), "'a'.*rank 2"),
        (node("a", "Exit", "x"), "'a'.*outside any loop"),
        (node("a", "Enter", "x", frame_name='s: "f"'), "'f' needs one LoopCond"),
        (
            node("a", "Enter", "^x", frame_name='s: "f"') + node("b", "LoopCond", "a"),
            "'a'.*needs 1 input",
        ),
        (node("a", "Switch", "x"), "'a'.*needs 2 inputs"),
        (node("a", "Merge"), "'a'.*no input"),
        (node("a", "Assign", "x", "x"), "'a'.*resource"),
        (node("a", "f", "x") + SELF_CALLING, "'f' calls itself"),
        ("versions { min_consumer: 99999 }", "version 99999"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_malformed_graph_is_refused_by_name(text, message):
    with headrace.Graph().as_default(), pytest.raises(ValueError, match=message):
        headrace.import_graph_def(parsed(INPUT + text))


def test_input_map_and_return_elements():
    graph_def, v1 = parsed(INPUT + node("y", "Neg", "x")), headrace.compat.v1
    with headrace.Graph().as_default(), v1.Session() as session:
        (y, op), (z,) = (
            headrace.import_graph_def(graph_def, {"x": headrace.constant(2.0)}, ["y:0", "y"]),
            headrace.import_graph_def(graph_def, {"x:0": 5.0}, ["y:0"]),
        )
        assert (y.name, op, z.name) == ("import/y:0", y.op, "import_1/y:0")
        assert session.run([y, z]) == [-2, -5]
        for arguments in ({"w:0": y}, None), ({"x:1": y}, None), (None, ["w"]), (None, ["y:1"]):
            with pytest.raises(ValueError, match="no such"):
                headrace.import_graph_def(graph_def, *arguments)
    wrapped = v1.wrap_function(lambda: headrace.import_graph_def(graph_def, name=""), [])
    assert wrapped.prune("x:0", {"y": "y:0"})(headrace.constant(4.0))["y"] == -4
