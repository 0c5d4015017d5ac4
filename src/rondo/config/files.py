"""Settings in YAML files, and in `KEY=VALUE` arguments."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rondo.config.plain import from_plain, to_plain
from rondo.errors import ConfigError


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.width = 100
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    return yaml


def _with_python_none(value: Any) -> Any:
    """People write None where YAML wants null."""
    if isinstance(value, dict):
        return {key: _with_python_none(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_with_python_none(entry) for entry in value]
    return None if value == "None" else value


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return from_plain(_with_python_none(_yaml().load(text)))
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or error
        shown = text.decode(errors="replace") if isinstance(text, bytes) else text
        odd = "\t" in shown or "\xa0" in shown
        hint = " Replace its tabs and non-breaking spaces with plain spaces." * odd
        raise ConfigError(f"{origin}{where}: not valid YAML: {cause}.{hint}") from None


def read_settings(path: Path) -> dict[str, Any]:
    try:
        values = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold settings, one a line, such as `env: CartPole-v1`.")
    return values


def settings_as_yaml(values: Mapping[str, Any]) -> str:
    text = io.StringIO()
    _yaml().dump(to_plain(values, integer_keys=True), text)
    return text.getvalue()


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` strings, whose values are YAML."""
    values = {}
    for assignment in assignments:
        key, _, text = map(str.strip, assignment.partition("="))
        if not key or not text:
            raise ConfigError(f"--set takes KEY=VALUE, as in --set lr=3e-4, not {assignment!r}.")
        values[key] = _parse(text, f"--set {assignment}")
    return values
