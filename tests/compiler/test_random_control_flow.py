"""Seeded random nests of loops and branches over tensors, lists and variables.

Each program runs eagerly as plain Python, and compiled. HEADRACE_FUZZ sets how many there are.
"""

import os
import random

import numpy as np
import pytest

import headrace as tf

ROWS = 4


def statement(r, depth):
    """A function from a state `(a, b, table, log)`, a counter and the variables to a new state."""
    kind = r.randrange(14 if depth else 9)
    inner = [block(r, depth - 1) for _ in range(3)] if kind >= 9 else []
    which, turns = r.randrange(2), r.randrange(4)

    def run(state, i, variables):
        (a, b, table, log), v, row = state, variables[which], (i + turns) % ROWS
        choices = [lambda body=body: body(state, i, variables) for body in inner]
        match kind:
            case 0:
                return b, a, table, log
            case 1:
                return tf.sin(a + b[::-1]), a * 0.5 + v, table, log
            case 2:
                return a, table[row], tf.tensor_scatter_nd_update(table, [[row]], [tf.cos(b)]), log
            case 3:
                return tf.tanh(tf.reduce_sum(table * b, 0)), b, table[::-1], log
            case 4:
                return a, b, table, log.write(log.size(), a)
            case 5:
                return a + log.read(i % log.size()), b, table, log.write(0, b)
            case 6:
                old = v.read_value()
                v.assign(tf.sin(variables[1 - which] + a))
                return old, b, table, log
            case 7:
                v.scatter_nd_add([[i % 3]], [0.25])
                return a, b, tf.tensor_scatter_nd_add(table, [[row], [0]], [a, b]) * 0.5, log
            case 8:
                return a, a, table, log
            case 9 | 10:
                return tf.cond(a[0] > b[1] - 0.1234, *choices[:2])
            case 11:
                return tf.switch_case(i - 1, choices)
        return tf.while_loop(
            lambda j, _: j < turns + i % 2,
            lambda j, state: (j + 1, inner[0](state, j, variables)),
            (tf.constant(0), state),
        )[1]

    return run


def block(r, depth):
    statements = [statement(r, depth) for _ in range(r.randint(1, 4))]

    def run(state, i, variables):
        for each in statements:
            state = tuple(each(state, i, variables))
        return state

    return run


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_FUZZ", "25"))))
def test_compiled_matches_eager(seed):
    body, rng = block(random.Random(seed), depth=3), np.random.default_rng(seed)
    width = (3, 11, 9000)[seed % 3]
    a, b, *initial = rng.normal(size=(4, width))
    table = rng.normal(size=(ROWS, width))

    def outcome(wrap):
        variables = [tf.Variable(value) for value in initial]

        @wrap
        def program(a, b, table, i):
            log = tf.TensorArray(tf.float64, 1, dynamic_size=True, clear_after_read=False)
            *tensors, log = body((a, b, table, log.write(0, a)), i, variables)
            return *tensors, log.stack()

        calls = [program(*map(tf.constant, (a, b, table, i))) for i in (1, 2)]
        return [*calls[0], *calls[1], *variables]

    for ours, expected in zip(outcome(tf.function), outcome(lambda f: f), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9, strict=True)
