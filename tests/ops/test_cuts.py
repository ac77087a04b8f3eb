"""The meaning of a strided slice, against NumPy's indexing."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.core.spec import UNKNOWN
from headrace.ops.cuts import Cut, resolve_slice
from headrace.ops.indexing import slice_arguments

BOUNDS = st.none() | st.integers(-6, 6)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, 3, -1, -2]))


def cuts_for(dims, key):
    bounds, masks = slice_arguments(key)
    return resolve_slice(dims, *(bound.spec.sizes() for bound in bounds), **masks)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(size=st.integers(0, 5), entry=SLICES)
def test_a_cut_takes_what_python_takes(size, entry):
    (cut,) = cuts_for((size,), entry)
    assert cut.start >= 0
    assert list(cut.start + np.arange(cut.length) * cut.step) == list(range(size))[entry]


def test_cuts_follow_the_output_and_tolerate_open_sizes():
    assert cuts_for((4, UNKNOWN, UNKNOWN, 5), np.s_[-1, None, :2, ..., 1::2]) == [
        Cut(0, 3, 1, 1, False, 0),
        Cut(None, 0, 1, 1, True, 1),
        Cut(1, 0, 1, UNKNOWN, True, 2),
        Cut(2, 0, 1, UNKNOWN, True, None),
        Cut(3, 1, 2, 2, True, 4),
    ]
