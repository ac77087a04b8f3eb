"""The names directly under `tf`, a module per family, each with an `__all__`."""
