"""The time and memory that a table of 20 columns takes, to train on and to estimate from."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb

MOST_BYTES, MOST_GROWTH = 4e9, 1.5  # The growth is that of the time for a row.
OBSERVED, LENGTH = [f"x{n}" for n in range(15)], 20


def write(rows: int, path: Path) -> None:
    """Episodes of `LENGTH` steps, with the rows in no order."""
    numbers = ", ".join(f"round(random(), 4) AS {name}" for name in OBSERVED)
    query = f"""SELECT 'c' || n // {LENGTH} AS eps_id, n % {LENGTH} AS t, {numbers},
        ['hold', 'raise', 'cut'][1 + floor(3 * random())::INT] AS actions, 1 / 3 AS action_prob,
        round(random(), 4) AS rewards
        FROM (SELECT range AS n FROM range({rows}) ORDER BY hash(n))"""
    table = duckdb.sql(query)
    (table.write_csv if path.suffix == ".csv" else table.write_parquet)(str(path))


def cost(*arguments: object) -> tuple[float, int]:
    """The seconds and the most resident bytes of a `rondo` command."""
    began, command = time.monotonic(), [sys.executable, "-m", "rondo", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.monotonic() - began, usage.ru_maxrss * 1024


def main() -> int:
    """Return 0 if the largest table stays within the memory, at no worse a rate than allowed."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.offline.large_log", description=__doc__
    )
    parser.add_argument("--rows", nargs="+", type=int, default=[10**6, 10**7])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    args, rates, most = parser.parse_args(), [], 0
    print("| Rows | Training | Estimate |\n| --- | --- | --- |")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            table, run = Path(folder, f"log.{args.format}"), Path(folder, "run")
            with ProcessPoolExecutor(1) as elsewhere:  # A child starts with its parent's peak.
                elsewhere.submit(write, rows, table).result()
            columns = "--column", f"obs={','.join(OBSERVED)}"
            costs = [
                cost("train", table, *columns, "--stop-steps", rows // 10, "--out", run),
                cost("estimate", run, table),
            ]
        rates.append(sum(seconds for seconds, _ in costs) / rows)
        most = max(most, *(held for _, held in costs))
        cells = (f"{seconds:.0f} s, {held / 1e9:.1f} GB" for seconds, held in costs)
        print(f"| {rows:,} | {' | '.join(cells)} |", flush=True)
    return 0 if most <= MOST_BYTES and rates[-1] <= MOST_GROWTH * rates[0] else 1


if __name__ == "__main__":
    raise SystemExit(main())
