"""From a graph, through a loop IR, to threaded machine code."""
