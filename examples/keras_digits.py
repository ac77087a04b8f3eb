"""Trains a Keras convolutional net on the handwritten digits that scikit-learn ships.

The images are E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits" (UCI).
This is an ordinary Keras program: run it with `headrace run examples/keras_digits.py`.
"""

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

EPOCHS, HELD_OUT, GOAL = 15, 360, 0.96


def main():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(np.random.default_rng(0).permutation(len(labels)), [HELD_OUT])
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images[training], labels[training], epochs=EPOCHS)

    _, accuracy = model.evaluate(images[held_out], labels[held_out], verbose=0)
    print(f"{accuracy:.1%} of {HELD_OUT} held-out digits are right.")
    raise SystemExit(int(accuracy < GOAL))


if __name__ == "__main__":
    main()
