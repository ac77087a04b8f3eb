"""Random programs full of jumps must give, traced, what Python gives on plain integers."""

import linecache
import random

import pytest

import headrace as tf
from headrace.tracing.autograph import converted

VARIABLES = ["a", "b", "c", "box.value", "table['key']"]


class Box:
    value = 1


class Writer:
    """Writes a function of x and y. `count(n)` is range for integers and tf.range for tensors."""

    def __init__(self, seed):
        self.random, self.serial = random.Random(seed), 0

    def value(self, names):
        left, right = self.random.choice(names), self.random.choice([*names, "x", "y", "3"])
        return f"({left} {self.random.choice('+-*')} {right} + 1) % 7"

    def test(self, names, depth=0):
        kind = self.random.randrange(9 if depth == 0 else 4)
        if kind < 4:
            return f"{self.random.choice([*names, 'x', 'y'])} % 3 {'<>'[kind % 2]} 1"
        left, right = self.test(names, 1), self.test(names, 1)
        chained = f"0 < {self.random.choice(names)} <= y"
        return [f"{left} and {right}", f"{left} or {right}", f"not {left}", chained, "flag"][
            kind - 4
        ]

    def block(self, names, depth, in_loop):
        names = list(names)
        count = self.random.randint(1, 3)
        lines = [line for _ in range(count) for line in self.statement(names, depth, in_loop)]
        if self.random.random() < 0.4:
            jumps = [f"return {self.value(names)}", *["break", "continue"] * 2 * in_loop]
            lines.append(self.random.choice(jumps))
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        self.serial += 1
        new, target = f"v{self.serial}", self.random.choice(VARIABLES)
        kind = self.random.randrange(11 if depth else 3)
        if kind == 0:
            names.append(new)
            return [f"{new} = {self.value(names[:-1])}"]
        if kind == 1:
            return [f"{target} = {self.value(names)}"]
        if kind == 2:
            return [f"{target} = {self.value(names)} if {self.test(names)} else 2"]

        def inner(extra=(), loop=in_loop):
            return self.block([*names, *extra], depth - 1, loop)

        def otherwise():
            return ["else:", *inner()] if self.random.random() < 0.4 else []

        if kind < 6:
            return [f"if {self.test(names)}:", *inner(), *otherwise()]
        if kind == 6:
            lines = [f"if {self.test(names)}:", f"    {new} = 4", *inner(), "else:"]
            lines += [*inner(), f"    {new} = {self.value(names)}"]
            names.append(new)
            return lines
        if kind == 7:
            return [f"for {new} in count(y):", *inner([new], True), *otherwise()]
        if kind == 8:
            head = [f"{new} = x", f"while ({new} := {new} - 1) > 0:"]
            return [*head, *inner([new], True), *otherwise()]
        if kind == 9:
            head = [f"{new} = x", "while True:", f"    {new} -= 1", f"    if {new} < 0: break"]
            return [*head, *inner([new], True)]
        cleanup = [f"for {new} in count(y):", f"    if {self.test(VARIABLES)}: break"]
        cleanup.append(f"    {target} = {self.value(VARIABLES)}")
        return ["try:", *inner(), "finally:", *(f"    {line}" for line in cleanup)]

    def function(self):
        body = [line for _ in range(3) for line in self.statement(list(VARIABLES), 3, False)]
        lines = ["a, b, c = x, y, 0", *body, "return a + 7 * b + 49 * c"]
        return "".join(["def f(x, y, flag, count, box, table):\n", *(f"    {s}\n" for s in lines)])


def defined_as_in_a_notebook(source, cell):
    linecache.cache[cell] = len(source), None, source.splitlines(keepends=True), cell
    namespace = {}
    exec(compile(source, cell, "exec"), namespace)
    return namespace["f"]


def outcome(function, x, y, flag, count):
    box, table = Box(), {"key": 2}
    return [function(x, y, flag, count, box, table), box.value, table["key"]]


@pytest.mark.parametrize("seed", range(36))
def test_traced_program_matches_python(seed):
    source, flag = Writer(seed).function(), bool(seed % 2)
    function = defined_as_in_a_notebook(source, f"<cell {seed}>")
    assert converted(function) is not function
    traced = tf.function(lambda x, y: outcome(function, x, y, flag, tf.range))
    for x, y in (0, 0), (1, 3), (2, 2), (4, 1), (3, 4):
        expected = outcome(function, x, y, flag, range)
        assert outcome(converted(function), x, y, flag, range) == expected, source
        assert [int(value) for value in traced(tf.constant(x), tf.constant(y))] == expected
