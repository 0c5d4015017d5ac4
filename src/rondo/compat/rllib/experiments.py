"""RLlib's experiment files: `run`, `env`, `stop` and `config`, perhaps under a name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import checked, number, whole
from rondo.config.files import SettingsFile
from rondo.config.serialisation import from_plain
from rondo.config.yaml_coercion import settle
from rondo.config.yaml_syntax import Fault
from rondo.config.yaml_values import KeyPath
from rondo.errors import ConfigError

# The limits of `fit`, by the result keys that RLlib's versions have had for them.
_LIMITS = {
    f"{group}{key}": limit
    for limit, keys in {
        "episode_return": ("episode_return_mean", "episode_reward_mean"),
        "env_steps": ("num_env_steps_sampled_lifetime", "num_env_steps_sampled", "timesteps_total"),
        "iterations": ("training_iteration",),
        "seconds": ("time_total_s",),
    }.items()
    for key in keys
    for group in ("", "env_runners/", "env_runner_results/", "sampler_results/")
}
_FLOAT_LIMITS = "episode_return", "seconds"
# Tune's keys beside `config` that are settings here.
_SETTINGS = {
    "run": "algorithm",
    "env": "env",
    **dict.fromkeys(("checkpoint_freq", "checkpoint_frequency"), "checkpoint_interval"),
    **dict.fromkeys(("keep_checkpoints_num", "num_to_keep"), "num_checkpoints_to_keep"),
}
_ALWAYS_DONE = "checkpoint_at_end", "verbose"


def _is_experiment(value: Any) -> bool:
    return isinstance(value, dict) and "run" in value


def _leaves(entries: Mapping[Any, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in entries.items():
        if isinstance(value, dict) and value and "grid_search" not in value:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


class ExperimentFile(SettingsFile):
    """A file for `rondo train`: flat settings, or else an experiment of RLlib's.

    Attributes:
        limits: its `stop`, as arguments of `fit`.
        sweeps: the values of each `grid_search`, by dotted key.
        seeds: its `num_samples`, if that is above 1.
        folder: where it says that the run should go.

    Raises:
        ConfigError: with a line for each entry of an experiment that cannot be honoured.
    """

    def __init__(self, path: Path) -> None:
        self.limits: dict[str, float] = {}
        self.sweeps: dict[str, list[Any]] = {}
        self.seeds: int | None = None
        self.folder: str | None = None
        self._problems: list[tuple[int, str]] = []
        self._is_experiment = False
        super().__init__(path)
        if self._is_experiment:
            self._take_sweeps()
            self._try_each_setting()
        if self._problems:
            lines = [self._at(*problem) for problem in sorted(set(self._problems))]
            raise ConfigError("\n".join(["Rondo cannot honour all of this experiment.", *lines]))

    @contextmanager
    def _collecting_problems(self, line: int) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._problems += [(line, problem.message) for problem in error.problems]

    def flat_settings(self, plain: dict[Any, Any]) -> dict[Any, Any]:
        names = [name for name in plain if _is_experiment(plain[name]) and name != "env_config"]
        if not _is_experiment(plain) and (not names or names != list(plain)):
            return plain
        if not _is_experiment(plain) and len(names) > 1:
            message = f"there are several experiments, {names}. Give each a file of its own."
            raise Fault(self.lines[names[1],], message)
        root = () if _is_experiment(plain) else (names[0],)
        entries, lines = dict(plain[root[0]] if root else plain), self.lines
        if not isinstance(config := entries.pop("config", None) or {}, dict):
            raise Fault(lines[*root, "config"], "config must hold settings, one a line.")
        self._is_experiment = True
        depth = len(root) + 1
        self.lines = {p[depth:]: n for p, n in lines.items() if p[:depth] == (*root, "config")}
        settings = dict(config)
        for path, value in _leaves(entries):
            line, key = lines[*root, *path], path[-1]
            if key in _SETTINGS and path[:-1] in ((), ("checkpoint_config",)):
                if key in ("run", "env") or value:  # For the others, Tune's 0 means never.
                    settings[_SETTINGS[key]] = value
                whole_path = (*root, *path)
                start = len(whole_path)
                inner = {p[start:]: n for p, n in lines.items() if p[:start] == whole_path}
                self.lines |= {(_SETTINGS[key], *p): n for p, n in inner.items()}
                continue
            with self._collecting_problems(line):
                self._take(path, settle({"value": value}, None, lambda *_: None)["value"], root)
        return settings

    def _take(self, path: KeyPath, value: Any, root: KeyPath) -> None:
        """Honour an entry beside `config` that is no setting."""
        name = "/".join(map(str, path))
        if path[0] == "stop" and (limit := _LIMITS.get(name.removeprefix("stop/"))):
            self.limits[limit] = checked(name, value, number if limit in _FLOAT_LIMITS else whole)
        elif path[0] == "stop" and path[1:]:
            raise ConfigError(
                f"A run cannot stop on {name.removeprefix('stop/')!r}. It can on "
                "env_runners/episode_return_mean, num_env_steps_sampled_lifetime, "
                "training_iteration and time_total_s; or a callback can set result['done']."
            )
        elif name == "num_samples":
            self.seeds = count if (count := checked(name, value, whole, least=1)) > 1 else None
        elif name in ("local_dir", "storage_path") and value:
            self.folder = f"{str(value).rstrip('/')}/{root[0] if root else self.path.stem}"
        elif value and path[-1] not in _ALWAYS_DONE:
            raise ConfigError(f"{name!r} is Ray Tune's. Remove it, or run this with rondo.tune.")

    def _take_sweeps(self) -> None:
        for path, value in list(_leaves(self.plain)):
            if isinstance(value, dict) and "grid_search" in value:
                holder, key = self.plain, ".".join(map(str, path))
                for part in path[:-1]:
                    holder = holder[part]
                del holder[path[-1]]
                if isinstance(values := value["grid_search"], list) and values:
                    self.sweeps[key] = from_plain(values)
                    self.lines[key,] = self.lines[path]
                else:
                    self._problems.append((self.lines[path], "grid_search takes a list of values."))

    def _try_each_setting(self) -> None:
        """Validate each setting alone, since a whole config's first mistake would hide the rest."""
        swept = [(key, value) for key, values in self.sweeps.items() for value in values]
        entries = [*self.plain.items(), *swept]
        for algorithm in [value for key, value in entries if key == "algorithm"]:
            with self._collecting_problems(self.lines["algorithm",]):
                base = AlgorithmConfig.from_dict({"algorithm": algorithm})
                for key, value in entries:
                    with self._collecting_problems(self.lines[key,]):
                        if key != "algorithm":
                            base.copy().update_from_dict({key: from_plain(value)})
