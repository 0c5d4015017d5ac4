"""`rondo estimate`."""

import json
from typing import Annotated, Any

import typer

from rondo.cli.options import (
    AsJson,
    Assignments,
    Columns,
    Explore,
    PolicyId,
    Saved,
    Trusted,
    parse_columns,
)

_TITLES = {
    "dr": "doubly robust",
    "fqe": "fitted Q evaluation",
    "wis": "weighted importance sampling",
    "logged": "the log's own return",
    "gain": "gain over the log",
}


def estimate(
    saved: Saved,
    data: Annotated[
        list[str], typer.Argument(metavar="TABLE...", help="Files or globs, or a Minari dataset.")
    ],
    columns: Columns = None,
    gamma: Annotated[float, typer.Option(help="The discount of each step.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="That of the fits and the bootstrap.")] = 0,
    explore: Explore = False,
    policy: PolicyId = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    trusted: Trusted = False,
) -> None:
    """Estimate what a policy would earn, from a log of another's decisions."""
    from rondo.config.files import parse_assignments
    from rondo.estimation.estimates import json_ready
    from rondo.experiments import estimating
    from rondo.policy.policy import Policy

    overrides = parse_assignments(assignments or [])
    loaded = Policy.from_checkpoint(saved, policy, overrides, trusted=trusted)
    roles = parse_columns(columns or [])
    source = data[0] if len(data) == 1 else data
    found = estimating.estimate(
        loaded, source, columns=roles, gamma=gamma, explore=explore, seed=seed
    )
    print(json.dumps(json_ready(found), indent=1) if as_json else _text(found))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _text(found: dict[str, Any]) -> str:
    lines = [f"{'Return of an episode':<30}{'value':>12}  95% interval"]
    for name, title in _TITLES.items():
        value, low, high = (_figure(found[name][key]) for key in ("value", "low", "high"))
        lines.append(f"{title:<30}{value:>12}  {low} to {high}")
    size = found["effective_sample_size"]
    verdict = "" if found["trusted"] else " Not to be trusted."
    lines.append(f"{found['episodes']:,} episodes, an effective {size:,.0f}.{verdict}")
    return "\n".join(lines)
