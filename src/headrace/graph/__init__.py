"""Graphs, the tracer, calls and control flow, the interpreter, and GraphDef."""
