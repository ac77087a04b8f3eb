"""Keras on two replicas. Run on real TensorFlow, it prints what keras_program.json holds."""

import json

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
strategy, rng = tf.distribute.MirroredStrategy(), np.random.default_rng(0)
x, y = rng.integers(0, 9, (21, 5)), rng.integers(0, 3, 21)

keras.utils.set_random_seed(0)
with strategy.scope():
    body = [layers.Embedding(9, 4), layers.Flatten(), layers.BatchNormalization(synchronized=True)]
    model = keras.Sequential([keras.Input([5]), *body, layers.Dropout(0.2), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizers.AdamW(0.05, global_clipnorm=1.0), loss, metrics=["accuracy"])
losses = model.fit(x, y, batch_size=8, epochs=2, verbose=0, shuffle=False).history["loss"]
scores = model.evaluate(x, y, batch_size=8, verbose=0)
print(json.dumps([*losses, *scores, *model.predict(x, batch_size=4, verbose=0)[-1].tolist()]))
