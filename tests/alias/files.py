"""`files.py FOLDER write:NAME read:NAME...` saves a model in each of Keras' ways, or checks one."""

import pathlib
import sys

import keras
import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


class Block(keras.layers.Layer):
    """A file knows a sublayer by the first attribute that leads to it, and this one sorts last."""

    def build(self, shape):
        self._zeta = keras.layers.Dense(5)
        self._zeta.build(shape)

    def call(self, x):
        return self._zeta(x)


def untrained():
    last = [keras.layers.Dense(2, activation) for activation in (tf.nn.silu, tf.nn.softmax)]
    layers = Block(), keras.layers.BatchNormalization(), *last
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("adam", "mse")
    return model


def write(folder):
    folder.mkdir()
    model = untrained()
    model.train_on_batch(X, X[:, :2])
    np.save(folder / "expected.npy", model(X))
    model.save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
    model.export(folder / "exported", verbose=False)


def read(folder):
    custom = {"Block": Block, "swish": tf.nn.silu, "softmax_v2": tf.nn.softmax}
    whole, refilled = keras.saving.load_model(folder / "model.keras", custom), untrained()
    refilled.load_weights(folder / "model.weights.h5")
    exported = tf.saved_model.load(str(folder / "exported"))
    assert int(whole.optimizer.iterations) == 1
    for result in whole(X), refilled(X), exported.serve(X):
        np.testing.assert_allclose(result, np.load(folder / "expected.npy"), rtol=1e-5)


if __name__ == "__main__":
    for action, name in (argument.split(":") for argument in sys.argv[2:]):
        {"write": write, "read": read}[action](pathlib.Path(sys.argv[1], name))
