"""`rondo-experiment.json`, which lists an experiment's runs, and says which have finished."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, NonNegativeInt, StringConstraints, ValidationError

from rondo import registry
from rondo.checkpoint.paths import Location
from rondo.checkpoint.run_record import has_numbered_checkpoint, read_record
from rondo.checkpoint.trust import decode_settings, no_imports
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import describe_changes, differences
from rondo.config.serialisation import find_unsaved, to_plain
from rondo.errors import ConfigError
from rondo.reporting.run_folder import PLAN_FILE, replace_file, writing_to
from rondo.training.run_folder import Lineage, require_writable

Limits = dict[Literal["episode_return", "env_steps", "iterations", "seconds"], float]
# No such name leads out of the experiment's folder.
_RunName = Annotated[str, StringConstraints(pattern=r"^([\w=,+-][\w.=,+-]*/)?seed-[0-9]+$")]


class PlannedRun(BaseModel):
    """The settings that a run starts with, as plain data, its limits, and the one that it met."""

    settings: dict[str, Any]
    limits: Limits
    stop_reason: str | None = None
    chosen_runners: NonNegativeInt | None = None  # Where the settings say "auto".

    def limit(self, limits: Limits) -> None:
        """Take other limits, under which the run may have more to do."""
        if limits != self.limits:
            self.limits, self.stop_reason = limits, None

    def config(self, trusted: bool) -> AlgorithmConfig:
        """The run's config. As with a checkpoint, only if `trusted` may it import code."""
        values = decode_settings(self.settings, trusted)
        if missing := [f"{key} is {description}" for key, description in find_unsaved(values)]:
            raise ConfigError(
                f"The experiment names code: {'; '.join(missing)}. Or go on with the `rondo train` "
                "command that started it."
            )
        with no_imports(trusted, {}):
            return AlgorithmConfig.from_dict(values)


class Plan(BaseModel):
    """The runs of an experiment, by their paths within its folder."""

    format_version: Literal[1] = 1
    runs: dict[_RunName, PlannedRun] = {}

    @classmethod
    def read(cls, folder: Location) -> "Plan":
        """The plan in a folder, which is empty for a new experiment."""
        with writing_to(folder):
            if read_record(folder) is not None:
                raise ConfigError(
                    f"{folder} holds a single run, and is left as it is. Choose a new folder."
                )
            try:
                path = folder / PLAN_FILE
                return cls.model_validate_json(path.read_bytes()) if path.is_file() else cls()
            except ValidationError:
                raise ConfigError(
                    f"{path} is damaged, or from a later Rondo. Each run in {folder} can still be "
                    "resumed by itself."
                ) from None

    def write(self, folder: Location) -> None:
        """Store the plan in the experiment's folder."""
        replace_file(folder / PLAN_FILE, self.model_dump_json(indent=1).encode())

    def add(self, folder: Location, configs: Mapping[str, AlgorithmConfig], limits: Limits) -> None:
        """Take in runs. One that has been saved already must have had the same settings."""
        for name, config in configs.items():
            settings, known = _as_plain(config), self.runs.get(name)
            if known is None:
                require_writable(folder / name, Lineage())
            if known is None or not is_saved(folder / name):
                self.runs[name] = PlannedRun(settings=settings, limits=limits)
                continue
            shared = settings.keys() & known.settings.keys()  # An upgrade may add settings.
            old, new = ({key: each[key] for key in shared} for each in (known.settings, settings))
            if changes := differences(old, new):
                raise ConfigError(
                    f"{folder / name} was started with other settings, and is left as it is: this "
                    f"command changes {describe_changes(changes)}. Choose a new folder."
                )
            known.limit(limits)


def is_saved(run: Location) -> bool:
    """Whether a run has a checkpoint to go on from."""
    record = read_record(run)  # A kill may have come between the first save and its record.
    return record is not None and (record.saved or has_numbered_checkpoint(run))


def _as_plain(config: AlgorithmConfig) -> dict[str, Any]:
    settings: dict[str, Any] = to_plain(config.to_dict())
    if config.algorithm not in registry.ALGORITHMS:  # Another program has not registered it.
        settings["algorithm"] = registry.name_of(type(config)) or config.algorithm
    return settings
