"""Tapes, forward mode and vectorisation; the gradients of calls, branches, loops and lists."""

# These register the rules that a tape needs beyond those of the ops themselves.
from headrace.derivatives import branches, calls, lists, loops, pieces

__all__ = ["branches", "calls", "lists", "loops", "pieces"]
