"""Predicts from a SavedModel: a small text classifier, with its vocabulary inside.

This is an ordinary TensorFlow program: run it with `headrace run examples/saved_model.py`.
The half that predicts needs only the folder, which TensorFlow could just as well have written.
"""

import tempfile

import tensorflow as tf

SCORES = {"fine": 1.0, "gripping": 2.0, "dull": -2.0, "long": -0.5}


class Reviewer(tf.Module):
    def __init__(self):
        words = tf.lookup.KeyValueTensorInitializer(list(SCORES), tf.range(1, len(SCORES) + 1))
        self.vocabulary = tf.lookup.StaticHashTable(words, default_value=0)
        self.scores = tf.Variable([0.0, *SCORES.values()])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="text")])
    def judge(self, text):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(text), "[^a-z]", " "))
        total = tf.reduce_sum(tf.gather(self.scores, self.vocabulary.lookup(words)), axis=1)
        return {"verdict": tf.where(total > 0, "good", "bad")}


def export(folder):
    reviewer = Reviewer()
    tf.saved_model.save(reviewer, folder, signatures=reviewer.judge)


def predict(folder, reviews):
    model = tf.saved_model.load(folder)
    outputs = model.signatures["serving_default"](text=tf.constant(reviews))
    for review, verdict in zip(reviews, outputs["verdict"].numpy(), strict=True):
        print(f"{review}: {verdict.decode()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        export(folder)
        predict(folder, ["a fine, gripping film", "Dull and far too long"])
