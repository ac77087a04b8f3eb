"""Measures every row of compare.py, and rewrites the tables and the chart in docs/performance.md.

It takes about half an hour, and needs idle cores, the extra `bench`, and compare.py's interpreters.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import compare

DOCS = Path(__file__).parent.parent / "docs"
PEERS = {
    "tf": "TensorFlow",
    "xla": "XLA",
    "onednn": "oneDNN",
    "jax": "JAX",
    "torch": "PyTorch",
    "inductor": "Inductor",
    "ort": "ONNX Runtime",
}
TITLES = {"staged": "tf.function", "eager": "Eager", "tf_only": "TensorFlow only"}
# A peer that takes this many times as long as the fastest one is not timed again.
OUT_OF_THE_RUNNING = 1.5


@contextlib.contextmanager
def one_core_busy():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(name: str, seed: int, rounds: int) -> dict:
    """Each runner's best figures, and Headrace's with an empty cache and beside a busy process."""
    cold = compare.run("headrace", name, seed, cold=True) if name in compare.STAGED else None
    with one_core_busy():
        busy = compare.run("headrace", name, seed, cold=False)
    attempts = {runner: [] for runner, names in compare.COVERS.items() if name in names}
    running = list(attempts)
    for _ in range(1 if name in compare.TF_ONLY else rounds):
        for runner in running:
            attempts[runner].append(compare.run(runner, name, seed, cold=False))
        rows = {runner: compare.best(found) for runner, found in attempts.items()}
        limit = OUT_OF_THE_RUNNING * rows[fastest(rows)]["ms"]
        running = [r for r in running if r == "headrace" or rows[r].get("ms", limit) < limit]
    if not (speedup := compare.speedup(rows)):
        sys.exit(f"{name} failed: {[row['error'] for row in rows.values() if 'error' in row]}")
    return {"rows": rows, "speedup": speedup, "cold": cold, "busy": busy}


def fastest(rows: dict) -> str:
    return min((r for r in PEERS if "ms" in rows.get(r, {})), key=lambda r: rows[r]["ms"])


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = "|---|" + "--:|" * (len(header) - 1)
    head, *body = ("| " + " | ".join(cells) + " |" for cells in (header, *lines))
    return "\n".join([head, rule, *body])


def times(results: dict) -> str:
    lines = []
    for name, result in results.items():
        rows, cells = result["rows"], []
        for runner in ("headrace", *PEERS):
            ms = rows.get(runner, {}).get("ms")
            text = "" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"
            cells.append(f"**{text}**" if runner == fastest(rows) else text)
        lines.append([f"`{name}`", *cells, f"{result['speedup']:.2f}"])
    means = [
        f"{title}, {statistics.geometric_mean(speedups):.2f}"
        for group, title in TITLES.items()
        if (speedups := [results[n]["speedup"] for n in compare.GROUPS[group] if n in results])
    ]
    body = table(["Row", "Headrace", *PEERS.values(), "Speed-up"], lines)
    return f"{body}\n\nGeometric means of the speed-ups: {'; '.join(means)}."


def costs(results: dict) -> str:
    header = ["Row", "First call, cold", "XLA's", "From start, warm", "TensorFlow's"]
    header += ["Peak MB", "TensorFlow's", "One core busy"]
    lines = []
    for name, result in results.items():
        rows, cold = result["rows"], result["cold"]
        ours, theirs = rows["headrace"], rows["tf"]
        first = [f"{row['first_call']:.2f}" for row in (cold, rows["xla"])] if cold else ["", ""]
        started = [f"{row['from_start']:.2f}" for row in (ours, theirs)]
        memory = [f"{row['peak_mb']:,.0f}" for row in (ours, theirs)]
        slowed = f"{result['busy']['ms'] / ours['ms']:.1f}x"
        lines.append([f"`{name}`", *first, *started, *memory, slowed])
    return table(header, lines)


def draw(results: dict, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "headrace"})
    figure, axes = pyplot.subplots(figsize=(8, 1 + len(results) / 4), layout="constrained")
    for group, title in TITLES.items():
        names = [name for name in compare.GROUPS[group] if name in results]
        speedups = [results[name]["speedup"] for name in names]
        bars = axes.barh(names, [x - 1 for x in speedups], left=1, label=title)
        rivals = (PEERS[fastest(results[name]["rows"])] for name in names)
        labels = [f"{x:.1f}x {rival}" for x, rival in zip(speedups, rivals, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.25, 100), xlabel="Speed-up over the fastest peer")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16, 32], ["0.5", "1", "2", "4", "8", "16", "32"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="for rows with several peers")
    parser.add_argument(
        "--keep", type=Path, help="a JSON file of results; rows in it are not rerun"
    )
    args = parser.parse_args()

    known = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    for name in compare.ALL:
        if name not in known:
            known[name] = measure(name, args.seed, args.rounds)
            print(f"{name}: {known[name]['speedup']:.2f}x", flush=True)
            if args.keep:
                args.keep.write_text(json.dumps(known))
    results, page = {name: known[name] for name in compare.ALL}, DOCS / "performance.md"
    text = page.read_text()
    for marker, part in {"times": times(results), "costs": costs(results)}.items():
        text = re.sub(f"(?s)(<!-- {marker} -->).*?(<!-- end -->)", rf"\1\n{part}\n\2", text)
    page.write_text(text)
    draw(results, DOCS / "performance.svg")


if __name__ == "__main__":
    main()
