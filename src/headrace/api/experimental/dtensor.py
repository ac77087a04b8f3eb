"""tf.experimental.dtensor. Keras imports the namespace, but nothing in it is implemented."""

__all__: list[str] = []
