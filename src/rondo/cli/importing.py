"""`rondo import`: RLlib's policies as Rondo's."""

from pathlib import Path
from typing import Annotated

import typer

from rondo.errors import ConfigError


def import_checkpoint(
    checkpoint: Annotated[
        Path, typer.Argument(metavar="RLLIB_CHECKPOINT", help="The folder of a saved Algorithm.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the policies.")],
    policies: Annotated[
        list[str] | None,
        typer.Option("--policy", metavar="ID", help="Take only this policy; may be repeated."),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POLICY=A,B", help="The agents that a policy played; may be repeated."
        ),
    ] = None,
) -> None:
    """Convert an RLlib checkpoint's PPO, APPO, IMPALA or DQN policies, running none of its code."""
    played: dict[str, list[str]] = {}
    for assignment in agents or []:
        policy_id, _, names = assignment.partition("=")
        if not policy_id or not names:
            raise ConfigError(f"--agents takes POLICY=AGENT or POLICY=A,B, not {assignment!r}.")
        played.setdefault(policy_id, []).extend(names.split(","))

    from rondo.interop.importing import import_rllib

    imported = import_rllib(checkpoint, out, policies=policies, agents=played)
    for policy_id, policy in imported.items():
        print(f"{policy_id!r}: {policy.config.algorithm}, acting in {policy.action_space}")
    print(f"Wrote {out}")
