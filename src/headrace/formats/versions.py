"""The versions of TensorFlow's file formats that Headrace writes and reads."""

GRAPH_DEF_VERSION = 2474
GRAPH_DEF_VERSION_MIN_CONSUMER = 0
GRAPH_DEF_VERSION_MIN_PRODUCER = 0

# The release of TensorFlow whose behaviour this is. Libraries choose code paths by it.
TENSORFLOW_VERSION = "2.22.0"
