"""`rondo evaluate`."""

import json
import os
import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondo.cli.opening import opened
from rondo.cli.options import AsJson, Assignments, Explore, FirstSeed, Saved, Trusted
from rondo.errors import ConfigError, logger

if TYPE_CHECKING:
    from rondo.checkpoint.store import Checkpoint


def evaluate(
    saved: Saved,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes for each row.")] = 10,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C", help="Values of an env_config entry; several make a grid."
        ),
    ] = None,
    video: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Film the scored episodes, as .mp4, .webm or .gif."),
    ] = None,
    seed: FirstSeed = 0,
    explore: Explore = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
    trusted: Trusted = False,
) -> None:
    """Score a saved run, under its own env_config or under many."""
    from rondo.checkpoint.locating import open_checkpoint
    from rondo.config.files import parse_assignments
    from rondo.config.serialisation import to_plain
    from rondo.reporting.run_folder import local_path
    from rondo.reporting.video import VideoFile
    from rondo.training.video_recorder import VideoRecorder

    grid, overrides = _grid(sweep or []), parse_assignments(assignments or [])
    file = None if video is None else VideoFile(local_path(video, "A video"))
    recorder = None if file is None else VideoRecorder(file)
    if file is not None:
        _refuse_conflicts_with_video(grid[0], overrides)
        if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame prints idle errors.
    checkpoint, rows = open_checkpoint(saved, thorough=False), []
    with (
        file or ExitStack(),
        opened(checkpoint, overrides, trusted, recorder.attach if recorder else None) as algo,
    ):
        if not (algo.config.env or algo.config.evaluation_config.get("env")):
            raise ConfigError(
                "This run learnt from data, and has no env to play in. Score it on a log with "
                "`rondo estimate`, or name an env with --set env=..."
            )
        for point in grid:
            if recorder is not None:
                recorder.caption = "  ".join(f"{key}={value!r}" for key, value in point.items())
            scores = algo.evaluate(
                episodes, env_config=point or None, seed=seed, explore=explore or None
            )
            rows.append({"env_config": to_plain(point)} | scores["env_runners"])
    print(json.dumps(rows if sweep else rows[0], indent=1) if as_json else _table(rows))
    if file is not None:  # On stderr, so that stdout stays valid JSON.
        print(f"Wrote {file.frames:,} frames to {file.path}", file=sys.stderr)
    if sweep:
        _store_sweep(checkpoint, rows, seed=seed, explore=explore, overrides=to_plain(overrides))


def _refuse_conflicts_with_video(swept: dict[str, Any], overrides: dict[str, Any]) -> None:
    if overrides.get("evaluation_num_env_runners"):
        raise ConfigError("--video plays in this process: leave out evaluation_num_env_runners.")
    modes = [value for key, value in overrides.items() if key.endswith("env_config.render_mode")]
    if "render_mode" in swept or any(mode != "rgb_array" for mode in modes):
        raise ConfigError("--video sets render_mode to 'rgb_array': leave out render_mode.")


def _store_sweep(checkpoint: "Checkpoint", rows: list[dict[str, Any]], **how: Any) -> None:
    """Store a sweep for `rondo report`, if the checkpoint lies in a run folder."""
    from rondo.checkpoint.locating import run_of
    from rondo.reporting.json_lines import append_rows
    from rondo.reporting.run_folder import BEST, CHECKPOINTS
    from rondo.reporting.sweeps import SWEEPS_FILE, SweepRow

    if (run := run_of(checkpoint)) is None:
        return
    name = checkpoint.folder.name or checkpoint.folder.resolve().name
    how["checkpoint"] = name if name == BEST else f"{CHECKPOINTS}/{name}"
    how["training_iteration"] = checkpoint.summary["training_iteration"]
    try:
        append_rows(run / SWEEPS_FILE, [SweepRow.model_validate(row | how) for row in rows])
    except OSError as error:
        logger.warning("Reports will lack this sweep: cannot write to %s: %s.", run, error.strerror)


def _grid(sweeps: list[str]) -> list[dict[str, Any]]:
    from rondo.config.files import parse_sweeps

    axes = parse_sweeps(sweeps, prefix="env_config.")
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def _table(rows: list[dict[str, Any]]) -> str:
    policies = list(dict.fromkeys(p for row in rows for p in row["module_episode_returns_mean"]))
    policies = policies if len(policies) > 1 else []
    header = "episodes", "return", "deviation", "min", "max", "length"
    lines = [[*rows[0]["env_config"], *header, *policies]]
    for row in rows:
        returns, by_policy = row["episode_returns"], row["module_episode_returns_mean"]
        figures = [fmean(returns), pstdev(returns), min(returns), max(returns)]
        figures += [row["episode_len_mean"], *(by_policy.get(p, float("nan")) for p in policies)]
        swept = map(str, row["env_config"].values())
        lines.append([*swept, str(len(returns)), *(f"{x:.2f}" for x in figures)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
