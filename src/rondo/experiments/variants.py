"""From sweeps and a number of seeds to a config and a folder name for each run."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.serialisation import to_plain
from rondo.errors import ConfigError, RondoError, printable
from rondo.reporting.report.groups import as_text

_LONGEST_NAME = 80


def configs_of(
    make: Callable[[Mapping[str, Any]], AlgorithmConfig],
    sweeps: Mapping[str, Sequence[Any]],
    seeds: int | None,
) -> dict[str, AlgorithmConfig]:
    """Each run's config by its path in the experiment, such as "lr=0.001/seed-0".

    `make` gives the config for one point of the sweeps' product. Seeds count up from its `seed`, or
    from 0. The first seed of every point comes before any second, so that all can be compared soon.
    """
    if seeds is not None and "seed" in sweeps:
        raise ConfigError("--seeds and --sweep seed=... both choose the seeds. Give one of them.")
    points = [dict(zip(sweeps, values, strict=True)) for values in product(*sweeps.values())]
    labels = [_label({k: v for k, v in point.items() if k != "seed"}) for point in points]
    spellings = Counter(label.lower() for label in set(labels))
    variants = []
    for point, label in zip(points, labels, strict=True):
        with about_variant(label):
            variants.append((_folder_name(label, spellings[label.lower()] > 1), make(point)))
    configs = {}
    for offset, (name, config) in product(range(seeds or 1), variants):
        seed = (config.seed or 0) + offset
        if (path := f"{name}/seed-{seed}".lstrip("/")) in configs:
            raise ConfigError(f"--sweep has the same value twice, for {path}. Give each once.")
        configs[path] = config.copy().debugging(seed=seed)
    return configs


def _label(point: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={as_text(to_plain(point[key]))}" for key in sorted(point))


def _folder_name(label: str, differs_only_in_case: bool) -> str:
    """One part of a path on any file system. A hash stands for whatever had to be left out."""
    name = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", label.replace(", ", ","))[:_LONGEST_NAME].strip(".")
    if name == label and not differs_only_in_case:
        return name
    return f"{name}-{hashlib.sha256(ascii(label).encode()).hexdigest()[:8]}"


@contextmanager
def about_variant(label: str) -> Iterator[None]:
    """A block whose errors say which point of the sweep they are about."""
    try:
        yield
    except RondoError as error:
        if label:
            error.args = (f"With {printable(label)}: {error}",)
        raise
