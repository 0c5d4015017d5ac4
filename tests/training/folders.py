"""Looking into run folders."""

import json

from rondo.checkpoint.paths import as_location


def fit(algo, run, iterations):
    return algo.fit(iterations=iterations, out=run, progress=False)


def logged(run):
    lines = (as_location(run) / "metrics.jsonl").read_bytes().splitlines()
    return [json.loads(line)["training_iteration"] for line in lines]


def kept(run):
    names = (path.name for path in (as_location(run) / "checkpoints").iterdir())
    return sorted(int(name) for name in names if name.isdecimal())


def best_iteration(run):
    manifest = json.loads((as_location(run) / "best/rondo-checkpoint.json").read_bytes())
    return manifest["summary"]["training_iteration"]
