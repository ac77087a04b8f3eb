"""Dtypes, shapes, errors, tensors, variables, ops, dispatch, and the shared protocols."""
