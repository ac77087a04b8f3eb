"""tf.version: the release of TensorFlow whose behaviour this is."""

from headrace import __version__ as VERSION
from headrace.formats.versions import (
    GRAPH_DEF_VERSION,
    GRAPH_DEF_VERSION_MIN_CONSUMER,
    GRAPH_DEF_VERSION_MIN_PRODUCER,
)

__all__ = [
    "COMPILER_VERSION",
    "GIT_VERSION",
    "GRAPH_DEF_VERSION",
    "GRAPH_DEF_VERSION_MIN_CONSUMER",
    "GRAPH_DEF_VERSION_MIN_PRODUCER",
    "VERSION",
]

# Headrace is not built from TensorFlow's repository, nor by a C++ compiler.
GIT_VERSION = f"v{VERSION}-headrace"
COMPILER_VERSION = "none"
