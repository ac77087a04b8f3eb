"""Small seeded models. Run on real TensorFlow, this file records their results in programs.json."""

import json
import pathlib

import keras
import numpy as np
from keras import layers


def convolutional(x):
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(x))
    return layers.Flatten()(layers.Dropout(0.2)(layers.MaxPooling2D()(layers.ReLU()(x))))


def transformer(tokens):
    x = layers.Embedding(9, 8)(tokens)
    attended = layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True)
    return layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x + attended))


def bag_of_words(tokens):
    return layers.GlobalAveragePooling1D()(layers.Embedding(9, 4, mask_zero=True)(tokens))


MODELS = {
    "dense": ((5,), "float32", lambda x: layers.Dense(8, "relu")(x)),
    "convolutional": ((6, 6, 2), "float32", convolutional),
    "recurrent": ((5, 3), "float32", lambda x: layers.LSTM(4)(x)),
    "transformer": ((5,), "int32", transformer),
    "embedding": ((5,), "int32", bag_of_words),
}


def trained(name):
    """The losses of two shuffled epochs, and then one example's probabilities."""
    keras.utils.set_random_seed(0)
    rng, (shape, dtype, body) = np.random.default_rng(0), MODELS[name]
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, layers.Dense(3, "softmax")(body(inputs)))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    x, y = rng.uniform(0, 9, (32, *shape)).astype(dtype), rng.integers(3, size=32)
    losses = model.fit(x, y, batch_size=8, epochs=2, verbose=0).history["loss"]
    return [*losses, *model.predict(x[:8], verbose=0)[0].tolist()]


if __name__ == "__main__":
    results = {name: trained(name) for name in MODELS}
    pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")
