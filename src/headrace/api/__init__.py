"""TensorFlow's public signatures, in terms of ops: one module or package per namespace."""
