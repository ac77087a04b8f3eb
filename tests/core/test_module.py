import collections
import copy
import json
import pickle

import pytest

import headrace as tf
from headrace.core.trackable import no_automatic_dependency_tracking
from parity import assert_same

Pair = collections.namedtuple("Pair", "left right")


def build(tf):
    root, child, leaf = tf.Module(), tf.Module("child"), tf.Module("leaf")
    leaf.w = tf.Variable(1.0, name="leaf")
    child.leaf, child.w, child.parent = leaf, tf.Variable(2.0, trainable=False, name="child"), root
    root.z = tf.Variable(3.0, name="z")
    root.a = [child, {"k": tf.Variable(4.0, name="k"), "again": root.z}]
    root.a.append(Pair(tf.Variable(5.0, name="left"), 0))
    root.number = 1
    return root


def test_variables_and_submodules_come_in_tensorflows_order():
    def program(tf):
        root = build(tf)
        groups = root.variables, root.trainable_variables, root.non_trainable_variables
        found = [[x.name for x in group] for group in (*groups, root.submodules)]
        del root.a[0].parent
        paths = root._flatten(predicate=lambda x: isinstance(x, tf.Variable), with_path=True)
        return found, [path for path, _ in paths]

    assert_same(program)


def test_names():
    def program(tf):
        class HTTPServer2D(tf.Module):
            @tf.Module.with_name_scope
            def make(self):
                return tf.Variable(1.0, name="w"), tf.Module()

        with tf.name_scope("outer"):
            module = HTTPServer2D()
        variable, inner = module.make()
        return module.name, module.name_scope.name, variable.name, inner.name_scope.name

    assert_same(program)
    assert_same(lambda tf: tf.Module(name="a b"))


def test_tracked_containers_behave_as_the_originals():
    def program(tf):
        module, items, table = tf.Module(), [1], {"a": [2]}
        module.items, module.table = items, table
        module.counts = collections.defaultdict(int)
        items.append(3)
        module.items += [4]
        module.table["a"].append(5)
        module.table["b"] = 6
        module.counts["x"] += 1
        return [
            (items, list(module.items), module.items == items, items == module.items),
            (items + module.items, module.items + items, module.items[1:], 3 in module.items),
            (isinstance(module.items, list), isinstance(module.table, dict), {**module.table}),
            (sorted(table), dict(module.counts), json.dumps(module.items), repr(module.items)),
            tf.nest.map_structure(str, [module.items, module.table]),
            tf.constant(module.items),
            tf.stack(module.items),
        ]

    assert_same(program)


def test_object_graph():
    def program(tf):
        root = build(tf)
        root.gone = tf.Variable(0)
        del root.gone
        children = root._trackable_children()
        items = children["a"]._trackable_children()
        return [sorted(node) for node in (children, items, items["1"]._trackable_children())]

    assert_same(program)


def test_tracking_can_be_suspended():
    class Quiet(tf.Module):
        @no_automatic_dependency_tracking
        def fill(self):
            self.hidden = [tf.Variable(1)]

    module = Quiet()
    module.fill()
    module.shown = []
    assert type(module.hidden) is list
    assert list(module._trackable_children()) == ["shown"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_variables_of_its_own(clone):
    root = build(tf)
    twin = clone(root)
    twin.z.assign(0.0)
    assert twin.a[1]["again"] is twin.z
    assert twin.a[0].parent is twin
    assert twin._trackable_children()["a"] is twin.a
    assert [float(v) for v in root.variables] == [3, 4, 5, 2, 1]
    assert [float(v) for v in twin.variables] == [0, 4, 5, 2, 1]


def test_a_dict_wrapper_can_be_rebuilt_from_pairs():
    module = tf.Module()
    module.table = {"a": 1}
    assert type(module.table)((key, 2) for key in module.table) == {"a": 2}
