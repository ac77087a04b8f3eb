"""Trains a convolutional net on the handwritten digits that scikit-learn ships.

The images are E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits" (UCI).
This is an ordinary TensorFlow program: run it with `headrace run examples/digits.py`.
"""

import time

import numpy as np
import tensorflow as tf
from rich.progress import Progress
from sklearn.datasets import load_digits

EPOCHS, BATCH, HELD_OUT, GOAL = 30, 32, 360, 0.96


class Layer(tf.Module):
    def __init__(self, *shape):
        self.weights = tf.Variable(tf.random.normal(shape, stddev=(2 / np.prod(shape[:-1])) ** 0.5))
        self.bias = tf.Variable(tf.zeros(shape[-1]))

    def __call__(self, x):
        if len(x.shape) == 4:
            return tf.nn.conv2d(x, self.weights, strides=1, padding="SAME") + self.bias
        return x @ self.weights + self.bias


class Net(tf.Module):
    def __init__(self):
        self.convolutions = [Layer(3, 3, 1, 32), Layer(3, 3, 32, 64)]
        self.head = Layer(4 * 4 * 64, 10)

    def __call__(self, images, dropout=0.0):
        x = images
        for convolution in self.convolutions:
            x = tf.nn.relu(convolution(x))
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [len(images), -1])
        return self.head(tf.nn.dropout(x, dropout))


def main():
    tf.random.set_seed(0)
    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(rng.permutation(len(labels)), [HELD_OUT])
    net = Net()
    velocities = [tf.Variable(tf.zeros_like(v)) for v in net.trainable_variables]

    @tf.function
    def train_step(x, y):
        with tf.GradientTape() as tape:
            logits = net(x, dropout=0.3)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        gradients = tape.gradient(loss, net.trainable_variables)
        for v, velocity, g in zip(net.trainable_variables, velocities, gradients, strict=True):
            v.assign_add(velocity.assign(0.9 * velocity - 0.02 * g))
        return loss

    start, steps = time.perf_counter(), len(training) // BATCH
    with Progress() as progress:
        task = progress.add_task("Compiling", total=EPOCHS * steps)
        for epoch in range(1, EPOCHS + 1):
            for batch in rng.permutation(training)[: steps * BATCH].reshape(steps, BATCH):
                loss = train_step(images[batch], labels[batch])
                progress.update(task, advance=1, description=f"Epoch {epoch}, loss {loss:.4f}")
    seconds = time.perf_counter() - start

    accuracy = np.mean(tf.argmax(net(images[held_out]), axis=1) == labels[held_out])
    print(f"{accuracy:.1%} of {HELD_OUT} held-out digits are right, after {seconds:.1f} s.")
    raise SystemExit(int(accuracy < GOAL))


if __name__ == "__main__":
    main()
