"""Models are saved by one system and loaded by another, and must act as the original does."""

import collections
import itertools

import numpy as np
import pytest

import headrace

Pair = collections.namedtuple("Pair", "low high")
X = np.random.default_rng(6).normal(size=(5, 3)).astype(np.float32)
SERIAL_NUMBERS = itertools.count()


@pytest.fixture(params=["ours-ours", "ours-theirs", "theirs-ours"])
def systems(request):
    """The system that saves, and the one that loads."""
    names = request.param.split("-")
    return [headrace if name == "ours" else request.getfixturevalue("reference") for name in names]


def plain(tf, value):
    return [np.asarray(leaf) for leaf in tf.nest.flatten(value, True) if leaf is not None]


def assert_acts_alike(systems, build, use, folder):
    """`use(tf, model)` gives the same for the model that `build(tf)` makes, and for it loaded."""
    saver, loader = systems
    model = build(saver)
    saver.saved_model.save(model, str(folder))
    loaded = loader.saved_model.load(str(folder))
    expected, actual = plain(saver, use(saver, model)), plain(loader, use(loader, loaded))
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, wanted)
    return loaded


def gradients(tf, function, variables):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(function(x) ** 2)
    return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, [x, *variables]))]


def dense(tf):
    class Dense(tf.Module):
        def __init__(self):
            self.w = tf.Variable(X[:3, :2] / 4, name="w")
            self.parts = {"bias": [None, tf.Variable([0.1, 0.2])], "pair": (tf.Variable(3.0), 1)}
            self.calls = tf.Variable(0, trainable=False)
            self.scale = tf.constant([0.5, 2.0])

        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
        def __call__(self, x):
            self.calls.assign_add(1)
            return tf.tanh(x @ self.w + self.parts["bias"][1]) * self.scale * self.parts["pair"][0]

    return Dense()


def test_fine_tuning(systems, tmp_path):
    def use(tf, model):
        variables, history = [model.w, model.parts["bias"][1], model.parts["pair"][0]], []
        for _ in range(2):
            history += (found := gradients(tf, model, variables))
            for variable, gradient in zip(variables, found[2:], strict=True):
                variable.assign_sub(0.001 * gradient)
        return history, tf.function(lambda: gradients(tf, model, variables))(), model.calls.numpy()

    loaded = assert_acts_alike(systems, dense, use, tmp_path)
    assert (loaded.w.name, loaded.w.trainable, loaded.calls.trainable) == ("w:0", True, False)
    serve = loaded.signatures["serving_default"]
    assert list(serve.structured_input_signature[1]) == ["features"]
    assert serve.structured_outputs["output_0"].shape.as_list() == [None, 2]
    np.testing.assert_allclose(serve(features=X)["output_0"], loaded(X), rtol=1e-6)


def test_traces_and_structures(systems, tmp_path):
    def use(tf, model):
        x, v = tf.constant(X), tf.Variable(2.0)
        return [
            model.scale(x),
            model.scale(x, double=True),
            model.scale(tf.constant([1, 2])),
            model.nested({"b": x, "a": [x + 1, "text"]}, z=x[0], y=x[1]),
            model.composite(tf.ragged.constant([[1.0], [], [2.0, 3.0]]), tf.sparse.from_dense(x)),
            model.bump(v, tf.Variable(5.0)),
            v.numpy(),
        ]

    def build(tf):
        def composite(rows, sparse):
            return rows * 2.0, tf.SparseTensor(sparse.indices, -sparse.values, sparse.dense_shape)

        model = tf.Module()
        model.scale = tf.function(lambda x, double=False: x * 2 if double else x * 3)
        model.nested = tf.function(lambda d, *, z, y: {"p": Pair(d["a"][0] - y, z), "n": None})
        model.composite = tf.function(composite)
        model.bump = tf.function(lambda a, b: a.assign_add(1.0) + b)
        use(tf, model)
        return model

    loaded = assert_acts_alike(systems, build, use, tmp_path)
    with pytest.raises(ValueError):
        loaded.scale(systems[1].constant(X), double="yes")
    with pytest.raises(TypeError):
        loaded.scale()


def test_one_variable_in_two_arguments(systems, tmp_path):
    model, v = systems[0].Module(), systems[0].Variable(0.0)
    model.bump = systems[0].function(lambda a, b: a.assign_add(1.0) + b)
    model.bump(v, v)
    systems[0].saved_model.save(model, str(tmp_path))
    v = headrace.Variable(2.0)
    assert headrace.saved_model.load(tmp_path).bump(v, v) == 6.0


def test_control_flow(systems, tmp_path):
    def build(tf):
        model = tf.Module()
        model.w = tf.Variable(X[:3])

        def run(x):
            rows, state = tf.TensorArray(tf.float32, size=tf.shape(x)[0]), tf.zeros([1, 3])
            for step in tf.range(tf.shape(x)[0]):
                state = tf.tanh(state @ model.w + x[step])
                rows = rows.write(step, state)
            y = rows.stack()
            return tf.cond(tf.reduce_sum(x) > 0, lambda: y * model.w[0], lambda: y - model.w[1])

        model.run = tf.function(run, input_signature=[tf.TensorSpec([None, 3])])
        return model

    def use(tf, model):
        return [gradients(tf, lambda x, s=s: model.run(s * x), [model.w]) for s in (1.0, -1.0)]

    assert_acts_alike(systems, build, use, tmp_path)


def test_custom_gradients(systems, tmp_path):
    def build(tf):
        model = tf.Module()
        model.w = tf.Variable(1.5)

        @tf.custom_gradient
        def odd(x):
            unused = tf.exp(x)
            return x * model.w, lambda dy, variables: (dy * unused * x, [tf.reduce_max(dy) * 7.0])

        inner = tf.function(odd)
        model.run = tf.function(
            lambda x: odd(inner(x + 1)), input_signature=[tf.TensorSpec([5, 3])]
        )
        return model

    assert_acts_alike(systems, build, lambda tf, m: gradients(tf, m.run, [m.w]), tmp_path)


def lookups(tf, folder):
    (vocabulary := folder / "words.txt").write_text("a\nb\nc\n")
    model, index = tf.Module(), tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    model.words = tf.lookup.StaticVocabularyTable(lines, 2)
    pairs = tf.lookup.KeyValueTensorInitializer(tf.constant([0, 1], tf.int64), [0.5, 1.5])
    model.weights = tf.lookup.StaticHashTable(pairs, -1.0)
    model.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    model.seen.insert(["b"], tf.constant([42], tf.int64))
    model.file = tf.saved_model.Asset(str(vocabulary))

    def find(words):
        weights, text = model.weights.lookup(model.words.lookup(words)), tf.io.read_file(model.file)
        return {"weights": weights, "seen": model.seen.lookup(words), "text": text}

    model.find = tf.function(find, input_signature=[tf.TensorSpec([None], tf.string)])
    return model


def test_tables_and_assets_survive_a_move_and_a_second_save(systems, tmp_path):
    saver, loader = systems
    model = lookups(saver, tmp_path)
    expected = plain(saver, model.find(["b", "z", "a"]))
    saver.saved_model.save(model, str(tmp_path / "first"))
    (tmp_path / "words.txt").unlink()
    loaded = loader.saved_model.load(str((tmp_path / "first").rename(tmp_path / "moved")))
    loader.saved_model.save(loaded, str(tmp_path / "second"), loaded.signatures)
    again = saver.saved_model.load(str(tmp_path / "second"))
    np.testing.assert_equal(plain(loader, loaded.find(["b", "z", "a"])), expected)
    served = again.signatures["serving_default"](words=saver.constant(["b", "z", "a"]))
    np.testing.assert_equal(plain(saver, served), expected)


def in_session(tf, folder, **inputs):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = meta.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


def test_a_session_serves_an_object_based_model(systems, tmp_path):
    saver, loader = systems
    model = lookups(saver, tmp_path)
    model.dense = dense(saver)
    both = saver.function(lambda words, x: {**model.find(words), "y": model.dense(x)})
    signature = both.get_concrete_function(saver.TensorSpec([2], "string"), saver.constant(X))
    saver.saved_model.save(model, str(tmp_path / "model"), signature)
    served = in_session(loader, tmp_path / "model", words=["b", "a"], x=X)
    np.testing.assert_allclose(served.pop("y"), model.dense(X), rtol=1e-5)
    np.testing.assert_equal(plain(loader, served), plain(saver, model.find(["b", "a"])))


@pytest.mark.parametrize("as_text", [False, True])
def test_tensorflow_1_models(systems, tmp_path, as_text):
    saver, loader = systems
    (tmp_path / "words.txt").write_text("a\nb\n")
    v1, folder = saver.compat.v1, tmp_path / "model"
    with v1.Session(graph=saver.Graph()) as session:
        x, words = v1.placeholder("float32", [None, 3]), v1.placeholder("string", [None])
        w = v1.Variable(X[:3], name="w")
        lines = saver.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), saver.string, -2, saver.int64, -1
        )
        outputs = {"y": x @ w, "ids": v1.lookup.StaticHashTable(lines, -1).lookup(words)}
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x, "words": words}, outputs)
        assert v1.saved_model.is_valid_signature(signature)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            [v1.saved_model.tag_constants.SERVING],
            {"serving_default": signature},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.add_meta_graph(["train"])
        builder.save(as_text)
    (tmp_path / "words.txt").unlink()
    inputs = {"x": X, "words": np.array([b"b", b"z"], object)}
    with pytest.raises(ValueError):
        loader.saved_model.load(str(folder))
    loaded = loader.saved_model.load(str(folder), tags="serve")
    tensors = {name: loader.constant(value) for name, value in inputs.items()}
    with loader.GradientTape() as tape:
        eager = loaded.signatures["serving_default"](**tensors)
    (slope,) = tape.gradient(eager["y"], loaded.variables)
    np.testing.assert_allclose(slope, X.T @ np.ones((5, 3)), rtol=1e-5)
    pruned = loaded.prune(x.name, outputs["y"].name)
    loader.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures["serving_default"])
    again = saver.saved_model.load(str(tmp_path / "again")).signatures["serving_default"]
    resaved = again(**{name: saver.constant(value) for name, value in inputs.items()})
    np.testing.assert_allclose(pruned(tensors["x"]), X @ X[:3], rtol=1e-5)
    for results in eager, resaved, in_session(loader, folder, **inputs):
        np.testing.assert_allclose(results["y"], X @ X[:3], rtol=1e-5)
        np.testing.assert_array_equal(results["ids"], [1, -1])


def test_resources_and_generators(systems, tmp_path):
    def build(tf):
        class Counter(tf.saved_model.experimental.TrackableResource):
            def _create_resource(self):
                return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=tmp_path.name)

            def _initialize(self):
                tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=4.0)

        def draw():
            handle = model.counter.resource_handle
            return model.random.normal([2]) + tf.raw_ops.ReadVariableOp(
                resource=handle, dtype=tf.float32
            )

        model = tf.Module()
        model.counter, model.random = Counter(), tf.random.Generator.from_seed(3)
        model.counter._initialize()
        model.draw = tf.function(draw, input_signature=[])
        return model

    assert_acts_alike(systems, build, lambda tf, model: [model.draw(), model.draw()], tmp_path)


def test_extension_types(systems, tmp_path):
    def build(tf):
        base, name = tf.experimental.ExtensionType, f"tests.Measured{next(SERIAL_NUMBERS)}"
        fields = {"values": tf.Tensor, "unit": str}
        members = {"__annotations__": fields, "__name__": name, "__module__": __name__}
        kind = type(base)("Measured", (base,), members)
        model = tf.Module()
        model.make = tf.function(
            lambda x: kind(x * 2, "m"), input_signature=[tf.TensorSpec([5, 3])]
        )
        model.total = tf.function(lambda measured: tf.reduce_sum(measured.values))
        model.total(model.make(X))
        return model

    loaded = assert_acts_alike(systems, build, lambda tf, m: m.total(m.make(X)), tmp_path)
    assert loaded.make(X).unit == "m"


def test_what_keras_exports(reference, tmp_path):
    keras = pytest.importorskip("keras")
    layers = [keras.Input([3]), keras.layers.Dense(4, "relu"), keras.layers.BatchNormalization()]
    model = keras.Sequential(layers)
    model.export(str(tmp_path), verbose=False)
    loaded = headrace.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(X), model(X), rtol=1e-5, atol=1e-6)
    assert len(loaded.trainable_variables) == len(model.trainable_variables)


def test_options(reference, tmp_path):
    tf, model, folder = headrace, dense(headrace), str(tmp_path)

    def checked(x):
        tf.debugging.assert_positive(x)
        return tf.debugging.check_numerics(x, "x") * 2

    model.checked = tf.function(checked, input_signature=[tf.TensorSpec([])])
    options = tf.saved_model.SaveOptions(
        function_aliases={"forward": model.__call__},
        experimental_debug_stripper=True,
        save_debug_info=True,
        extra_tags=["gpu"],
    )
    tf.saved_model.save(model, folder, options=options)
    for system in tf, reference:
        asked = system.saved_model.LoadOptions(experimental_load_function_aliases=True)
        loaded = system.saved_model.load(folder, ["serve", "gpu"], asked)
        assert list(loaded.function_aliases) == ["forward"]
        assert callable(loaded.function_aliases["forward"])
        assert loaded.checked(-np.inf) == -np.inf
    assert __file__ in loaded.graph_debug_info.files
    ours, theirs = (s.saved_model.experimental.read_fingerprint(folder) for s in (tf, reference))
    assert ours.singleprint() == theirs.singleprint()
    skipping = tf.saved_model.LoadOptions(experimental_skip_checkpoint=True)
    assert not tf.saved_model.load(folder, options=skipping).w.is_initialized()


@pytest.mark.parametrize("system", ["ours", "theirs"])
def test_what_cannot_be_saved(system, request, tmp_path):
    tf = headrace if system == "ours" else request.getfixturevalue("reference")
    stray, model, folder = tf.Variable(1.0), tf.Module(), str(tmp_path / "model")
    untraced = tf.function(lambda x: x)
    nested = tf.function(lambda: [[tf.ones([])]], input_signature=[])
    for obj, signatures in (3, None), (model, untraced), (model, nested):
        with pytest.raises(ValueError):
            tf.saved_model.save(obj, folder, signatures)
    with pytest.raises(AssertionError, match="untracked"):
        tf.saved_model.save(model, folder, tf.function(lambda: stray + 1, input_signature=[]))
    with pytest.raises(OSError):
        tf.saved_model.load(folder)


def test_a_one_shot_iterator_keeps_its_place(reference, tmp_path):
    v1 = reference.compat.v1
    with v1.Session(graph=reference.Graph()) as session:
        step = v1.placeholder("int64", [])
        item = v1.data.make_one_shot_iterator(v1.data.Dataset.range(5)).get_next()
        v1.saved_model.simple_save(session, str(tmp_path), {"step": step}, {"y": item * step})
    serve = headrace.saved_model.load(tmp_path).signatures["serving_default"]
    assert [int(serve(step=2)["y"]) for _ in range(3)] == [0, 2, 4]


def test_a_function_that_was_never_traced_says_so(systems, tmp_path):
    saver, loader = systems
    model = saver.Module()
    model.double = saver.function(lambda x: x + x)
    saver.saved_model.save(model, str(tmp_path))
    with pytest.raises(ValueError, match="zero restored functions"):
        loader.saved_model.load(str(tmp_path)).double(loader.constant(1))
