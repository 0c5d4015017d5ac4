"""`rondo train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

_REASONS = {
    "episode_return": "Reached the return",
    "env_steps": "Reached the step limit",
    "iterations": "Reached the iteration limit",
    "seconds": "Reached the time limit",
}


def train(
    env_or_file: Annotated[
        str, typer.Argument(help="An env id, package.module:name, or a YAML file of settings.")
    ],
    algorithm: Annotated[
        str | None, typer.Option(help="The algorithm; PPO unless the file names another.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as env_config.g=9.8."),
    ] = None,
    stop_return: Annotated[
        float | None, typer.Option(metavar="R", help="Stop at this mean training return.")
    ] = None,
    stop_steps: Annotated[
        float | None, typer.Option(metavar="N", help="Stop after this many env steps.")
    ] = None,
    stop_iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Stop after this many iterations.")
    ] = None,
    stop_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Stop after this much training time.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder; by default, one in runs/.")
    ] = None,
) -> None:
    """Train on an env until a limit is met, or until Ctrl-C."""
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.files import parse_assignments
    from rondo.reporting.run_folder import fresh_run_path, require_no_run

    changes = parse_assignments(assignments or [])
    if algorithm is not None:
        changes["algorithm"] = algorithm
    if out is not None:
        require_no_run(out)
    source = Path(env_or_file)
    if source.suffix.lower() in (".yaml", ".yml", ".json") or source.is_file():
        config, name = AlgorithmConfig.from_yaml(source, changes), source.stem
    else:
        config, name = AlgorithmConfig.from_dict({"env": env_or_file, **changes}), env_or_file
    limits: dict[str, Any] = {
        "episode_return": stop_return,
        "env_steps": stop_steps,
        "iterations": stop_iterations,
        "seconds": stop_seconds,
    }
    with config.build() as algo:
        out = out or fresh_run_path(name)
        try:
            result = algo.fit(**limits, out=out)
        except KeyboardInterrupt:
            print(f"Interrupted. The run so far is in {out}", file=sys.stderr)
            raise typer.Exit(130) from None
    steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
    print(f"{_REASONS[result['stop_reason']]} after {steps:,} steps and {seconds:.1f} seconds.")
    print(f"The run is in {out}")
