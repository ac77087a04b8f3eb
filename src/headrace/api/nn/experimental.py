"""tf.nn.experimental: dropout without hidden state."""

from headrace.api.nn._dropout import general_dropout, stateless_dropout

__all__ = ["general_dropout", "stateless_dropout"]
