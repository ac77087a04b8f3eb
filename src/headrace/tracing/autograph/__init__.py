"""AutoGraph: Python's own control flow, on tensors that have no value yet.

A function is rewritten so that it asks a Frame before each branch, pass and jump. For Python values
the answers are Python's, and the statements run in place as they always would. For a tensor, the
Frame opens a graph, lets the same statements run once to fill it, and rebinds the variables that
they changed to the outputs of an If or While op.

    source       finds a function's syntax tree, and compiles a new one in its place
    usage        which variables a piece of code reads and writes
    jumps        nests the statements that a break, continue or return would skip
    plans        liveness: which variables each branch and loop has to carry
    rewrite      emits the calls to the Frame
    frame        answers them, with the help of slots, staging and iteration
    overloads    expressions and builtins
    conversion   decides what to convert, and caches it
"""

from headrace.tracing.autograph.conversion import calls_back, converted

__all__ = ["calls_back", "converted"]
