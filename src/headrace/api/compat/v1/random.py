"""tf.compat.v1.random."""

from headrace.api.compat.v1._graphs import get_seed, set_random_seed
from headrace.api.compat.v1._inheriting import inherit

__all__ = ["get_seed", "set_random_seed"]

__getattr__ = inherit(
    __name__,
    {
        "multinomial": "random.categorical logits num_samples seed name output_dtype>dtype",
        "poisson": "random.poisson lam shape dtype seed name",
    },
)
