"""`rondo evaluate`, `record`, `inspect` and `export`: commands that only read a checkpoint."""

import json
import logging
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from rondo.cli.options import AsJson, Assignments, Explore, FirstSeed, PolicyId, Saved, Trusted
from rondo.errors import ConfigError, logger


def evaluate(
    saved: Saved,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes for each row.")] = 10,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C", help="Values of an env_config entry; several make a grid."
        ),
    ] = None,
    seed: FirstSeed = 0,
    explore: Explore = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
    trusted: Trusted = False,
) -> None:
    """Score a saved run, under its own env_config or under many."""
    from rondo.config.plain import to_plain

    grid = _grid(sweep or [])
    with _opened(saved, assignments, trusted) as algo:
        rows = [
            {"env_config": to_plain(point)}
            | algo.evaluate(episodes, env_config=point or None, seed=seed, explore=explore or None)[
                "env_runners"
            ]
            for point in grid
        ]
    print(json.dumps(rows if sweep else rows[0], indent=1) if as_json else _table(rows))


def record(
    saved: Saved,
    out: Annotated[
        str,
        typer.Option(metavar="ID_OR_DIR", help="A Minari id, such as expert-v0, or a new folder."),
    ],
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes to play.")] = 100,
    policy: PolicyId = None,
    seed: FirstSeed = 0,
    explore: Explore = False,
    assignments: Assignments = None,
    trusted: Trusted = False,
) -> None:
    """Write a policy's observations and actions as a Minari dataset, for BC and MARWIL."""
    with _opened(saved, assignments, trusted) as algo:
        folder = algo.record(out, episodes, policy_id=policy, seed=seed, explore=explore)
    print(f"Recorded {episodes:,} episodes in {folder}")


@contextmanager
def _opened(saved: Path, assignments: list[str] | None, trusted: bool) -> Iterator[Any]:
    """The saved run, ready to play but with as little as possible of what training needs."""
    from rondo.checkpoint.configs import read_config
    from rondo.checkpoint.locating import open_checkpoint
    from rondo.config.files import parse_assignments

    checkpoint = open_checkpoint(saved, thorough=False)
    changes = {"num_env_runners": 0, "num_envs_per_env_runner": 1} | parse_assignments(
        assignments or []
    )
    with read_config(checkpoint, changes, trusted).build() as algo:
        level = logger.level
        logger.setLevel(logging.ERROR)  # Its notes are about training, which does not follow.
        try:
            algo.restore(checkpoint.folder, restore_envs="restart", replay=False)
        finally:
            logger.setLevel(level)
        yield algo


def _grid(sweeps: list[str]) -> list[dict[str, Any]]:
    from rondo.config.files import parse_assignments

    axes: dict[str, Any] = {}
    for sweep in sweeps:
        key, _, values = sweep.partition("=")
        key = key.strip().removeprefix("env_config.")
        if not key or not values.strip() or key in axes:
            raise ConfigError(f"--sweep takes KEY=A,B,C, once for each key, not {sweep!r}.")
        axes |= parse_assignments([f"{key}=[{values}]"])
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def _table(rows: list[dict[str, Any]]) -> str:
    policies = list(dict.fromkeys(p for row in rows for p in row["module_episode_returns_mean"]))
    policies = policies if len(policies) > 1 else []
    lines = [
        [
            *rows[0]["env_config"],
            "episodes",
            "return",
            "deviation",
            "min",
            "max",
            "length",
            *policies,
        ]
    ]
    for row in rows:
        returns, by_policy = row["episode_returns"], row["module_episode_returns_mean"]
        figures = [
            statistics.fmean(returns),
            statistics.pstdev(returns),
            min(returns),
            max(returns),
        ]
        figures += [row["episode_len_mean"], *(by_policy.get(p, float("nan")) for p in policies)]
        lines.append(
            [
                *map(str, row["env_config"].values()),
                str(len(returns)),
                *(f"{x:.2f}" for x in figures),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def inspect(saved: Saved, as_json: AsJson = False) -> None:
    """Check a checkpoint's files and say what it holds. No code of its choosing is loaded."""
    from rondo.checkpoint.locating import open_checkpoint
    from rondo.checkpoint.store import reading
    from rondo.config.plain import from_plain

    checkpoint = open_checkpoint(saved)
    facts = {
        "path": str(checkpoint.folder),
        "kind": checkpoint.kind,
        "format_version": checkpoint.format_version,
        "bytes": checkpoint.size,
        "replay": "replay" in checkpoint,
        **checkpoint.summary,
        "policies": {},
    }
    with reading(checkpoint.path_of("policies")):
        for entry in checkpoint.data("policies"):
            facts["policies"][entry["id"]] = (
                {"algorithm": "scripted"}
                if entry.get("scripted")
                else {
                    "algorithm": entry["settings"]["algorithm"],
                    "observation_space": str(from_plain(entry["observation_space"], load=None)),
                    "action_space": str(from_plain(entry["network_action_space"], load=None)),
                    **{
                        place: [connector["name"] for connector in entry[place]]
                        for place in ("joint", "env_to_module", "module_to_env")
                    },
                }
            )
    if "config" in checkpoint:
        facts["config"] = checkpoint.data("config")
    print(json.dumps(facts, indent=1) if as_json else "\n".join(_outline(facts)))


def _outline(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in facts.items():
        nested = isinstance(value, dict) and value and not any(k.startswith("$") for k in value)
        # A checkpoint's text must not reach the terminal as control codes.
        name = key if key.isprintable() else json.dumps(key)
        shown = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
        lines += (
            [f"{indent}{name}:", *_outline(value, f"{indent}  ")]
            if nested
            else [f"{indent}{name}: {shown}"]
        )
    return lines


def export(
    saved: Saved,
    target: Annotated[
        Path | None, typer.Argument(metavar="[OUT]", help="The same as --out.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A file ending in .onnx, or else a folder for the policy alone."),
    ] = None,
    policy: PolicyId = None,
    assignments: Assignments = None,
    trusted: Trusted = False,
) -> None:
    """Take one policy out of a checkpoint; by default, to policy.onnx."""
    from rondo.config.files import parse_assignments
    from rondo.policy.policy import Policy

    if target and out:
        raise ConfigError("Give the destination once: as an argument, or as --out.")
    out = out or target or Path("policy.onnx")
    loaded = Policy.from_checkpoint(
        saved, policy, parse_assignments(assignments or []), trusted=trusted
    )
    print(f"Wrote {loaded.export_onnx(out) if out.suffix.lower() == '.onnx' else loaded.save(out)}")
