"""tf.function and its trace cache, AutoGraph, and Session."""
