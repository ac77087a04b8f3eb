"""C can call every op: its attributes survive the way there, or follow from its inputs."""

from itertools import accumulate

import numpy as np
import pytest

from headrace.capi.eager import attributes
from headrace.core.op import Call
from ops.sample import load_samples


def planned(sample, settings, lists=()):
    dtypes = tuple(tensor.dtype for tensor in sample.inputs)
    return attributes.plan.__wrapped__(sample.op.signature, tuple(settings.items()), dtypes, lists)


@pytest.mark.parametrize("lists_as_one", [True, False])
def test_a_call_comes_back(lists_as_one):
    """With `lists_as_one`, C sets nothing that can be inferred. Otherwise it sets everything."""
    for sample in {s.op_name: s for s in load_samples() if not s.raises}.values():
        signature = sample.op.signature
        settings = attributes.settings_of(Call(sample.op, sample.inputs, sample.attrs), None)
        if lists_as_one:
            implied = {name for arg in signature.inputs for name in (arg.type, arg.count)}
            lengths = [arg.length(sample.attrs) for arg in signature.inputs]
            spans = zip(signature.inputs, accumulate(lengths, initial=0), lengths, strict=False)
            lists = tuple((start, length) for arg, start, length in spans if arg.count is not None)
            given = {name: settings[name] for name in settings.keys() - implied}
            plan = planned(sample, given, lists)
        else:
            messages = attributes.encoded(settings.items())
            plan = planned(sample, {name: attributes.parsed(x) for name, x in messages.items()})
        assert plan.output_count == len(signature.output_dtypes(sample.inputs, sample.attrs))
        assert plan.attrs.keys() == sample.attrs.keys(), sample
        for name, expected in sample.attrs.items():
            if "float" in signature.declared.get(name, "") or isinstance(expected, np.ndarray):
                np.testing.assert_allclose(plan.attrs[name], expected, 1e-6)
            else:
                assert str(plan.attrs[name]) == str(expected), (sample, name)
