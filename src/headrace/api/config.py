"""tf.config: settings of the runtime."""

from headrace.tracing.function import functions_run_eagerly, run_functions_eagerly

__all__ = [
    "experimental_functions_run_eagerly",
    "experimental_run_functions_eagerly",
    "functions_run_eagerly",
    "run_functions_eagerly",
]

experimental_functions_run_eagerly = functions_run_eagerly
experimental_run_functions_eagerly = run_functions_eagerly
