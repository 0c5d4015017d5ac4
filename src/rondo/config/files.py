"""Settings in YAML and JSON files, and in `KEY=VALUE` arguments."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from rondo.config.diff import changed
from rondo.config.per_policy import AnyConfig, as_seen_by
from rondo.config.policy_spec import about_policy
from rondo.config.serialisation import from_plain, to_plain
from rondo.config.upgrading import upgraded
from rondo.config.yaml_coercion import settle
from rondo.config.yaml_syntax import (
    MOST_BYTES,
    MOST_LEVELS,
    ArrayTexts,
    Fault,
    is_too_large,
    read_text,
)
from rondo.config.yaml_values import HEADER, WORDS, Document, KeyPath
from rondo.errors import ConfigError, about_key, logger
from rondo.foreign_names import canonical


class SettingsFile:
    """A file's settings as plain data, and the line of each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            document = Document(read_text(path))
            if not isinstance(document.plain, dict):
                raise Fault(
                    document.lines[()],
                    "the file must hold settings, one a line, such as `env: CartPole-v1`.",
                )
            self.lines, self._is_older = document.lines, document.is_older
            plain = self.flat_settings(document.plain)
            self._require_distinct(plain)
        except Fault as fault:
            raise ConfigError(self._at(fault.line, fault)) from None
        self.plain: dict[Any, Any] = settle(
            plain,
            None,
            lambda line, text: logger.warning("%s", self._at(line, text)),
            document.is_format_1,
        )

    def flat_settings(self, plain: dict[Any, Any]) -> dict[Any, Any]:
        """The settings among the file's entries. A subclass that moves them moves their `lines`."""
        return plain

    def config(
        self, from_dict: Callable[[Mapping[str, Any]], AnyConfig], overrides: Mapping[str, Any]
    ) -> AnyConfig:
        """The config that the file and `overrides` describe. A mistake in the file has its line."""
        try:
            plain = upgraded(self.plain) if self._is_older else self.plain
            with about_key(*[key for key in plain if str(key).startswith("$")][:1]):
                given = changed({}, from_plain(plain))  # A `$` key may make the whole a value.
            config = from_dict(changed(given, overrides))
            # A policy's own settings would otherwise be checked only as the run is built.
            for policy_id, spec in (config.settings.policies or {}).items():
                with about_key("policies", policy_id), about_policy(policy_id):
                    as_seen_by(config, spec)
        except ConfigError as error:
            located = [(self._line_of(key, overrides), text) for key, text in error.problems]
            lines = [self._at(line, text) if line else text for line, text in sorted(located)]
            error.args = ("\n".join(lines),)
            raise
        return config

    def _line_of(self, key: KeyPath, overrides: Mapping[str, Any]) -> int:
        """The line of the innermost entry on the way to `key`, or 0 if the file is not at fault."""
        lines = {_spelt_out(path): line for path, line in self.lines.items() if path}
        key = _spelt_out(key)
        given = [_spelt_out(path) for path, _ in _leaves(dict(overrides))]
        if any(key[: len(path)] == path or path[: len(key)] == key for path in given):
            return 0
        for depth in range(len(key), 0, -1):
            if found := [line for path, line in lines.items() if path[:depth] == key[:depth]]:
                return lines.get(key[:depth], min(found))
        return 0

    @contextmanager
    def citing_lines(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        """Have any ConfigError inside point to the entries that it mentions."""
        try:
            yield
        except ConfigError as error:
            error.args = (self._with_mentions(str(error), overrides),)
            raise

    def _at(self, line: int, text: object) -> str:
        return f"{self.path}, line {line}: {text}"

    def _with_mentions(self, message: str, overrides: Mapping[str, Any]) -> str:
        words = set(re.findall(r"[\w.]*\w", message))
        cited = []
        for path, value in _leaves(self.plain):
            key, name = _dotted(path), str(path[-1])
            # A name such as `env` is also a word of many a message, so alone it proves nothing.
            is_named = (key in words and not key.isalpha()) or repr(name) in message
            is_quoted = isinstance(value, str) and repr(value) in message
            if (is_named or is_quoted) and not {key, path[0]} & overrides.keys():
                cited.append(f"line {self.lines[path]} ({key})")
        return f"{message} See {self.path}, {' and '.join(cited[:4])}." if cited else message

    def _require_distinct(self, plain: dict[Any, Any]) -> None:
        """Refuse a key that is given twice, as in `env_config.g: 1` and `env_config: {g: 2}`."""
        first: dict[KeyPath, int] = {}
        for path, value in _leaves(plain):
            spelt_out, line = (*str(path[0]).split("."), *path[1:]), self.lines[path]
            if len(spelt_out) > MOST_LEVELS:
                raise Fault(line, f"this key is nested past the limit of {MOST_LEVELS} levels.")
            if spelt_out in first and value != {}:
                raise Fault(
                    line,
                    f"duplicate key {_dotted(path)!r}: line {first[spelt_out]} has it too. "
                    "Keep one.",
                )
            first[spelt_out] = line


def _leaves(entries: dict[Any, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in entries.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _spelt_out(path: KeyPath) -> KeyPath:
    """A key path with its dotted keys split, and in Rondo's names."""
    return tuple(canonical(part) for key in path for part in str(key).split("."))


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def parse_assignments(assignments: Iterable[str], env: Any = None) -> dict[str, Any]:
    """Read `KEY=VALUE` strings, whose values are YAML. `env` is the one they are for, if known."""
    values = {}
    for assignment in assignments:
        key, _, text = map(str.strip, assignment.partition("="))
        if not key or not text:
            raise ConfigError(f"--set takes KEY=VALUE, as in --set lr=3e-4, not {assignment!r}.")
        values[key] = _parse_value(key, text, env, f"--set {key}={text}")
    return values


def parse_sweeps(sweeps: Iterable[str], env: Any = None, prefix: str = "") -> dict[str, list[Any]]:
    """Read `KEY=A,B` strings, whose values are the items of a YAML list. Each key is an entry of
    the setting `prefix`, such as "env_config.", which it need not spell out."""
    axes: dict[str, list[Any]] = {}
    for sweep in sweeps:
        key, _, text = map(str.strip, sweep.partition("="))
        key = key.removeprefix(prefix)
        if not key or not text or key in axes:
            raise ConfigError(f"--sweep takes KEY=A,B,C, once for each key, not {sweep!r}.")
        # On a line of its own, so that no comment can hide the bracket.
        axes[key] = _parse_value(prefix + key, f"[{text}\n]", env, f"--sweep {key}={text}")
        if not isinstance(axes[key], list) or not axes[key]:
            raise ConfigError(f"--sweep takes KEY=A,B,C, not {sweep!r}.")
    return axes


def _parse_value(key: str, text: str, env: Any, origin: str) -> Any:
    if key.count(".") >= MOST_LEVELS:
        raise ConfigError(f"{origin}: this key is nested past the limit of {MOST_LEVELS} levels.")
    try:
        given = {key: Document(text).plain}
        plain = settle(given, env, lambda _, guess: logger.warning("%s: %s", origin, guess))
        return from_plain(plain[key])
    except (Fault, ConfigError) as error:
        raise ConfigError(f"{origin}: {error}") from None


class _Representer(SafeRepresenter):
    arrays: ArrayTexts

    def represent_text(self, text: str) -> Any:
        """A string's node, quoted also where Rondo would misread it bare, as `no` or `None`."""
        text = self.arrays.hide(text)
        is_bare = re.fullmatch(r"[A-Za-z$]([\w./:$ -]*\w)?", text) and text.lower() not in WORDS
        style = None if is_bare and text != "None" else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def settings_as_yaml(values: Mapping[str, Any]) -> str:
    """The text of a config file that has these settings."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = None
    yaml.width = sys.maxsize  # ruamel can add a space to quoted text where it folds a line.
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.arrays = arrays = ArrayTexts()
    yaml.dump(to_plain(values, integer_keys=True), stream)
    text = HEADER + arrays.reveal(stream.getvalue())
    if is_too_large(text.encode()):
        logger.warning(
            "These settings take more than %d MiB as YAML, so that file cannot be read back. Keep "
            "data in a file of its own, and give the env its path.",
            MOST_BYTES // 2**20,
        )
    return text
