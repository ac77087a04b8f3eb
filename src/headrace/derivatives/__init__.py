"""The tape, forward mode, vectorisation, and the gradients of calls and control flow."""
