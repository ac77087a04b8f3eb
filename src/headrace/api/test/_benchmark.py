"""A base class for benchmarks."""

from __future__ import annotations

import logging
import statistics
import timeit
from collections.abc import Mapping
from typing import Any

from headrace.api.test._case import TestCase


class Benchmark:
    """Times computations, and reports the figures to the logger named "tensorflow"."""

    def evaluate(self, tensors: Any) -> Any:
        """The values of a nest of tensors."""
        return TestCase().evaluate(tensors)

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: Mapping[str, Any] | None = None,
        name: str | None = None,
        metrics: Any = None,
    ) -> None:
        """Logs the figures that are given. Times are in seconds."""
        figures = {"iters": iters, "cpu_time": cpu_time, "wall_time": wall_time}
        given = {**figures, "throughput": throughput, "extras": extras, "metrics": metrics}
        shown = ", ".join(f"{key}: {value}" for key, value in given.items() if value is not None)
        logging.getLogger("tensorflow").info("Benchmark %s: %s", name or type(self).__name__, shown)

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Any = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = True,
        name: str | None = None,
        extras: Mapping[str, Any] | None = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Reports and gives the median time of a session's run. It has no allocators to report."""
        if store_trace:
            raise NotImplementedError("Tracing a benchmark is not implemented.")
        timer = timeit.Timer(lambda: sess.run(op_or_tensor, feed_dict))
        timer.timeit(burn_iters)
        times = timer.repeat(min_iters, 1)
        median = statistics.median(times)
        spread = {
            "wall_time_mean": statistics.mean(times),
            "wall_time_stdev": statistics.pstdev(times),
        }
        figures: dict[str, Any] = {
            "iters": min_iters,
            "wall_time": median,
            "extras": {**(extras or {}), **spread},
            "name": name,
            "throughput": mbs / median,
        }
        self.report_benchmark(**figures)
        return figures
