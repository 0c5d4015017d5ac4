"""`rondo record`, `inspect` and `export`: commands that only read a checkpoint."""

import json
from typing import Annotated, Any

import typer

from rondo.cli.opening import opened
from rondo.cli.options import AsJson, Assignments, Explore, FirstSeed, PolicyId, Saved, Trusted
from rondo.errors import ConfigError


def record(
    saved: Saved,
    out: Annotated[
        str,
        typer.Option(
            metavar="PATH",
            help="A new .csv, .parquet or .jsonl file; or for Minari, an id or a folder.",
        ),
    ],
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes to play.")] = 100,
    policy: PolicyId = None,
    seed: FirstSeed = 0,
    explore: Explore = False,
    assignments: Assignments = None,
    trusted: Trusted = False,
) -> None:
    """Write a policy's observations and actions as a table or a Minari dataset."""
    from rondo.checkpoint.locating import open_checkpoint
    from rondo.config.files import parse_assignments

    checkpoint = open_checkpoint(saved, thorough=False)
    with opened(checkpoint, parse_assignments(assignments or []), trusted) as algo:
        folder = algo.record(out, episodes, policy_id=policy, seed=seed, explore=explore)
    print(f"Recorded {episodes:,} episodes in {folder}")


def inspect(saved: Saved, as_json: AsJson = False) -> None:
    """Check a checkpoint's files and say what it holds. No code of its choosing is loaded."""
    from rondo.checkpoint.locating import open_checkpoint
    from rondo.checkpoint.store import reading
    from rondo.config.serialisation import from_plain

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
        if nested:
            lines += [f"{indent}{name}:", *_outline(value, f"{indent}  ")]
        else:
            lines.append(f"{indent}{name}: {shown}")
    return lines


def export(
    saved: Saved,
    target: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="The same as --out.")
    ] = None,
    out: Annotated[
        str | None,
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
    out = out or target or "policy.onnx"
    loaded = Policy.from_checkpoint(
        saved, policy, parse_assignments(assignments or []), trusted=trusted
    )
    is_onnx = out.lower().endswith(".onnx")
    print(f"Wrote {loaded.export_onnx(out) if is_onnx else loaded.save(out)}")
