"""Conversion rules, dtypes, shapes, errors, printing and immutability."""

import copy
import pickle

import numpy as np
import pytest
from cases import parity_table

import headrace as tf


def names(tf):
    shortcuts = {"c": tf.constant, "to": tf.convert_to_tensor, "S": tf.TensorShape}
    return {"np": np, "pickle": pickle, "copy": copy, "Spec": tf.TensorSpec, **shortcuts}


test_conversion = parity_table(
    """
    [to(v) for v in (1, 1.5, True, 1j, "é", b"a", [], [[]], (1, 2), range(3))]
    [to(v) for v in (2**31, -2**31, 2**31 - 1, [1, 2**40], 2**63 - 1)]
    to(2**64)
    [to([1, 2.5]), to([[1], [2.5]]), to([1j, 1.5])]
    [to([2, True]), to([2.0, True]), to(2**64, tf.float32), c(1.0) * 10**30]
    to([1, "a"])
    to([[1], [2, 3]])
    to(None)
    to([None])
    to({"a": 1})
    to({1})
    to(object())
    [to(1, d) for d in (tf.float16, tf.float64, tf.int8, tf.uint64, tf.complex64)]
    to(1.5, tf.int32)
    to([1.0], tf.int64)
    to(1, tf.string)
    to("1", tf.int32)
    to(1j, tf.float32)
    to(True, tf.float32)
    to(True, tf.int32)
    to(1, tf.bool)
    to(1.0, tf.bool)
    [to(300, tf.uint8), to(-1, tf.uint8)]
    [to(1e5, tf.float16), to(float("nan")), to(1e-50)]
    [to(0.1, tf.float64), to([0.1], tf.float64), to(2**53 + 1, tf.int64), to(16777217, tf.float64)]
    [to(np.ones(2, d)) for d in ("f2", "f4", "f8", "i1", "i8", "u2", "?", "c8")]
    [to(np.float64(1)), to(np.int64(1)), to(np.float16(1)), to(np.bool_(1)), to(np.uint8(1))]
    [to([np.float64(1)]), to([np.int64(1)]), to([np.float32(1), 2.0]), to([np.int32(1), 2])]
    [to([np.ones(2), np.ones(2)]), to([np.ones(2, "i8")]), to([np.ones(2, "f4")])]
    [to([np.int8(1)]), to([np.uint8(1), np.uint8(2)]), to([np.ones(1, "u1")])]
    [to([1.0, np.float64(2)]), to([1, np.int64(2)]), to([1, np.float64(2)])]
    [to(np.ones(2), tf.float32), to(np.arange(2), tf.float32), to(np.arange(2), tf.int32)]
    [to(np.array(["a", "bc"])), to(np.array([b"a"], object)), to(np.array("a")), to(np.str_("a"))]
    to(np.arange(6.0).reshape(2, 3).T[::-1])
    to(np.arange(3, dtype=">i4")).numpy().tolist()
    [to(b"a\\0"), to([b"a\\0", b"\\0"])[0]]
    [to([c(1), 2]), to([[c(1.0), 2], [3, 4]]), to((c([1]), np.array([2], "i4")))]
    to([c(1), c(1.0)])
    to([c(1), 1.5])
    to(c(1), tf.float32)
    [to(1, dtype_hint=tf.float32), to(1.5, dtype_hint=tf.int32), to(c(1), dtype_hint=tf.int64)]
    [to(S([2, 3])), to(S([])), to(S([2]), tf.int64)]
    to(S([None]))
    [c(1.0) + 1, c(1) + np.int64(1), c(1.0) + np.ones(2), np.ones(2, "f4") + c(1.0), 2 * c(1.5)]
    c(1) + 1.5
    c(1) + c(1.0)
    """,
    names,
)

test_dtypes = parity_table(
    """
    [tf.as_dtype(x) for x in ("float32", "half", "double", np.int8, np.dtype("u2"), 1, 9, float)]
    [tf.as_dtype(x) for x in (bool, object, np.str_, np.dtype("U3"), "string")]
    tf.as_dtype("float33")
    tf.as_dtype(None)
    tf.as_dtype(1000)
    [(d.min, d.max) for d in (tf.int8, tf.uint64, tf.int64, tf.float16, tf.float32, tf.float64)]
    float(tf.bfloat16.max)
    tf.bool.max
    tf.string.min
    tf.complex64.max
    [(d.size, d.name, d.as_datatype_enum) for d in (tf.bool, tf.half, tf.complex128, tf.uint32)]
    [(d.is_integer, d.is_floating, d.is_unsigned, d.is_bool) for d in (tf.bool, tf.uint8, tf.half)]
    [d.as_numpy_dtype for d in (tf.bool, tf.int32, tf.float64, tf.string)]
    [tf.float32 == x for x in ("float32", np.float32, np.dtype("f4"), 1, None, "x", tf.float64)]
    [tf.complex64.real_dtype, tf.int8.real_dtype, tf.float32.base_dtype, tf.uint8.limits]
    [str(tf.float32), repr(tf.string), pickle.loads(pickle.dumps(tf.int8)), tf.DType(3)]
    [tf.int32.is_compatible_with("int32"), tf.int32.is_compatible_with(tf.int64)]
    """,
    names,
)

test_shapes = parity_table(
    """
    [S(None), S([]), S(3), S([None, 2]), S(S([1])), S(np.array([1, 2])), S(c([1, 2])), S(range(2))]
    S([-1])
    S([1.5])
    S(["a"])
    [str(S(x)) for x in (None, [], [1], [None, 2])]
    [(s.rank, s.ndims, bool(s), s.is_fully_defined()) for s in (S(None), S([]), S([None]))]
    [s.num_elements() for s in (S(None), S([]), S([None, 0]), S([2, 3]))]
    S(None).as_list()
    len(S(None))
    list(S(None))
    [S([1, 2, 3])[k] for k in (0, -1, slice(1, None), slice(None, None, -1), np.int64(1))]
    S([1])[1]
    [S(None)[k] for k in (0, slice(1, None), slice(1, 3), slice(-2, None))]
    [S([1]) + [2], [2] + S([1]), (2,) + S([1]), S([1]) + S(None), S([1]).concatenate(2)]
    [S([1, None]) == x for x in ([1, None], (1, None), [1, 2], None, S([1, None]), "a", 1)]
    [S(None) == S(None), S(None) == None, S([1]) != S([2]), S([]) == (), S([1]) == 1]
    [S([1, None]).merge_with([None, 2]), S(None).merge_with([1]), S(None).with_rank(2)]
    S([1]).merge_with([2])
    S([1]).with_rank(2)
    S([1]).with_rank_at_least(2)
    [S([1, 2]).is_compatible_with(x) for x in (None, [None, 2], [1], [2, 2])]
    [S([1, 2]).is_subtype_of(S(x)) for x in (None, [None, 2], [1, 2], [1])]
    [S(None).is_subtype_of(S([1])), S([None]).is_subtype_of(S([1]))]
    S([1, 2]).most_specific_common_supertype([S([1, 3]), S([1, 2])])
    [d.value for d in S([1, None]).dims]
    [np.zeros(S([2, 1])).shape, np.prod(S([2, 3])), tuple(S([2, 3])), {S([1]): 0}[S([1])]]
    """,
    names,
)

test_specs = parity_table(
    """
    [Spec([None, 2]), Spec(None, "int8", "x"), Spec.from_tensor(c([1])), Spec((), name="a")]
    [Spec.from_spec(Spec([1], name="a")), Spec.from_spec(Spec([1], name="a"), "b")]
    Spec.from_tensor([1])
    Spec([1], "nothing")
    [Spec([1]) == x for x in (Spec([1]), Spec([1], name="a"), Spec([None]), Spec([1], tf.int32), 1)]
    [Spec([None]).is_compatible_with(x) for x in (Spec([1]), c([1.0]), c([1]), c(1.0), Spec(None))]
    Spec([None]).is_compatible_with(tf.Variable([1.0]))
    [Spec([1]).is_subtype_of(x) for x in (Spec([None]), Spec([2]), Spec([1], name="a"))]
    [Spec([1]).most_specific_common_supertype([x]) for x in (Spec(2), Spec([]), Spec([1], "int8"))]
    Spec([1], name="a").most_specific_compatible_type(Spec([2], name="b"))
    Spec([1]).most_specific_compatible_type(Spec([1], tf.int32))
    [tf.type_spec_from_value(x) for x in (c([1]), 1.5, [[1, 2]], np.ones(2), "a")]
    tf.type_spec_from_value(object())
    repr(tf.type_spec_from_value(tf.Variable([1.0])))
    [pickle.loads(pickle.dumps(Spec([None], name="a"))), len({Spec([1]), Spec([1]), Spec(None)})]
    """,
    names,
)

test_tensors = parity_table(
    """
    [str(c(x)) for x in (1, 1.5, "a", [1.0, 2.5], [[1, 2], [3, 4]], [], True, ["a"], 1j, 0.1)]
    [repr(c(x)) for x in (1, 1.5, "a", [1.0, 2.5], [[1, 2], [3, 4]], [], True, ["a"], 1j, 0.1)]
    [repr(tf.zeros([2000])), str(c(1, tf.float16)), repr(c([1], tf.int64)), repr(c(1e-8))]
    [f"{c(1.5):.2f}", f"{c(3)}", f"{c([1, 2])}", f"{c('a')}", "%d %.1f" % (c(1), c(2.0))]
    [int(c(2.7)), float(c(2)), complex(c(1.0)), bool(c(0)), bool(c([1])), [5, 6][c(1)], len(c([1]))]
    int(c([1, 2]))
    bool(c([1, 2]))
    len(c(1))
    list(c(1))
    hash(c(1))
    [list(c([[1], [2]])), list(reversed(c([1, 2]))), 2 in c([1, 2]), list(range(c(2)))]
    [type(c(x).numpy()).__name__ for x in (1, 1.0, "a", True, [1])]
    [c(1) == None, c(1) != None, c([1, 2]) == c([1, 2, 3]), c([1]) != 1]
    [np.asarray(c([1.0])), np.array(c(1), "f8"), np.sum(c([1, 2])), np.array([c(1), c(2)])]
    [pickle.loads(pickle.dumps(c(["a"]))), copy.deepcopy(c(1.0)), c(1).ndim, c(1).device]
    bytes(memoryview(np.asarray(c([1], tf.uint8))))
    c([1]).set_shape([2])
    c([1]).__setitem__(0, 1)
    c(1).name
    """,
    names,
)

test_errors = parity_table(
    """
    [getattr(tf.errors, n) for n in ("OK", "ABORTED", "NOT_FOUND", "DATA_LOSS", "UNAUTHENTICATED")]
    [(e.message, e.error_code, e.op, str(e)) for e in [tf.errors.OutOfRangeError(None, None, "m")]]
    pickle.loads(pickle.dumps(tf.errors.AbortedError(None, None, "m"))).error_code
    tf.errors.OpError(None, None, "m", 5).error_code
    issubclass(tf.errors.InvalidArgumentError, (ValueError, TypeError))
    """,
    names,
)


def test_no_array_of_the_callers_can_change_a_tensor():
    source = np.ones(3, np.float32)
    tensors = [tf.constant(source), tf.convert_to_tensor(source), tf.identity(source)]
    tensors += [tf.function(lambda x: x)(source), tf.Variable(source).read_value()]
    source[:] = 7
    for tensor in tensors:
        tensor.numpy()[:] = 8
        np.array(tensor)[:] = 9
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(tensor)[:] = 9
        assert tensor.numpy().tolist() == [1, 1, 1]


def test_an_implicit_conversion_may_not_lose_part_of_a_value():
    with pytest.raises(TypeError, match="does not fit"):
        tf.constant(2**40, tf.int32)
    with pytest.raises(TypeError, match="lose part"):
        tf.constant([1]) + np.array([0.5])


@pytest.mark.filterwarnings("error")
def test_rounding_a_result_to_half_precision_overflows_quietly():
    for _ in range(3):
        assert np.isposinf(tf.math.lgamma(np.float16([65504]))).all()
