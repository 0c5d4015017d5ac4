"""`rondo tournament`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondo.cli.options import AsJson, Assignments, Explore, Trusted
from rondo.errors import ConfigError, logger, printable

if TYPE_CHECKING:
    from rondo.config.policy_spec import PolicySpec
    from rondo.reporting.tournaments import Tournament


def tournament(
    env: Annotated[str, typer.Argument(metavar="ENV", help="An id, or 'module:name'.")],
    players: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]PLAYER...",
            help="A run, checkpoint or policy, as PATH or PATH#POLICY_ID; module:function; random.",
        ),
    ],
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Games for each pair.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="The first game's seed.")] = 0,
    side: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="The ids or patterns of one side's agents. Give it twice."
        ),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder for the games and their report.")
    ] = None,
    explore: Explore = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
    trusted: Trusted = False,
) -> None:
    """Have saved and scripted players meet in a game of two sides, and rate them."""
    from rondo.config.files import parse_assignments
    from rondo.experiments.tournaments import play_round_robin, prepare_folder, store_and_report

    specs = dict(map(_player, players))
    if len(specs) < len(players):
        raise ConfigError("Two players have one name. Name them, as in new=runs/a old=runs/b.")
    folder = prepare_folder(out) if out else None
    settings = parse_assignments(assignments or [])
    sides = [[agent.strip() for agent in one.split(",")] for one in side] if side else None
    played = play_round_robin(env, specs, episodes, seed, sides, explore, settings, trusted)
    print(json.dumps(played.table(), indent=1) if as_json else _text(played.table()))
    _keep_in_runs(played, [spec.checkpoint for spec in specs.values() if spec.checkpoint], out)
    if folder:
        print(f"Wrote {store_and_report(played, folder)}", file=sys.stderr)


def _player(text: str) -> tuple[str, "PolicySpec"]:
    """The name and the spec of a `[NAME=]PLAYER` argument.

    The folders of a sweep have "=" in their names, so a path that exists is taken whole.
    """
    from rondo.config.policy_spec import RANDOM, PolicySpec

    name, is_named, player = text.partition("=")
    if not is_named or "://" in name or os.path.exists(text) or os.path.exists(text.split("#")[0]):
        name = player = text
    path, has_id, policy_id = player.rpartition("#")
    if not has_id or os.path.exists(player):
        path, policy_id = player, ""
    is_function = ":" in path and path.rpartition(":")[2].replace(".", "_").isidentifier()
    if not os.path.exists(path) and (player == RANDOM or is_function):
        return name, PolicySpec(act=player)
    return name, PolicySpec(checkpoint=path, policy_id=policy_id or None)


def _keep_in_runs(played: "Tournament", paths: list[str], out: str | None) -> None:
    """Store the games for `rondo report`, in each run folder that a player came from."""
    from rondo.checkpoint.locating import open_checkpoint, run_of
    from rondo.reporting.json_lines import append_rows
    from rondo.reporting.tournaments import TOURNAMENTS_FILE

    runs = {run_of(open_checkpoint(path, thorough=False)) for path in paths}
    for run in filter(None, runs - {Path(out).resolve() if out else None}):
        try:
            append_rows(run / TOURNAMENTS_FILE, [played])
        except OSError as error:
            logger.warning("The report of %s will lack this tournament: %s.", run, error.strerror)


def _text(table: dict[str, Any]) -> str:
    names = list(table["ratings"])
    rows = [["", "player", "rating", "95% interval", *(f"vs {n + 1}" for n in range(len(names)))]]
    for place, name in enumerate(names, 1):
        rates, (low, high) = table["win_rates"][name], table["intervals"][name]
        figures = [f"{table['ratings'][name]:.0f}", f"{low:.0f} to {high:.0f}"]
        wins = [f"{rates[other]:.0%}" if other in rates else "-" for other in names]
        rows.append([str(place), printable(name), *figures, *wins])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    return "\n".join([*lines, f"The shares are of games won, out of {table['episodes']:,} a pair."])
