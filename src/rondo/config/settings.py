"""The settings that every algorithm has. Each algorithm's file declares its own beside these."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator

from rondo import registry
from rondo.config import parsers
from rondo.config.fields import (
    Cap,
    Code,
    Connectors,
    Count,
    Flag,
    Fraction,
    NonNegative,
    Positive,
    Schedule,
    Size,
    Sizes,
    as_list,
    setting,
)
from rondo.config.parsers import RunnerCount, Switch
from rondo.config.policy_spec import PolicySpec, as_policies
from rondo.errors import ConfigError, logger

Activation = Literal["tanh", "relu", "elu", "silu", "swish", "linear"]
DiagnosticCode = Literal[
    "no_episode_ended",
    "no_reward",
    "observation_scale",
    "reward_scale",
    "kl_exploded",
    "q_values_diverged",
    "returns_outside_support",
    "critic_explains_nothing",
    "entropy_collapsed",
    "actions_at_bounds",
    "slow_envs",
]


class Declared(BaseModel):
    """A frozen group of settings, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class ModelSettings(Declared):
    """The keys of `model_config`."""

    fcnet_hiddens: Sizes = setting([64, 64], "model", "Widths of the encoder's dense layers.")
    fcnet_activation: Activation = setting("tanh", "model", "Activation of those layers.")
    head_fcnet_hiddens: Sizes = setting([], "model", "Widths of each head's hidden layers.")
    head_fcnet_activation: Activation = setting("relu", "model", "Activation of those layers.")
    vf_share_layers: Flag = setting(False, "model", "Whether the critic shares the encoder.")
    free_log_std: Flag = setting(
        True, "model", "Whether a Box action's deviation is a parameter, not a network output."
    )
    initial_std: Positive | None = setting(
        1.0,
        "model",
        "Where the deviation starts; actions span 2. Null is 1.2 / sqrt(their size), up to 0.7.",
    )
    conv_filters: Annotated[list[list[Any]], PlainValidator(parsers.conv_layers)] | None = setting(
        None,
        "model",
        "[channels, kernel, stride] and perhaps 'valid', for each convolution; null picks them by "
        "the image's size, and [] flattens images.",
    )
    conv_activation: Activation = setting("relu", "model", "Activation of the convolutions.")
    use_lstm: Flag = setting(False, "model", "Whether an LSTM follows the encoder.")
    use_gru: Flag = setting(False, "model", "Whether a GRU follows the encoder.")
    lstm_cell_size: Size = setting(64, "model", "Width of the LSTM or GRU.")
    max_seq_len: Size = setting(20, "model", "Steps through which a recurrent gradient flows.")
    lstm_use_prev_action: Flag = setting(False, "model", "Whether it is given its last action.")
    lstm_use_prev_reward: Flag = setting(False, "model", "Whether it is given its last reward.")
    custom_model_config: dict[str, Any] = setting(
        {}, "model", "Keys for a custom encoder, module or critic."
    )

    @property
    def is_recurrent(self) -> bool:
        """Whether the built-in module has an LSTM or a GRU."""
        return self.use_lstm or self.use_gru


def gets_default_keys(module: Any) -> bool:
    """`Module.gets_default_keys` of a class or of its 'package.module:name'; True of all else."""
    found = registry.load(module) if isinstance(module, str) else module
    return getattr(found, "gets_default_keys", True)


class Settings(Declared):
    """The settings that every algorithm has. An algorithm's subclass declares its own."""

    # An algorithm's defaults for settings declared here, where they differ.
    defaults: ClassVar[dict[str, Any]] = {}
    # The settings whose change rebuilds the learner.
    structural: ClassVar[tuple[str, ...]] = ("compute",)
    # The `PolicyNetwork` subclass that the algorithm's policies act with.
    network_class: ClassVar[Any]
    # Whether its replay gives sequences of `max_seq_len` even to networks without memory.
    always_uses_sequences: ClassVar[bool] = False

    env: Annotated[Any, BeforeValidator(parsers.env_source)] | None = setting(
        None, "environment", "An id, a registered name, 'module:name', a class or a factory."
    )
    env_config: dict[Any, Any] = setting({}, "environment", "Arguments for the env.")
    normalize_actions: Flag = setting(
        True,
        "environment",
        "Whether the network's -1 to 1 is stretched over a Box's bounds. Actions are clipped to "
        "the bounds either way.",
        fixed=True,
    )

    num_env_runners: RunnerCount = setting(
        0, "env_runners", "Sampling processes; 0 samples in this one, and auto times the env."
    )
    num_envs_per_env_runner: Size = setting(8, "env_runners", "Envs that a runner steps together.")
    env_runner_backend: Literal["process", "ray"] = setting(
        "process", "env_runners", "Where runners and further learners live: here, or on Ray."
    )
    num_cpus_per_env_runner: NonNegative | None = setting(
        None,
        "env_runners",
        "CPUs that Ray reserves for each; null for 1, or none on a Ray that Rondo started.",
    )
    num_gpus_per_env_runner: NonNegative = setting(
        0.0, "env_runners", "GPUs that Ray reserves for each one's envs. Policies act on the CPU."
    )
    act_on_gpu: Flag = setting(
        False,
        "env_runners",
        "Whether a policy that learns on a GPU also samples there. It needs num_env_runners=0.",
    )
    placement_timeout_s: Positive = setting(
        30.0, "env_runners", "How long to wait for room on a Ray cluster."
    )
    sample_timeout_s: Cap = setting(
        300.0,
        "env_runners",
        "Seconds for an env step, a foreach_env call on one env, closing a runner's envs, or a "
        "further learner's gradient step, after which it counts as hung; null for never.",
        also_in="fault_tolerance",
    )
    rollout_fragment_length: Annotated[
        int | Literal["auto"], PlainValidator(parsers.fragment_length)
    ] = setting("auto", "env_runners", "Steps of each env after which its rows are handed over.")

    restart_failed_env_runners: Flag = setting(
        True, "fault_tolerance", "Whether a runner that raises, exits or hangs is replaced."
    )
    num_consecutive_env_runner_failures_tolerance: Count = setting(
        3, "fault_tolerance", "Replacements of one runner with no fragment in between."
    )
    max_num_env_runner_restarts: Count = setting(
        1000, "fault_tolerance", "Replacements of one runner in all."
    )
    env_runner_restore_timeout_s: Cap = setting(
        1800.0,
        "fault_tolerance",
        "Seconds in which a runner or learner process must start, make envs, or restore its "
        "episodes; null for no limit.",
    )

    lr: Schedule = setting(3e-4, "training", "Adam's learning rate, or a schedule of it.")
    gamma: Fraction = setting(0.99, "training", "Discount for each of an agent's decisions.")
    train_batch_size: Size = setting(2048, "training", "Env steps in the batch of one update.")
    grad_clip: Cap = setting(None, "training", "Largest global norm of a gradient; null for none.")
    adam_epsilon: Positive = setting(1e-8, "training", "The term that steadies Adam's division.")

    normalize_observations: Switch = setting(
        "auto",
        "training",
        "Whether the network standardises its inputs by running statistics; auto does unless you "
        "have a filter, an encoder, a module or a critic of your own.",
        fixed=True,
    )
    normalize_rewards: Switch = setting(
        "auto",
        "training",
        "Whether critics learn in units of the rewards' running size; auto does unless you have "
        "ScaleRewards, a module or a critic of your own.",
        fixed=True,
    )
    weight_decay: NonNegative = setting(
        0.0, "training", "Decoupled weight decay, as in AdamW: weights shrink by lr times this."
    )

    # pydantic keeps the name `model_config` for itself.
    network: ModelSettings = setting(
        ModelSettings(), "rl_module", "The network's shape.", fixed=True, alias="model_config"
    )

    encoder: Code | None = setting(
        None, "rl_module", "An nn.Module class to use in place of the default encoder.", fixed=True
    )

    module: Code | None = setting(
        None, "rl_module", "A rondo.Module subclass to use as the whole network.", fixed=True
    )
    shared_modules: dict[str, Code] = setting(
        {},
        "rl_module",
        "Factories of nn.Modules that all the run's modules share, by the keyword they come under.",
        fixed=True,
    )

    joint: Connectors = setting(
        [], "connectors", "Transforms of all agents' observations.", fixed=True
    )
    env_to_module: Connectors = setting([], "connectors", "Transforms of observations.", fixed=True)
    module_to_env: Connectors = setting([], "connectors", "Transforms of actions.", fixed=True)
    learner: Connectors = setting([], "connectors", "Transforms of the batch to learn from.")
    add_default_connectors_to_learner_pipeline: Flag = setting(
        True,
        "connectors",
        "Whether GAE and the cut into sequences follow those.",
        also_in="training",
    )

    learner_class: Code | None = setting(
        None, "learners", "A subclass of the algorithm's learner, which overrides loss."
    )
    compute: Literal["auto", "torch", "kernels"] = setting(
        "auto", "learners", "What does the arithmetic; auto takes the kernels where they apply."
    )
    device: Annotated[str, PlainValidator(parsers.device_name)] = setting(
        "auto",
        "learners",
        "Where learners compute: cpu, cuda, cuda:N or mps; auto takes a GPU for large updates.",
    )
    num_learners: Count = setting(
        1, "learners", "Processes that share each minibatch, this one among them; 0 is as 1."
    )

    gpu_share: Fraction = setting(
        1.0, "learners", "How much of a GPU Ray reserves for each on cuda."
    )

    policies: Annotated[dict[str, PolicySpec], PlainValidator(as_policies)] | None = setting(
        None, "multi_agent", "Policy ids, or a PolicySpec for each id."
    )
    policy_mapping: dict[Any, str] | None = setting(
        None, "multi_agent", "A policy id for each agent id or pattern; the first match wins."
    )
    policy_mapping_fn: Code | None = setting(
        None, "multi_agent", "fn(agent_id, episode) -> policy id, asked once an agent and episode."
    )
    policies_to_train: Annotated[list[str], BeforeValidator(as_list)] | None = setting(
        None, "multi_agent", "The policies that learn; null for all. The rest are frozen."
    )
    max_agents: Annotated[dict[str, int], PlainValidator(parsers.agent_limits)] | None = setting(
        None,
        "multi_agent",
        "For an env that makes ids up: how many agents may be alive at once, in all or by pattern.",
    )
    pad_spaces: Annotated[bool | list[Any], PlainValidator(parsers.flag_or_patterns)] = setting(
        False,
        "multi_agent",
        "Whether all agents, or those of these ids and patterns, get equal spaces by padding.",
    )

    evaluation_interval: Size | None = setting(
        None, "evaluation", "Evaluate after every so many iterations; null for never."
    )
    evaluation_duration: Size = setting(10, "evaluation", "Episodes in an evaluation.")
    evaluation_num_env_runners: Count = setting(
        0, "evaluation", "Evaluation processes; 0 evaluates in this one."
    )
    evaluation_parallel_to_training: Flag = setting(
        False,
        "evaluation",
        "Whether evaluation processes play during the iteration, with the weights from before it.",
    )
    evaluation_config: dict[str, Any] = setting(
        {},
        "evaluation",
        "Changes for evaluation: env, env_config, the mapping, num_envs_per_env_runner, explore, "
        "and a seed for the same episodes each time.",
    )

    checkpoint_interval: Size | None = setting(
        None, "checkpointing", "Iterations between fit's checkpoints; null goes by the clock."
    )
    num_checkpoints_to_keep: Size = setting(3, "checkpointing", "How many of the latest stay.")
    keep_best_checkpoint: Flag = setting(
        True, "checkpointing", "Whether fit keeps the best by evaluation, or else training, return."
    )
    checkpoint_replay: Flag = setting(
        True, "checkpointing", "Whether fit's checkpoints hold replay."
    )

    min_sample_timesteps_per_iteration: Count = setting(
        0, "reporting", "Fewest env steps in an iteration."
    )
    metrics_num_episodes_for_smoothing: Size = setting(
        100, "reporting", "How many of the latest episodes the means cover."
    )
    silenced_diagnostics: Annotated[list[DiagnosticCode], BeforeValidator(as_list)] = setting(
        [], "reporting", "Codes of diagnostics that are neither listed nor warned of."
    )

    callbacks_class: Annotated[list[Any], BeforeValidator(parsers.callback_list)] = setting(
        [], "callbacks", "Subclasses of rondo.Callback, or instances."
    )
    callbacks_on_algorithm_init: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_train_result: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_evaluate_end: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_checkpoint_loaded: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_env_runners_recreated: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_episode_start: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_episode_step: Code | None = setting(None, "callbacks", "A hook function.")
    callbacks_on_episode_end: Code | None = setting(None, "callbacks", "A hook function.")

    seed: Count | None = setting(
        None, "debugging", "Seed of all randomness; null draws one, shown in algo.config."
    )

    @property
    def dataset(self) -> str | None:
        """What an offline algorithm reads in place of sampling."""
        return None

    @property
    def estimator(self) -> str | None:
        """The estimate from logged experience that evaluations score by, if they do not play."""
        return None

    @property
    def rows_per_update(self) -> int:
        """The rows of one gradient step."""
        return self.train_batch_size

    @property
    def gpus_per_learner(self) -> float:
        """The share of a GPU to reserve for each learner."""
        return self.gpu_share if self.device.startswith("cuda") else 0.0

    def custom_networks(self) -> list[Any]:
        """The user's classes that are made with `model_config`."""
        return [cls for cls in (self.encoder, self.module) if cls is not None]

    def check_actions(self, layout: Any) -> None:
        """Refuse an action space, given as an `ActionLayout`, that the algorithm cannot act in."""

    def build_network(self, observations: Any, layout: Any) -> Any:
        """A new network for a policy with this observation space and `ActionLayout`."""
        if not hasattr(self, "network_class"):
            raise ConfigError(
                f"{type(self).__name__} must set the class attribute `network_class`, to a class "
                "such as rondo.networks.QNetwork."
            )
        return self.network_class(observations, layout, self)

    def exploration_at(self, env_steps: int) -> float | list[float] | None:
        """The network's `exploration` at this point of a run, if the algorithm schedules it."""
        return None

    @classmethod
    def with_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given values over the algorithm's defaults."""
        values = {**cls.defaults, **given}
        if isinstance(values.get("model_config"), Mapping):
            shape = {**cls.defaults.get("model_config", {}), **values["model_config"]}
            is_dict = isinstance(shape.get("custom_model_config", {}), Mapping)
            is_custom = any(values.get(key) is not None for key in ("encoder", "module", "critic"))
            if is_dict and is_custom:  # It may have keys of its own.
                extra = {
                    k: shape.pop(k) for k in list(shape) if k not in ModelSettings.model_fields
                }
                custom = {**shape.get("custom_model_config", {}), **extra}
                if not gets_default_keys(values.get("module")):
                    custom |= cls._chosen_keys(given.get("model_config", {}), custom)
                shape["custom_model_config"] = custom
            values["model_config"] = shape
        return values

    @classmethod
    def _chosen_keys(cls, given: Mapping[str, Any], custom: Mapping[str, Any]) -> dict[str, Any]:
        """The built-in keys of a `model_config` that the user chose. A saved config spells out
        every key, so there a default counts only if it is among the `custom` keys too."""
        defaults = dict(ModelSettings(**cls.defaults.get("model_config", {})))
        is_saved = given.keys() >= defaults.keys()
        return {
            key: given[key]
            for key in given
            if key in defaults and key not in ("max_seq_len", "custom_model_config")
            if not is_saved or key in custom or given[key] != defaults[key]
        }

    def check(self) -> None:
        """Refuse settings at odds with each other. This waits until the config is built, since
        the builder's calls may come in any order."""
        if self.policy_mapping is not None and self.policy_mapping_fn is not None:
            raise ConfigError("Give policy_mapping or policy_mapping_fn; set the other to None.")
        tells_apart = self.policy_mapping_fn or set(self.policy_mapping or ()) - {"*"}
        if list(self.max_agents or ()) == ["*"] and tells_apart:
            raise ConfigError(
                "The mapping is asked about seats, which have their ids from max_agents' patterns. "
                "Give one for each kind of agent, as in max_agents={'car_*': 20, 'bus_*': 5}."
            )
        self._check_placement()
        model = self.network
        if model.use_lstm and model.use_gru:
            raise ConfigError("Set model_config.use_lstm or model_config.use_gru, not both.")
        if model.custom_model_config and not self.custom_networks():
            raise ConfigError(
                "model_config.custom_model_config is for .rl_module(module=...) or (encoder=...)."
            )
        if self.module is not None and self.encoder is not None:
            raise ConfigError(
                "A module is the whole network, so it takes no encoder. Give just one."
            )
        for name, field in ModelSettings.model_fields.items():
            is_for_memory = name.startswith("lstm_") or (
                name == "max_seq_len" and not self.always_uses_sequences
            )
            is_for_memory &= self.module is None
            if is_for_memory and getattr(model, name) != field.default and not model.is_recurrent:
                logger.warning("model_config.%s has no effect without use_lstm or use_gru.", name)

    @property
    def evaluates_in_parallel(self) -> bool:
        """Whether periodic evaluations run beside their iterations."""
        is_possible = self.evaluation_num_env_runners > 0 and not self.estimator
        return self.evaluation_parallel_to_training and is_possible

    def _check_placement(self) -> None:
        if self.num_learners > 1 and self.device not in ("auto", "cpu", "cuda"):
            raise ConfigError(
                f"{self.num_learners} learners cannot share device={self.device!r}. Use 'cpu', or "
                "'cuda' for a GPU each."
            )
        if (gpus := self.num_gpus_per_env_runner) > 1 and not gpus.is_integer():
            raise ConfigError("num_gpus_per_env_runner must be a whole number, or below 1.")
        if self.act_on_gpu and self.num_env_runners not in (0, "auto"):
            raise ConfigError(
                "act_on_gpu needs num_env_runners=0, since only the main process has the learner's "
                "GPU. To step envs in parallel beside it, give a vector env such as AsyncVectorEnv."
            )
        if self.env_runner_backend == "ray" and not isinstance(self.num_env_runners, int):
            raise ConfigError(
                "num_env_runners='auto' counts this machine's cores, and cannot know what share "
                "of a Ray cluster is yours. Give a number, or use env_runner_backend='process'."
            )
        if self.evaluation_parallel_to_training and not self.evaluates_in_parallel:
            logger.warning(
                "evaluation_parallel_to_training has no effect without an env to evaluate in and "
                "evaluation_num_env_runners of 1 or more."
            )
        remote = self.num_env_runners or self.evaluation_num_env_runners
        if self.env_runner_backend == "ray" and not remote and self.num_learners <= 1:
            logger.warning("env_runner_backend='ray' has no effect with num_env_runners=0.")
        for name in "num_cpus_per_env_runner", "num_gpus_per_env_runner":
            if getattr(self, name) and self.env_runner_backend != "ray":
                logger.warning("%s has an effect only with env_runner_backend='ray'.", name)
