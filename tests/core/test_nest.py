import collections
import dataclasses
import types

from cases import parity_table

Point = collections.namedtuple("Point", "y x")
Twin = collections.namedtuple("Point", "y x")
Other = collections.namedtuple("Other", "y x")


@dataclasses.dataclass
class Plain:
    value: object


@dataclasses.dataclass
class Masked:
    mask: bool
    value: object

    def __tf_flatten__(self):
        return (self.mask,), (self.value,)

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*metadata, *components)


@dataclasses.dataclass
class Record:
    """Laid out as the attrs library lays out its classes."""

    b: object
    a: object
    __attrs_attrs__ = (types.SimpleNamespace(name="b"), types.SimpleNamespace(name="a"))


def names(tf):
    slices = tf.IndexedSlices(tf.constant([[1.0]]), tf.constant([0]), tf.constant([2, 1]))
    return {
        **globals(),
        **vars(collections),
        "flatten": tf.nest.flatten,
        "pack": tf.nest.pack_sequence_as,
        "mapped": tf.nest.map_structure,
        "same": tf.nest.assert_same_structure,
        "slices": slices,
    }


test_nest = parity_table(
    """
    flatten({"b": [1, (2, 3)], "a": Point(4, {"z": 5, "c": None}), "e": []})
    [flatten(x) for x in (1, None, "ab", b"ab", {1}, range(2), deque([1]), {"a": 1}.values())]
    [flatten(OrderedDict(b=1, a=2)), flatten(Record(1, [2])), flatten(Masked(True, [1, 2]))]
    [tf.nest.is_nested(x) for x in ([], {}, "a", {1}, Plain(1), Masked(1, 1), slices, {}.keys())]
    flatten({1: 1, "a": 2})
    [len(flatten([slices, 1])), flatten([slices, 1], expand_composites=True)]
    flatten(tf.IndexedSlicesSpec([2, 1], tf.float32), expand_composites=True)
    pack(slices, [2 * slices.values, slices.indices, slices.dense_shape], expand_composites=True)
    repr(pack({"b": 0, "a": (0, [0])}, [1, 2, 3]))
    repr([pack(x, [1, 2]) for x in (OrderedDict(b=0, a=0), defaultdict(list, b=0, a=0), range(2))])
    repr([pack(x, [1, 2]) for x in (Point(0, 0), Record(0, 0), Masked(True, [0, 0]), deque("ab"))])
    [pack(0, [1]), pack([], []), pack("ab", ([1],))]
    pack([0, 0], [1])
    pack([0], [1, 2])
    pack(0, [1, 2])
    pack([0], 1)
    pack([0, 0], "ab")
    repr(mapped(lambda a, b: a + b, {"b": 1, "a": Point(2, 3)}, {"a": Point(4, 5), "b": 6}))
    mapped(max, [1, 2], (3, 0), check_types=False)
    mapped(max, [1, 2], (3, 0))
    mapped(max, [1], [1, 2])
    mapped(lambda x: next(iter(())), [1])
    mapped(1, [1])
    mapped(max)
    mapped(abs, [1], wrong=True)
    [same(Point(1, 2), Twin(3, 4)), same({"a": 1}, OrderedDict(a=2)), same(1, "a")]
    same(Point(1, 2), Other(1, 2))
    same(Point(1, 2), (1, 2))
    same({"a": 1}, {"b": 1})
    same({"a": 1}, {"b": 1}, check_types=False)
    same({"a": 1}, [1])
    same([1], 1)
    same([[1], 2], [1, [2]])
    same(slices, tf.type_spec_from_value(slices), expand_composites=True)
    same(slices, tf.constant(1), expand_composites=True)
    """,
    names,
)
