"""Rewrites the tables of from-rllib.md from rondo.compat.rllib. Run it when that changes."""

from pathlib import Path

from rondo.compat.rllib import IDIOMS, TABLE
from rondo.compat.rllib.entries import Entry

PAGE = Path(__file__).with_name("from-rllib.md")
MARK = "<!-- The rest is written by `python docs/generate_migration.py`. -->"
TITLES = {
    "config method": "Config methods",
    "setting": "Settings",
    "value": "Values of settings that both have",
    "inner key": "Keys inside settings",
    "algorithm method": "Algorithm methods",
    "policy method": "Policy methods",
    "learner method": "Learner methods",
    "config override": "Methods that a config subclass overrides",
    "spec": "Arguments of `RLModuleSpec` and `MultiRLModuleSpec`",
    "rl module": "Parts of a `TorchRLModule`",
    "module override": "Methods that a `rondo.Module` overrides",
    "connector override": "Methods that a connector overrides",
    "episode method": "Episode methods",
    "hook": "Hooks",
    "import": "Imports",
}


def row(entry: Entry) -> str:
    names = [name.rpartition(":") for name in entry.names.split()]
    shown = ", ".join(f"{owner}'s `{name}`" if owner else f"`{name}`" for owner, _, name in names)
    if entry.kind == "value":
        shown += f" as {entry.accepted}"
    return f"| {shown} | {entry.accepted if entry.adapter else 'no'} | {entry.advice} |"


def render() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, "", "## Idioms", ""]
    lines += [
        "| In RLlib | In Rondo |",
        "|---|---|",
        *(f"| {a} | {b} |" for a, b in IDIOMS.values()),
    ]
    for kind, title in TITLES.items():
        lines += ["", f"## {title}", "", "| In RLlib | Accepted | In Rondo |", "|---|---|---|"]
        lines += [row(entry) for entry in TABLE if entry.kind == kind]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
