"""Ray Tune: a trainable that runs any of Rondo's algorithms."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from rondo import registry
from rondo.checkpoint.configs import read_config
from rondo.checkpoint.locating import open_checkpoint
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import changed
from rondo.config.resources import requests_of
from rondo.envs.registrations import Registrations
from rondo.errors import ConfigError, logger
from rondo.foreign_names import canonical
from rondo.training.algorithm import Algorithm

try:
    import ray
    from ray import tune
except ImportError as error:
    raise ConfigError(f"rondo.tune needs Ray Tune ({error}): pip install '.[ray]'") from error

from rondo.workers.cluster import bundle_of

__all__ = ["trainable"]

_AT_MOST_ONE = "gamma", "lambda_", "tau"

with suppress(ImportError):  # The mark by which Tune takes a config object as a `param_space`.
    from ray.tune.tune import _Config

    _Config.register(AlgorithmConfig)


def trainable(restore_from: Any = None, *, trusted: bool = False) -> type["Trial"]:
    """A trainable for `tune.Tuner`, whose `param_space` holds settings as `config.to_dict()` does.

    With `restore_from` (a path, a URL or a Tune `Checkpoint`), each trial starts from that
    checkpoint, and `param_space` wins wherever the two differ.
    """
    # Trials run in other folders, and a run folder's latest checkpoint may change meanwhile.
    start = None if restore_from is None else open_checkpoint(restore_from).folder.resolve()
    return _trial_class("Rondo", start=start, trusted=trusted)


def __getattr__(name: str) -> Any:
    """`PPO` and the rest, for scripts that say `Tuner(PPO, param_space=config)`."""
    if name not in registry.RLLIBS_ALGORITHMS:
        raise AttributeError(f"module 'rondo.tune' has no attribute {name!r}")
    return _trial_class(name, kind=name)


def _trial_class(name: str, **attributes: Any) -> type["Trial"]:
    """A new subclass of `Trial` that carries the registered envs and algorithms to the workers.

    No module holds the class, so it is pickled by value, with its attributes.
    """
    registered = {"envs": registry.registered_envs, "registrations": Registrations()}
    registered["algorithms"] = registry.registered_algorithms
    return type(name, (Trial,), attributes | registered)


class Trial(tune.Trainable):  # type: ignore[misc]
    """A Tune trial that trains one algorithm.

    The algorithm is built at first use, since only then is it known what to restore.
    """

    start: ClassVar[Any] = None
    trusted: ClassVar[bool] = False
    kind: ClassVar[str | None] = None
    algorithms: ClassVar[dict[str, Any]] = {}
    envs: ClassVar[dict[str, Callable[..., Any]]] = {}
    registrations: ClassVar[Registrations | None] = None

    @classmethod
    def config_of(cls, values: Mapping[str, Any]) -> AlgorithmConfig:
        """The config for one point of the `param_space`."""
        registry.registered_envs.update(cls.envs)
        registry.registered_algorithms.update(cls.algorithms)
        if cls.registrations is not None:
            cls.registrations.install()
        values = _after_mutation(values)
        if cls.start is None:
            base = (
                AlgorithmConfig if cls.kind is None else registry.algorithm_config_class(cls.kind)
            )
            return base.from_dict(values)
        checkpoint = open_checkpoint(cls.start, thorough=False)
        return read_config(checkpoint, values, cls.trusted, AlgorithmConfig.from_dict)

    @staticmethod
    def from_checkpoint(*arguments: Any, **options: Any) -> Algorithm:
        """`Algorithm.from_checkpoint`, for scripts that call it on RLlib's class."""
        return Algorithm.from_checkpoint(*arguments, **options)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """A bundle for the trial and its local processes, and one for each worker on Ray."""
        chosen = cls.config_of(config)
        if chosen.num_env_runners == "auto":
            raise ConfigError(
                "Tune reserves a trial's CPUs before its env is made, so num_env_runners cannot be "
                "'auto'. Build the config once, and give Tune algo.config.num_env_runners."
            )
        settings = chosen.settings
        trial = {"CPU": 1.0, "GPU": settings.gpus_per_learner}
        workers = []
        for request in requests_of(settings).values():
            cpus = 1 if request.cpus is None else request.cpus
            if request.backend == "ray":
                workers += [bundle_of(cpus, request.gpus)] * request.count
            else:
                trial["CPU"] += request.count
                trial["GPU"] += request.count * request.gpus * (request.role == "learner")
        request = tune.PlacementGroupFactory([bundle_of(*trial.values()), *filter(None, workers)])
        _warn_if_too_large(request)
        return request

    def setup(self, config: dict[str, Any]) -> None:
        """Check the trial's settings. Nothing is built yet."""
        self._algorithm: Algorithm | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take new settings, under `reuse_actors`. If a checkpoint follows, the running algorithm
        takes both; if none does, this is a new trial."""
        self._pending_config: AlgorithmConfig | None = self.config_of(new_config)
        return True

    def load_checkpoint(self, checkpoint: str) -> None:
        """Go on from a checkpoint's state, under the trial's own settings."""
        self._resume_from(checkpoint)

    def _resume_from(self, checkpoint: Any) -> Algorithm:
        config = self._pending_config
        if config is not None and self._algorithm and not _try_reconfigure(self._algorithm, config):
            self.cleanup()
        if self._algorithm is None:
            assert config is not None
            self._algorithm = config.build()
        if checkpoint is not None:
            self._algorithm.restore(checkpoint)
        self._pending_config = None
        return self._algorithm

    @property
    def algorithm(self) -> Algorithm:
        """The trial's algorithm, which is built if need be."""
        if self._pending_config is not None or self._algorithm is None:
            self.cleanup()  # `start` may lack a replay, and the last trial's must not stay.
            return self._resume_from(self.start)
        return self._algorithm

    def step(self) -> Any:
        """Train for one iteration, and return its result with NaN for None."""
        return _none_to_nan(self.algorithm.train())

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Save the algorithm, with its replay if `checkpoint_replay` says so."""
        algorithm = self.algorithm
        algorithm.save(checkpoint_dir, replay=algorithm.config.checkpoint_replay)

    def cleanup(self) -> None:
        """Stop the algorithm and its workers."""
        algorithm, self._algorithm = self._algorithm, None
        if algorithm is not None:
            algorithm.stop()


def _after_mutation(values: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's settings, made valid after population-based training (PBT) has mutated them.

    PBT adds a mutated key that the `param_space` lacks, so RLlib's name may stand beside Rondo's,
    and then wins. It also multiplies values without regard to their bounds.
    """
    added = {k: v for k, v in values.items() if canonical(k) != k and canonical(k) in values}
    settings = changed({k: v for k, v in values.items() if k not in added}, added)
    for key, value in settings.items():
        if canonical(key) in _AT_MOST_ONE and isinstance(value, float) and value > 1:
            logger.warning("%s cannot be over 1, so a trial with %g runs with 1.", key, value)
            settings[key] = 1.0
    return settings


def _try_reconfigure(algorithm: Algorithm, config: AlgorithmConfig) -> bool:
    """Give the running algorithm this config if it can take it, and return whether it did."""
    if list(algorithm.config.policies or ()) != list(config.policies or ()):
        return False  # A callback such as SelfPlay adds its policies only to a new algorithm.
    try:
        algorithm.reconfigure(config)
    except ConfigError:  # Such as another network.
        return False
    return True


def _none_to_nan(value: Any) -> Any:
    """A result with NaN for each None, since Tune's schedulers cannot compare None."""
    if isinstance(value, dict):
        return {key: _none_to_nan(entry) for key, entry in value.items()}
    return math.nan if value is None else value


def _warn_if_too_large(request: Any) -> None:
    if not ray.is_initialized():
        return
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    for name, amount in request.required_resources.items():
        sizes = [node.get(name, 0) for node in nodes]
        together = max(bundle.get(name, 0) for bundle in request.bundles)
        if amount > sum(sizes):
            lack = (
                f"{amount:g} {name} for itself and its runners, and the cluster has {sum(sizes):g}"
            )
        elif together > max(sizes):
            lack = f"{together:g} {name} on one node, and the largest has {max(sizes):g}"
        else:
            continue
        logger.warning(
            "A trial needs %s. It waits for more nodes; lower num_env_runners if none will come.",
            lack,
        )
