"""The TensorList ops against TensorFlow's, and their value against Python's lists."""

# ruff: noqa: E501

import random
import weakref

import numpy as np
from cases import parity_table

from headrace.composites.list_value import TensorList
from headrace.core import dtypes
from headrace.core.shapes import TensorShape


def setup(tf):
    raw, typed = tf.raw_ops, {"element_dtype": tf.float32}
    m = tf.constant([[1.0, 2], [3, 4], [5, 6]])
    return {
        "raw": raw,
        "m": m,
        "typed": typed,
        "full": raw.TensorListFromTensor(tensor=m, element_shape=[-1]),
        "empty": lambda most=-1: raw.EmptyTensorList(
            element_shape=-1, max_num_elements=most, **typed
        ),
        "blank": lambda shape: raw.TensorListReserve(element_shape=shape, num_elements=3, **typed),
        "push": lambda h, x: raw.TensorListPushBack(input_handle=h, tensor=x),
        "pop": lambda h: raw.TensorListPopBack(input_handle=h, element_shape=-1, **typed),
        "get": lambda h, i, s=-1: raw.TensorListGetItem(
            input_handle=h, index=i, element_shape=s, **typed
        ),
        "put": lambda h, i, x, **k: raw.TensorListSetItem(input_handle=h, index=i, item=x, **k),
        "stack": lambda h, s=-1, **k: raw.TensorListStack(
            input_handle=h, element_shape=s, **typed, **k
        ),
    }


test_ops_match_tensorflow = parity_table(
    """
    stack(full)
    stack(full, num_elements=2)
    stack(empty(), [2])
    stack(empty())
    stack(push(push(empty(), m[0]), m[1]))
    stack(push(push(empty(), m[0]), m))
    push(push(empty(1), m), m)
    push(full, m)
    push(full, tf.constant([1, 2]))
    pop(full)[1], stack(pop(full)[0]), stack(full)
    pop(empty())
    get(full, 3)
    get(full, -1)
    get(blank([2]), 1), get(blank(-1), 1, [3]), get(put(blank(-1), 0, m), 1)
    get(blank([-1]), 1)
    blank(2)
    stack(put(full, 4, m[0], resize_if_index_out_of_bounds=True))
    put(full, 3, m[0])
    stack(raw.TensorListResize(input_handle=raw.TensorListResize(input_handle=full, size=1), size=2))
    raw.TensorListResize(input_handle=full, size=-1)
    raw.TensorListLength(input_handle=blank(-1))
    raw.TensorListElementShape(input_handle=blank([-1, 2]), shape_type=tf.int64)
    raw.TensorListElementShape(input_handle=empty(), shape_type=tf.int32)
    raw.TensorListGather(input_handle=full, indices=[2, 2, 0], element_shape=-1, **typed)
    raw.TensorListGather(input_handle=full, indices=[3], element_shape=-1, **typed)
    stack(raw.TensorListScatter(tensor=m, indices=[3, 0, 1], element_shape=-1))
    stack(raw.TensorListScatterV2(tensor=m, indices=[3, 0, 1], element_shape=-1, num_elements=5))
    raw.TensorListScatterV2(tensor=m, indices=[3, 0, 1], element_shape=-1, num_elements=3)
    stack(raw.TensorListScatterIntoExistingList(input_handle=full, tensor=m[:1], indices=[3]))
    raw.TensorListScatterIntoExistingList(input_handle=full, tensor=m, indices=[0])
    get(raw.TensorListSplit(tensor=m, element_shape=-1, lengths=[1, 2]), 1)
    raw.TensorListSplit(tensor=m, element_shape=-1, lengths=[1, 1])
    tuple(raw.TensorListConcat(input_handle=push(push(empty(), m), m[:1]), **typed))
    tuple(raw.TensorListConcatV2(input_handle=put(blank(-1), 1, m), element_shape=-1, leading_dims=[3, 3, 3], **typed))
    tuple(raw.TensorListConcatV2(input_handle=blank([-1, 2]), element_shape=-1, leading_dims=[1, 0, 2], **typed))
    stack(raw.TensorListConcatLists(input_a=full, input_b=full, **typed))
    stack(raw.AddN(inputs=[full, put(blank([-1]), 1, m[0]), raw.ZerosLike(x=full)]))
    get(raw.ZerosLike(x=push(push(empty(), m), m[0])), 1)
    raw.AddN(inputs=[full, push(full, m[0])])
    """,
    setup,
)


def test_every_version_keeps_its_elements():
    generator = random.Random(0)
    versions = [(TensorList.blank(dtypes.int32, TensorShape([])), [])]
    for step in range(1500):
        value, model = generator.choice(versions[-3:] if step % 10 else versions)
        index = generator.randrange(8)
        model = model + [None] * (index + 1 - len(model))
        if step % 7:
            model[index] = step
            versions.append((value.with_items([(index, np.array(step, np.int32))]), model))
        else:
            versions.append((value.resized(index), model[:index]))
    for value, model in generator.sample(versions, len(versions)):
        assert list(value.items()) == model


def test_an_old_version_does_not_hold_all_later_items():
    first = latest = TensorList.blank(dtypes.float64, TensorShape([1]), 1)
    references = []
    for _ in range(1000):
        references.append(weakref.ref(item := np.ones(1)))
        latest = latest.with_items([(0, item)])
    assert sum(reference() is not None for reference in references) < 50
    assert first.items() == [None]
