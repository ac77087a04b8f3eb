"""TensorFlow 2, rebuilt in Python around its own LLVM compiler: `import headrace as tf`."""

import typing as _typing

from headrace import alias as _alias
from headrace.alias import replace_tensorflow as replace_tensorflow
from headrace.api import _loading
from headrace.core import overloading as _overloading
from headrace.core.registry import HOOKS, OPS
from headrace.formats import versions as _versions
from headrace.ops import FAMILIES as _FAMILIES

__version__ = _versions.TENSORFLOW_VERSION

OPS.providers += [
    *_FAMILIES,
    "headrace.graph.calls",
    "headrace.composites.tensor_list",
    "headrace.graph.control_ops",
    "headrace.composites.ragged.ops",
    "headrace.tracing.callbacks",
    "headrace.saving.ops",
    "headrace.pipeline.ops",
    "headrace.cluster.ops",
]
HOOKS.providers += [
    *_FAMILIES[:3],
    "headrace.composites.indexed_slices",
    "headrace.graph.scopes",
    "headrace.devices.placement",
    "headrace.devices.cpu",
    "headrace.devices.dlpack",
    "headrace.tracing.session",
    "headrace.derivatives.symbolic",
    *_FAMILIES[3:],
]
_overloading.BUILT_IN.providers += ["headrace.api._overloads"]

_loading.NamespaceImporter(__name__).install()
_alias.KerasFallback().install()

if _typing.TYPE_CHECKING:
    from keras._tf_keras import keras as keras

    from headrace.api import __internal__ as __internal__
    from headrace.api import audio as audio
    from headrace.api import autodiff as autodiff
    from headrace.api import autograph as autograph
    from headrace.api import bitwise as bitwise
    from headrace.api import compat as compat
    from headrace.api import config as config
    from headrace.api import data as data
    from headrace.api import debugging as debugging
    from headrace.api import distribute as distribute
    from headrace.api import dtypes as dtypes
    from headrace.api import errors as errors
    from headrace.api import experimental as experimental
    from headrace.api import graph_util as graph_util
    from headrace.api import image as image
    from headrace.api import io as io
    from headrace.api import linalg as linalg
    from headrace.api import lookup as lookup
    from headrace.api import math as math
    from headrace.api import nest as nest
    from headrace.api import nn as nn
    from headrace.api import profiler as profiler
    from headrace.api import quantization as quantization
    from headrace.api import queue as queue
    from headrace.api import ragged as ragged
    from headrace.api import random as random
    from headrace.api import raw_ops as raw_ops
    from headrace.api import saved_model as saved_model
    from headrace.api import sets as sets
    from headrace.api import signal as signal
    from headrace.api import sparse as sparse
    from headrace.api import strings as strings
    from headrace.api import summary as summary
    from headrace.api import sysconfig as sysconfig
    from headrace.api import test as test
    from headrace.api import train as train
    from headrace.api import types as types
    from headrace.api import version as version
    from headrace.api.top.basics import *  # noqa: F403
    from headrace.api.top.callbacks import *  # noqa: F403
    from headrace.api.top.composites import *  # noqa: F403
    from headrace.api.top.control_flow import *  # noqa: F403
    from headrace.api.top.creation import *  # noqa: F403
    from headrace.api.top.derivatives import *  # noqa: F403
    from headrace.api.top.extending import *  # noqa: F403
    from headrace.api.top.folding import *  # noqa: F403
    from headrace.api.top.function import *  # noqa: F403
    from headrace.api.top.gradient_tape import *  # noqa: F403
    from headrace.api.top.graphs import *  # noqa: F403
    from headrace.api.top.indexing import *  # noqa: F403
    from headrace.api.top.initializers import *  # noqa: F403
    from headrace.api.top.math import *  # noqa: F403
    from headrace.api.top.module import *  # noqa: F403
    from headrace.api.top.optional import *  # noqa: F403
    from headrace.api.top.process import *  # noqa: F403
    from headrace.api.top.rearranging import *  # noqa: F403
    from headrace.api.top.reporting import *  # noqa: F403
    from headrace.api.top.shaping import *  # noqa: F403
    from headrace.api.top.sorting import *  # noqa: F403
    from headrace.api.top.strings import *  # noqa: F403
    from headrace.api.top.tensors import *  # noqa: F403
    from headrace.api.top.variables import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__all__":
            return [*_loading.namespaces(), *_loading.top_names()]
        value = globals()[name] = _loading.load(name)
        return value

    def __dir__():
        return ["__version__", "replace_tensorflow", *__getattr__("__all__")]
