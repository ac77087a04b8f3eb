"""libtensorflow: TensorFlow's C API, as a library that embeds Python."""
