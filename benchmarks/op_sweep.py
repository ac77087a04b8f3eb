"""Times every op beside TensorFlow on its test samples: small and large, eager and compiled.

    python benchmarks/op_sweep.py [OP ...] [--only small-eager ...] [--record FILE] [--turns N]

A ratio is Headrace's time over TensorFlow's, so less is better. Each time is the least of many
calls. A large case is a sample repeated along its first axis. It needs real TensorFlow.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import headrace
from headrace.core.tensor import EagerTensor
from ops.sample import Sample, load_samples

CASES = ("small-eager", "small-compiled", "large-eager", "large-compiled")
# A sample grows by this factor until it has LARGE elements, or one call takes SLOW seconds.
GROWTH, LARGE, SLOW = 4, 1 << 18, 0.004
# Each system is called for this many seconds in each of its turns.
TURN = 0.003
# Inputs that give the shape of a result, and those that are data but have no batch axis.
SHAPES = ("dims", "orig_input_shape", "shape")
SEEDS = ("counter", "key", "seed")

Call = Callable[[], Any]
Clock = Callable[[], float]


class Timing(NamedTuple):
    ratio: float
    label: str
    ours: float
    theirs: float


def is_data(sample: Sample) -> list[bool]:
    return [not sample.is_structural(arg) for arg in sample.args]


def repeated(sample: Sample, places: list[int], times: int) -> Sample:
    position = iter(range(len(sample.inputs)))

    def repeat(arg: Any, x: Any) -> Any:
        if next(position) not in places:
            return x
        if arg.name in SHAPES:
            sizes = np.array(x)
            sizes[0] *= times
            return EagerTensor(sizes, x.dtype)
        return EagerTensor(np.repeat(np.asarray(x), times, 0), x.dtype)

    return sample.with_inputs(repeat)


def growing_inputs(sample: Sample) -> Iterator[list[int]]:
    """Guesses at which inputs have a batch axis: those of one length, one alone, or a shape."""
    lengths = {place: x.shape[0] for place, x in enumerate(sample.inputs) if x.ndim and x.shape[0]}
    names = [arg.name for arg in sample.args]
    shapes = [place for place in lengths if names[place] in SHAPES]
    data = [place for place in lengths if is_data(sample)[place] and names[place] not in SEEDS]
    for first in data:
        yield [place for place in data if lengths[place] == lengths[first]]
        yield [place for place in lengths if lengths[place] == lengths[first]]
        yield [first]
        yield [first, *shapes]
    yield from ([place] for place in shapes)


def enlarged(sample: Sample) -> Sample | None:
    """The sample with a long first axis, if the op accepts one."""
    for places in growing_inputs(sample):
        with suppress(headrace.errors.OpError):
            for power in range(1, 12):
                larger = repeated(sample, places, GROWTH**power)
                call = bound(larger, larger.inputs)
                tensors = [*larger.inputs, *headrace.nest.flatten(call())]
                elements = max(x.shape.num_elements() for x in tensors if x is not None)
                if elements >= LARGE or least_time(call, time.thread_time, 0) > SLOW:
                    return larger
    return None


def bound(sample: Sample, inputs: Any) -> Call:
    signature = sample.op.signature
    grouped = signature.group_inputs(inputs, sample.attrs)
    return partial(sample.op, *grouped, **signature.keywords(sample.attrs))


def compiled(tf: Any, sample: Sample, bind: Callable[[Any], Call], inputs: list[Any]) -> Call:
    """The op in a tf.function. Its data are arguments, so that it cannot be folded away."""
    places = [place for place, data in enumerate(is_data(sample)) if data]

    def body(*arguments: Any) -> Any:
        given = dict(zip(places, arguments, strict=True))
        results = tf.nest.flatten(bind([given.get(place, x) for place, x in enumerate(inputs)])())
        return [result for result in results if tf.is_tensor(result)]

    return partial(tf.function(body, autograph=False), *(inputs[place] for place in places))


def least_time(call: Call, clock: Clock, seconds: float) -> float:
    """The quickest of the calls that fit in so many seconds, and of at least one."""
    least, end = math.inf, time.perf_counter() + seconds
    while least == math.inf or time.perf_counter() < end:
        start = clock()
        call()
        least = min(least, clock() - start)
    return least


@cache
def tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    return tf


def prepared(tf: Any, sample: Sample, compiles: bool) -> Call:
    """The op on the sample's inputs in one of the systems, called once already."""
    if tf is headrace:
        bind, inputs = partial(bound, sample), list(sample.inputs)
    else:
        bind = partial(sample.bound_in_tensorflow, tf)
        inputs = [tf.constant(np.asarray(x), x.dtype.name) for x in sample.inputs]
    call = compiled(tf, sample, bind, inputs) if compiles else bind(inputs)
    call()
    return call


def measure(sample: Sample, case: str, clock: Clock, turns: int, record: dict) -> Timing:
    """The systems take turns, so that both meet the same load. A time on record is not retaken."""
    key = f"{sample.label} {case} {clock.__name__} {[x.shape.as_list() for x in sample.inputs]}"
    systems = [headrace] if key in record else [headrace, tensorflow()]
    calls = [prepared(tf, sample, "compiled" in case) for tf in systems]
    times = [[least_time(call, clock, TURN) for call in calls] for _ in range(turns)]
    ours, theirs = min(turn[0] for turn in times), min(turn[-1] for turn in times)
    theirs = record.setdefault(key, theirs)
    return Timing(ours / theirs, sample.label, ours, theirs)


def chosen_samples(names: list[str], every: bool) -> list[Sample]:
    samples = [s for s in load_samples() if not s.raises and (not names or s.op_name in names)]
    if unknown := set(names) - {sample.op_name for sample in samples}:
        sys.exit(f"These ops have no sample: {', '.join(sorted(unknown))}.")
    # Where the two differ on purpose, TensorFlow may abort. Random ops differ only in values.
    samples = [s for s in samples if s.like_tensorflow or s.op.stateful or s.label.endswith("-1")]
    firsts = {sample.op_name: sample for sample in reversed(samples)}
    return [sample for sample in samples if every or firsts[sample.op_name] is sample]


def report(case: str, timings: list[Timing], shown: int) -> None:
    mean = statistics.geometric_mean(timing.ratio for timing in timings)
    slow = sum(timing.ratio > 2 for timing in timings)
    print(f"\n{case}: geometric mean {mean:.2f} over {len(timings)} samples; {slow} above 2")
    print(f"{'ratio':>8} {'Headrace µs':>12} {'TensorFlow µs':>14}")
    for ratio, label, ours, theirs in sorted(timings, reverse=True)[:shown]:
        print(f"{ratio:8.2f} {ours * 1e6:12.1f} {theirs * 1e6:14.1f}  {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", help="op names, such as MatMul; by default all")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--all-samples", action="store_true", help="not only each op's first")
    parser.add_argument("--worst", type=int, default=20, help="rows to show for each case")
    parser.add_argument("--turns", type=int, default=5, help="more give surer times")
    parser.add_argument(
        "--record",
        type=Path,
        help="a JSON file that keeps TensorFlow's times for later runs; start it on idle cores",
    )
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count the calling thread's time, for busy machines; fair only for small-eager",
    )
    options = parser.parse_args()
    has_record = options.record and options.record.exists()
    record = json.loads(options.record.read_text(encoding="utf-8")) if has_record else {}
    clock = time.thread_time if options.cpu_time else time.perf_counter
    timings: dict[str, list[Timing]] = {case: [] for case in options.only}
    without_large, refused = set(), set()
    for small in chosen_samples(options.ops, options.all_samples):
        large = enlarged(small) if any("large" in case for case in timings) else None
        for case, found in timings.items():
            if (sample := large if "large" in case else small) is None:
                without_large.add(small.op_name)
                continue
            try:
                found.append(measure(sample, case, clock, options.turns, record))
            except Exception as error:
                system = (
                    "Headrace" if "headrace" in type(error).__module__ else type(error).__name__
                )
                refused.add(f"{sample.op_name}/{case}({system})")
    if options.record:
        options.record.write_text(json.dumps(record, indent=0), encoding="utf-8")
    for case, found in timings.items():
        if found:
            report(case, found, options.worst)
    for title, names in ("No large case", without_large), ("Raised, so not timed", refused):
        if names:
            print("\n" + fill(f"{title}: {' '.join(sorted(names))}", 100, break_on_hyphens=False))
    if ratios := [timing.ratio for found in timings.values() for timing in found]:
        print(f"\nGeometric mean of all ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
