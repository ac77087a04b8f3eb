"""Keras models: a step is one call of `fit` or of `predict`, on arrays."""

import numpy as np
from frameworks import Step
from models import Size, normal

CLASSES = 10


def randomise(model, rng: np.random.Generator) -> None:
    """Scales kernels by their inputs, so that even a deep model's result depends on its input."""
    for weight in model.weights:
        shape = tuple(weight.shape)
        if len(shape) > 1:
            depthwise = "depthwise" in weight.path or "dwconv" in weight.path
            inputs = np.prod(shape[: -2 if depthwise else -1])
            weight.assign(normal(rng, *shape, scale=float(inputs) ** -0.5))


def fitting(keras, rng: np.random.Generator, inputs, features, x, batch: int) -> Step:
    """An epoch of Adam on a classifier over the features. It gives the loss."""
    model = keras.Model(inputs, keras.layers.Dense(CLASSES, "softmax")(features))
    randomise(model, rng)
    model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["acc"])
    y = rng.integers(CLASSES, size=len(x))
    return lambda: model.fit(x, y, batch_size=batch, shuffle=False, verbose=0).history["loss"][0]


def keras_cnn(tf, rng: np.random.Generator, size: Size) -> Step:
    keras, layers = tf.keras, tf.keras.layers
    batch, side = size(32), size(32)
    x = inputs = keras.Input((side, side, 3))
    for filters in size(32), size(64), size(128):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization()(x)))
    features = layers.GlobalAveragePooling2D()(x)
    return fitting(keras, rng, inputs, features, normal(rng, 10 * batch, side, side, 3), batch)


def keras_lstm(tf, rng: np.random.Generator, size: Size) -> Step:
    keras, layers = tf.keras, tf.keras.layers
    batch, length, words = size(32), size(50), size(2000)
    inputs = keras.Input((length,), dtype="int32")
    features = layers.LSTM(size(128))(layers.Embedding(words, size(64))(inputs))
    tokens = rng.integers(words, size=(10 * batch, length), dtype=np.int32)
    return fitting(keras, rng, inputs, features, tokens, batch)


def keras_transformer(tf, rng: np.random.Generator, size: Size) -> Step:
    keras, layers = tf.keras, tf.keras.layers
    batch, length, words, heads, depth = size(16), size(64), size(2000), 4, size(32)
    inputs = keras.Input((length,), dtype="int32")
    x = layers.Embedding(words, heads * depth)(inputs)
    for seed in 1, 2:
        attended = layers.MultiHeadAttention(heads, depth)(x, x, use_causal_mask=True)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1, seed=seed)(attended))
        hidden = layers.Dense(4 * heads * depth, "gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(heads * depth)(hidden))
    tokens = rng.integers(words, size=(8 * batch, length), dtype=np.int32)
    return fitting(keras, rng, inputs, layers.GlobalAveragePooling1D()(x), tokens, batch)


def keras_embedding(tf, rng: np.random.Generator, size: Size) -> Step:
    """A bag of words, in which the token 0 is padding."""
    keras, layers = tf.keras, tf.keras.layers
    batch, length, words = size(64), size(100), size(20000)
    inputs = keras.Input((length,), dtype="int32")
    embedded = layers.Embedding(words, size(64), mask_zero=True)(inputs)
    features = layers.Dense(size(64), "relu")(layers.GlobalAveragePooling1D()(embedded))
    tokens = rng.integers(1, words, size=(40 * batch, length), dtype=np.int32)
    tokens *= np.arange(length) <= rng.integers(length, size=(len(tokens), 1))
    return fitting(keras, rng, inputs, features, tokens, batch)


def predicting(application, rng: np.random.Generator, size: Size, scale: float = 1.0) -> Step:
    """Two batches through one of `keras.applications`. It gives the logits."""
    batch, side = size(4), size(224)
    model = application(weights=None, input_shape=(side, side, 3), classifier_activation=None)
    randomise(model, rng)
    images = normal(rng, 2 * batch, side, side, 3, scale=scale)
    return lambda: model.predict(images, batch_size=batch, verbose=0)


def keras_resnet50(tf, rng: np.random.Generator, size: Size) -> Step:
    return predicting(tf.keras.applications.ResNet50, rng, size)


def keras_mobilenet(tf, rng: np.random.Generator, size: Size) -> Step:
    return predicting(tf.keras.applications.MobileNetV2, rng, size)


def keras_efficientnet(tf, rng: np.random.Generator, size: Size) -> Step:
    return predicting(tf.keras.applications.EfficientNetB0, rng, size, scale=255.0)


JOBS = (
    keras_cnn,
    keras_lstm,
    keras_transformer,
    keras_embedding,
    keras_resnet50,
    keras_mobilenet,
    keras_efficientnet,
)
