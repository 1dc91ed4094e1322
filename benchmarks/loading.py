"""Times the loading of ten million rows, and measures its memory.

    python -m benchmarks.loading [ROWS]

Rows have eight observations, and 64 episodes are interleaved. Each format is loaded in a new
process, whose peak is counted from after its imports.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def _write(folder: Path, rows: int) -> None:
    import pyarrow as arrow
    from pyarrow import csv, parquet

    random, row = np.random.default_rng(0), np.arange(rows)
    columns = {f"observation_{i}": random.normal(size=rows).round(4).astype("f4") for i in range(8)}
    columns |= {"action": random.integers(4, size=rows), "reward": columns["observation_0"] * 2}
    columns["episode"] = row % 64 + 64 * (row // (64 * 500))
    columns["terminated"] = (row // 64 % 500 == 499).astype(np.int8)
    np.savez(folder / "log.npz", **columns)
    csv.write_csv(arrow.table(columns), folder / "log.csv")
    parquet.write_table(arrow.table(columns), folder / "log.parquet")


def _load(path: Path) -> None:
    import pandas  # noqa: F401
    import pyarrow.parquet  # noqa: F401

    import tfagents_lite as tl

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    before, start = peak(), time.process_time()
    steps = tl.datasets.load(path).stream
    seconds, grown = time.process_time() - start, peak() - before
    size = sum(x.nbytes for x in (*steps.observation.values(), *steps[1:]))
    figures = (f"{x / 1e6:,.0f} MB" for x in (path.stat().st_size, size, grown))
    print(f"| {path.suffix} | {seconds:.0f} s | {' | '.join(figures)} | {grown / size:.1f} |")


if __name__ == "__main__":
    print("| Format | Time | File | Loaded | Peak | Over loaded |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        jobs = [(_write, Path(name), int(float((sys.argv[1:] or [1e7])[0])))]
        jobs += [(_load, Path(name, f"log.{suffix}")) for suffix in ("csv", "parquet", "npz")]
        for function, *arguments in jobs:
            child = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
            child.start()
            child.join()
