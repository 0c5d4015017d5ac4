# Written by `python docs/generate_builders.py`. Edit the declarations, not this file.
# mypy: disable-error-code="assignment, override"
# pyright: reportIncompatibleMethodOverride=false
# ruff: noqa
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

import numpy as np

from rondo.config.builder import AlgorithmConfig
from rondo.config.policy_spec import PolicySpec

Flag: TypeAlias = bool | np.bool_
Number: TypeAlias = float | np.integer[Any] | np.floating[Any]
Whole: TypeAlias = int | Number  # 1e5 is a count too.
Schedule: TypeAlias = Number | Sequence[Sequence[Number]]
Code: TypeAlias = Callable[..., Any] | str

class ModelSettingsKeys(TypedDict, total=False):
    fcnet_hiddens: Iterable[Whole]
    """Widths of the encoder's dense layers."""
    fcnet_activation: Literal["tanh", "relu", "elu", "silu", "swish", "linear"]
    """Activation of those layers."""
    head_fcnet_hiddens: Iterable[Whole]
    """Widths of each head's hidden layers."""
    head_fcnet_activation: Literal["tanh", "relu", "elu", "silu", "swish", "linear"]
    """Activation of those layers."""
    vf_share_layers: Flag
    """Whether the critic shares the encoder."""
    free_log_std: Flag
    """Whether a Box action's deviation is a parameter, not a network output."""
    initial_std: Number | None
    """Where the deviation starts; actions span 2. Null is 1.2 / sqrt(their size), up to 0.7."""
    conv_filters: Any
    """[channels, kernel, stride] and perhaps 'valid', for each convolution; null picks them by the image's size, and [] flattens images."""
    conv_activation: Literal["tanh", "relu", "elu", "silu", "swish", "linear"]
    """Activation of the convolutions."""
    use_lstm: Flag
    """Whether an LSTM follows the encoder."""
    use_gru: Flag
    """Whether a GRU follows the encoder."""
    lstm_cell_size: Whole
    """Width of the LSTM or GRU."""
    max_seq_len: Whole
    """Steps through which a recurrent gradient flows."""
    lstm_use_prev_action: Flag
    """Whether it is given its last action."""
    lstm_use_prev_reward: Flag
    """Whether it is given its last reward."""
    custom_model_config: Mapping[str, Any]
    """Keys for a custom encoder, module or critic."""

class ReplaySettingsKeys(TypedDict, total=False):
    type: Any
    """How entries are drawn; hindsight also gives them new goals."""
    capacity: Whole | None
    """Entries kept; null for a million, or as many as fit in max_bytes."""
    max_bytes: Whole
    """The budget that a null capacity shrinks to."""
    alpha: Number
    """How strongly errors count, if prioritized."""
    beta: Number
    """How fully weights undo the bias, if prioritized."""
    relabel_share: Number
    """The share of a batch that hindsight relabels."""
    goal_strategy: Literal["future", "final"]
    """Hindsight's goals: from any later step of the episode, or its last."""
    info_keys: Iterable[str]
    """The entries of info that hindsight keeps for the env's compute_reward."""

class RLlibKeys(TypedDict, total=False):
    train_batch_size_per_learner: Whole
    """RLlib's `train_batch_size`."""
    sgd_minibatch_size: Whole
    """RLlib's `minibatch_size`."""
    mini_batch_size_per_learner: Whole
    """RLlib's `minibatch_size`."""
    num_sgd_iter: Whole
    """RLlib's `num_epochs`."""
    num_rollout_workers: Whole | Literal["auto"]
    """RLlib's `num_env_runners`."""
    num_workers: Whole | Literal["auto"]
    """RLlib's `num_env_runners`."""
    num_envs_per_worker: Whole
    """RLlib's `num_envs_per_env_runner`."""
    num_cpus_per_worker: Number | None
    """RLlib's `num_cpus_per_env_runner`."""
    num_gpus_per_worker: Number
    """RLlib's `num_gpus_per_env_runner`."""
    num_learner_workers: Whole
    """RLlib's `num_learners`."""
    evaluation_num_workers: Whole
    """RLlib's `evaluation_num_env_runners`."""
    store_buffer_in_checkpoints: Flag
    """RLlib's `checkpoint_replay`."""
    model: ModelSettingsKeys | Mapping[str, Any] | None
    """RLlib's `model_config`."""
    model_config_dict: ModelSettingsKeys | Mapping[str, Any] | None
    """RLlib's `model_config`."""
    recreate_failed_env_runners: Flag
    """RLlib's `restart_failed_env_runners`."""
    recreate_failed_workers: Flag
    """RLlib's `restart_failed_env_runners`."""
    max_num_worker_restarts: Whole
    """RLlib's `max_num_env_runner_restarts`."""
    num_consecutive_worker_failures_tolerance: Whole
    """RLlib's `num_consecutive_env_runner_failures_tolerance`."""
    worker_restore_timeout_s: Number | None
    """RLlib's `env_runner_restore_timeout_s`."""
    input: Any
    """RLlib's `input_`."""
    callbacks: Any
    """RLlib's `callbacks_class`."""
    multiagent: Any
    """RLlib's. `.multi_agent(...)`."""
    lr_schedule: Any
    """RLlib's. `.training(lr=[[step, value], ...])`."""
    entropy_coeff_schedule: Any
    """RLlib's. `.training(entropy_coeff=[[step, value], ...])`."""
    env_to_module_connector: Any
    """RLlib's. `.connectors(env_to_module=[...])`, with instances from `rondo.connectors`."""
    module_to_env_connector: Any
    """RLlib's. `.connectors(module_to_env=[...])`, with instances from `rondo.connectors`."""
    learner_connector: Any
    """RLlib's. `.connectors(learner=[...])`, with instances from `rondo.connectors`."""
    rl_module_spec: Any
    """RLlib's. `.rl_module(module=MyModule, model_config=...)`; for each policy, `.multi_agent(policies={id: PolicySpec(config=...)})`."""
    observation_filter: Any
    """RLlib's. `.connectors(env_to_module=[MeanStdFilter()])`."""
    clip_rewards: Any
    """RLlib's. `.connectors(learner=[ClipRewards(-1, 1)])`, or `ClipRewards(sign=True)` for `True`."""
    num_gpus: Any
    """RLlib's. `.learners(device="cuda", gpu_share=..., num_learners=...)`, for up to a GPU each."""
    num_gpus_per_learner: Any
    """RLlib's. `.learners(device="cuda", gpu_share=..., num_learners=...)`, for up to a GPU each."""
    num_gpus_per_learner_worker: Any
    """RLlib's. `.learners(device="cuda", gpu_share=..., num_learners=...)`, for up to a GPU each."""
    hiddens: Any
    """RLlib's. `.rl_module(model_config={"head_fcnet_hiddens": [...]})`."""
    framework: Any
    """RLlib's. Rondo runs on PyTorch alone, and not on TensorFlow or JAX. Remove the call, or write `.framework("torch")`."""
    enable_rl_module_and_learner: Any
    """RLlib's. Rondo has one stack, which takes the place of both."""
    enable_env_runner_and_connector_v2: Any
    """RLlib's. Rondo has one stack, which takes the place of both."""
    use_gae: Any
    """RLlib's. `.training(lambda_=1.0)` gives plain discounted returns less the critic's baseline."""
    use_critic: Any
    """RLlib's. `.training(lambda_=1.0)` gives plain discounted returns less the critic's baseline."""
    vtrace: Any
    """RLlib's. Without V-trace, use `A2CConfig` or `PPOConfig`."""
    batch_mode: Any
    """RLlib's. Fragments cut episodes, and the critic values what is left. Remove it."""
    shuffle_batch_per_epoch: Any
    """RLlib's. Every epoch is shuffled. Remove it."""
    shuffle_sequences: Any
    """RLlib's. Every epoch is shuffled. Remove it."""
    grad_clip_by: Any
    """RLlib's. `.training(grad_clip=...)` bounds the global norm."""
    opt_type: Any
    """RLlib's. The optimiser is Adam. Remove it."""
    count_steps_by: Any
    """RLlib's. Steps are the envs'. Divide `train_batch_size` by the number of agents."""
    explore: Any
    """RLlib's. Policies that learn explore. For the others: `PolicySpec(explore=False)`, or `algo.evaluate(explore=False)`."""
    clip_actions: Any
    """RLlib's. Actions are always clipped to their Box. Remove it."""
    evaluation_duration_unit: Any
    """RLlib's. `.evaluation(evaluation_duration=...)` counts whole episodes."""
    add_default_connectors_to_env_to_module_pipeline: Any
    """RLlib's. Remove it. A connector that you list replaces the default one of its kind."""
    add_default_connectors_to_module_to_env_pipeline: Any
    """RLlib's. Remove it. A connector that you list replaces the default one of its kind."""
    use_worker_filter_stats: Any
    """RLlib's. The runners' statistics are always merged. Remove it."""
    update_worker_filter_stats: Any
    """RLlib's. The runners' statistics are always merged. Remove it."""
    synchronize_filter: Any
    """RLlib's. The runners' statistics are always merged. Remove it."""
    replay_proportion: Any
    """RLlib's. IMPALA and APPO have no replay. Remove it."""
    replay_buffer_num_slots: Any
    """RLlib's. IMPALA and APPO have no replay. Remove it."""
    render_env: Any
    """RLlib's. `rondo evaluate RUN --video FILE`."""
    min_time_s_per_iteration: Any
    """RLlib's. `.reporting(min_sample_timesteps_per_iteration=...)`."""
    min_train_timesteps_per_iteration: Any
    """RLlib's. `.reporting(min_sample_timesteps_per_iteration=...)`."""
    ignore_env_runner_failures: Any
    """RLlib's. `.fault_tolerance(restart_failed_env_runners=True)`, the default, replaces them."""
    ignore_worker_failures: Any
    """RLlib's. `.fault_tolerance(restart_failed_env_runners=True)`, the default, replaces them."""
    log_level: Any
    """RLlib's. Use `logging.getLogger("rondo").setLevel(...)`."""
    log_sys_usage: Any
    """RLlib's. Use `logging.getLogger("rondo").setLevel(...)`."""
    disable_env_checking: Any
    """RLlib's. The checks are part of each step."""
    validate_env_runners_after_construction: Any
    """RLlib's. The checks are part of each step."""
    validate_workers_after_construction: Any
    """RLlib's. The checks are part of each step."""
    eager_tracing: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_learner: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_worker: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_learner_dynamo_backend: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_learner_dynamo_mode: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_worker_dynamo_backend: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    torch_compile_worker_dynamo_mode: Any
    """RLlib's. `.learners(compute=...)` chooses compiled kernels."""
    num_cpus_for_main_process: Any
    """RLlib's. The main process and each learner count as one CPU."""
    num_cpus_for_local_worker: Any
    """RLlib's. The main process and each learner count as one CPU."""
    num_cpus_for_driver: Any
    """RLlib's. The main process and each learner count as one CPU."""
    num_cpus_per_learner: Any
    """RLlib's. The main process and each learner count as one CPU."""
    num_cpus_per_learner_worker: Any
    """RLlib's. The main process and each learner count as one CPU."""
    placement_strategy: Any
    """RLlib's. The main process and each learner count as one CPU."""
    create_env_on_local_worker: Any
    """RLlib's. Each runner steps its envs in turn; add runners for more processes."""
    create_env_on_driver: Any
    """RLlib's. Each runner steps its envs in turn; add runners for more processes."""
    create_local_env_runner: Any
    """RLlib's. Each runner steps its envs in turn; add runners for more processes."""
    gym_env_vectorize_mode: Any
    """RLlib's. Each runner steps its envs in turn; add runners for more processes."""
    remote_worker_envs: Any
    """RLlib's. Each runner steps its envs in turn; add runners for more processes."""
    num_aggregator_actors_per_learner: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    num_aggregation_workers: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    num_gpu_loader_threads: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    num_multi_gpu_tower_stacks: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    learner_queue_size: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    learner_queue_timeout: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    simple_queue_size: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    max_requests_in_flight_per_learner: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    broadcast_interval: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    max_requests_in_flight_per_env_runner: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    compress_observations: Any
    """RLlib's. Each runner has one request at a time, with the latest weights."""
    restart_failed_sub_environments: Any
    """RLlib's. A failed runner is replaced whole, at once."""
    delay_between_env_runner_restarts_s: Any
    """RLlib's. A failed runner is replaced whole, at once."""
    delay_between_worker_restarts_s: Any
    """RLlib's. A failed runner is replaced whole, at once."""
    always_attach_evaluation_results: Any
    """RLlib's. A result has `evaluation` when one ran, with every episode's return."""
    keep_per_episode_custom_metrics: Any
    """RLlib's. A result has `evaluation` when one ran, with every episode's return."""
    env_runner_health_probe_timeout_s: Any
    """RLlib's. `.env_runners(sample_timeout_s=...)` says when a runner has hung."""
    worker_health_probe_timeout_s: Any
    """RLlib's. `.env_runners(sample_timeout_s=...)` says when a runner has hung."""
    evaluation_sample_timeout_s: Any
    """RLlib's. `.env_runners(sample_timeout_s=...)` says when a runner has hung."""
    metrics_episode_collection_timeout_s: Any
    """RLlib's. `.env_runners(sample_timeout_s=...)` says when a runner has hung."""
    policy_map_capacity: Any
    """RLlib's. Every policy stays in memory."""
    policy_states_are_swappable: Any
    """RLlib's. Every policy stays in memory."""
    evaluation_force_reset_envs_before_iteration: Any
    """RLlib's. An evaluation always plays whole new episodes."""
    episodes_to_numpy: Any
    """RLlib's. Rondo has one stack."""
    enable_connectors: Any
    """RLlib's. Rondo has one stack."""
    _enable_rl_module_api: Any
    """RLlib's. Rondo has one stack."""
    _enable_learner_api: Any
    """RLlib's. Rondo has one stack."""
    _enable_new_api_stack: Any
    """RLlib's. Rondo has one stack."""

class EnvironmentKeys(RLlibKeys, total=False):
    env_config: Mapping[Any, Any] | None
    """Arguments for the env."""
    normalize_actions: Flag
    """Whether the network's -1 to 1 is stretched over a Box's bounds. Actions are clipped to the bounds either way."""

class EnvRunnersKeys(RLlibKeys, total=False):
    num_env_runners: Whole | Literal["auto"]
    """Sampling processes; 0 samples in this one, and auto times the env."""
    num_envs_per_env_runner: Whole
    """Envs that a runner steps together."""
    env_runner_backend: Literal["process", "ray"]
    """Where runners and further learners live: here, or on Ray."""
    num_cpus_per_env_runner: Number | None
    """CPUs that Ray reserves for each; null for 1, or none on a Ray that Rondo started."""
    num_gpus_per_env_runner: Number
    """GPUs that Ray reserves for each one's envs. Policies act on the CPU."""
    act_on_gpu: Flag
    """Whether a policy that learns on a GPU also samples there. It needs num_env_runners=0."""
    placement_timeout_s: Number
    """How long to wait for room on a Ray cluster."""
    sample_timeout_s: Number | None
    """Seconds for an env step, a foreach_env call on one env, closing a runner's envs, or a further learner's gradient step, after which it counts as hung; null for never."""
    rollout_fragment_length: Any
    """Steps of each env after which its rows are handed over."""

class FaultToleranceKeys(RLlibKeys, total=False):
    sample_timeout_s: Number | None
    """Seconds for an env step, a foreach_env call on one env, closing a runner's envs, or a further learner's gradient step, after which it counts as hung; null for never."""
    restart_failed_env_runners: Flag
    """Whether a runner that raises, exits or hangs is replaced."""
    num_consecutive_env_runner_failures_tolerance: Whole
    """Replacements of one runner with no fragment in between."""
    max_num_env_runner_restarts: Whole
    """Replacements of one runner in all."""
    env_runner_restore_timeout_s: Number | None
    """Seconds in which a runner or learner process must start, make envs, or restore its episodes; null for no limit."""

class TrainingKeys(RLlibKeys, total=False):
    lr: Schedule
    """Adam's learning rate, or a schedule of it."""
    gamma: Number
    """Discount for each of an agent's decisions."""
    train_batch_size: Whole
    """Env steps in the batch of one update."""
    grad_clip: Number | None
    """Largest global norm of a gradient; null for none."""
    adam_epsilon: Number
    """The term that steadies Adam's division."""
    normalize_observations: Any
    """Whether the network standardises its inputs by running statistics; auto does unless you have a filter, an encoder, a module or a critic of your own."""
    normalize_rewards: Any
    """Whether critics learn in units of the rewards' running size; auto does unless you have ScaleRewards, a module or a critic of your own."""
    weight_decay: Number
    """Decoupled weight decay, as in AdamW: weights shrink by lr times this."""
    add_default_connectors_to_learner_pipeline: Flag
    """Whether GAE and the cut into sequences follow those."""

class RlModuleKeys(RLlibKeys, total=False):
    model_config: ModelSettingsKeys | Mapping[str, Any] | None
    """The network's shape."""
    encoder: Code | None
    """An nn.Module class to use in place of the default encoder."""
    module: Code | None
    """A rondo.Module subclass to use as the whole network."""
    shared_modules: Mapping[str, Code]
    """Factories of nn.Modules that all the run's modules share, by the keyword they come under."""

class ConnectorsKeys(RLlibKeys, total=False):
    joint: Any
    """Transforms of all agents' observations."""
    env_to_module: Any
    """Transforms of observations."""
    module_to_env: Any
    """Transforms of actions."""
    learner: Any
    """Transforms of the batch to learn from."""
    add_default_connectors_to_learner_pipeline: Flag
    """Whether GAE and the cut into sequences follow those."""

class LearnersKeys(RLlibKeys, total=False):
    learner_class: Code | None
    """A subclass of the algorithm's learner, which overrides loss."""
    compute: Literal["auto", "torch", "kernels"]
    """What does the arithmetic; auto takes the kernels where they apply."""
    device: Any
    """Where learners compute: cpu, cuda, cuda:N or mps; auto takes a GPU for large updates."""
    num_learners: Whole
    """Processes that share each minibatch, this one among them; 0 is as 1."""
    gpu_share: Number
    """How much of a GPU Ray reserves for each on cuda."""

class MultiAgentKeys(RLlibKeys, total=False):
    policies: Iterable[str] | Mapping[str, PolicySpec | Mapping[str, Any] | None] | None
    """Policy ids, or a PolicySpec for each id."""
    policy_mapping: Mapping[Any, str] | None
    """A policy id for each agent id or pattern; the first match wins."""
    policy_mapping_fn: Code | None
    """fn(agent_id, episode) -> policy id, asked once an agent and episode."""
    policies_to_train: Iterable[str] | None
    """The policies that learn; null for all. The rest are frozen."""
    max_agents: Any
    """For an env that makes ids up: how many agents may be alive at once, in all or by pattern."""
    pad_spaces: Any
    """Whether all agents, or those of these ids and patterns, get equal spaces by padding."""

class EvaluationKeys(RLlibKeys, total=False):
    evaluation_interval: Whole | None
    """Evaluate after every so many iterations; null for never."""
    evaluation_duration: Whole
    """Episodes in an evaluation."""
    evaluation_num_env_runners: Whole
    """Evaluation processes; 0 evaluates in this one."""
    evaluation_parallel_to_training: Flag
    """Whether evaluation processes play during the iteration, with the weights from before it."""
    evaluation_config: Mapping[str, Any]
    """Changes for evaluation: env, env_config, the mapping, num_envs_per_env_runner, explore, and a seed for the same episodes each time."""

class CheckpointingKeys(RLlibKeys, total=False):
    checkpoint_interval: Whole | None
    """Iterations between fit's checkpoints; null goes by the clock."""
    num_checkpoints_to_keep: Whole
    """How many of the latest stay."""
    keep_best_checkpoint: Flag
    """Whether fit keeps the best by evaluation, or else training, return."""
    checkpoint_replay: Flag
    """Whether fit's checkpoints hold replay."""

class ReportingKeys(RLlibKeys, total=False):
    min_sample_timesteps_per_iteration: Whole
    """Fewest env steps in an iteration."""
    metrics_num_episodes_for_smoothing: Whole
    """How many of the latest episodes the means cover."""
    silenced_diagnostics: Iterable[Literal["no_episode_ended", "no_reward", "observation_scale", "reward_scale", "kl_exploded", "q_values_diverged", "returns_outside_support", "critic_explains_nothing", "entropy_collapsed", "actions_at_bounds", "slow_envs"]]
    """Codes of diagnostics that are neither listed nor warned of."""

class CallbacksKeys(TypedDict, total=False):
    on_algorithm_init: Code | None
    """A hook function."""
    on_train_result: Code | None
    """A hook function."""
    on_evaluate_end: Code | None
    """A hook function."""
    on_checkpoint_loaded: Code | None
    """A hook function."""
    on_env_runners_recreated: Code | None
    """A hook function."""
    on_episode_start: Code | None
    """A hook function."""
    on_episode_step: Code | None
    """A hook function."""
    on_episode_end: Code | None
    """A hook function."""

class DebuggingKeys(RLlibKeys, total=False):
    seed: Whole | None
    """Seed of all randomness; null draws one, shown in algo.config."""

class OfflineDataKeys(RLlibKeys, total=False): ...

class SharedBuilder(AlgorithmConfig):
    __getattr__: None  # type: ignore[misc]  # So that a misspelt attribute is an error.
    env: Any
    """An id, a registered name, 'module:name', a class or a factory."""
    env_config: dict[Any, Any]
    """Arguments for the env."""
    normalize_actions: bool
    """Whether the network's -1 to 1 is stretched over a Box's bounds. Actions are clipped to the bounds either way."""
    num_env_runners: int | Literal["auto"]
    """Sampling processes; 0 samples in this one, and auto times the env."""
    num_envs_per_env_runner: int
    """Envs that a runner steps together."""
    env_runner_backend: Literal["process", "ray"]
    """Where runners and further learners live: here, or on Ray."""
    num_cpus_per_env_runner: float | None
    """CPUs that Ray reserves for each; null for 1, or none on a Ray that Rondo started."""
    num_gpus_per_env_runner: float
    """GPUs that Ray reserves for each one's envs. Policies act on the CPU."""
    act_on_gpu: bool
    """Whether a policy that learns on a GPU also samples there. It needs num_env_runners=0."""
    placement_timeout_s: float
    """How long to wait for room on a Ray cluster."""
    sample_timeout_s: float | None
    """Seconds for an env step, a foreach_env call on one env, closing a runner's envs, or a further learner's gradient step, after which it counts as hung; null for never."""
    rollout_fragment_length: int | Literal["auto"]
    """Steps of each env after which its rows are handed over."""
    restart_failed_env_runners: bool
    """Whether a runner that raises, exits or hangs is replaced."""
    num_consecutive_env_runner_failures_tolerance: int
    """Replacements of one runner with no fragment in between."""
    max_num_env_runner_restarts: int
    """Replacements of one runner in all."""
    env_runner_restore_timeout_s: float | None
    """Seconds in which a runner or learner process must start, make envs, or restore its episodes; null for no limit."""
    lr: float | list[list[float]]
    """Adam's learning rate, or a schedule of it."""
    gamma: float
    """Discount for each of an agent's decisions."""
    train_batch_size: int
    """Env steps in the batch of one update."""
    grad_clip: float | None
    """Largest global norm of a gradient; null for none."""
    adam_epsilon: float
    """The term that steadies Adam's division."""
    normalize_observations: bool | Literal["auto"]
    """Whether the network standardises its inputs by running statistics; auto does unless you have a filter, an encoder, a module or a critic of your own."""
    normalize_rewards: bool | Literal["auto"]
    """Whether critics learn in units of the rewards' running size; auto does unless you have ScaleRewards, a module or a critic of your own."""
    weight_decay: float
    """Decoupled weight decay, as in AdamW: weights shrink by lr times this."""
    model_config: dict[str, Any]
    """The network's shape."""
    encoder: Any
    """An nn.Module class to use in place of the default encoder."""
    module: Any
    """A rondo.Module subclass to use as the whole network."""
    shared_modules: dict[str, Any]
    """Factories of nn.Modules that all the run's modules share, by the keyword they come under."""
    joint: list[Any]
    """Transforms of all agents' observations."""
    env_to_module: list[Any]
    """Transforms of observations."""
    module_to_env: list[Any]
    """Transforms of actions."""
    learner: list[Any]
    """Transforms of the batch to learn from."""
    add_default_connectors_to_learner_pipeline: bool
    """Whether GAE and the cut into sequences follow those."""
    learner_class: Any
    """A subclass of the algorithm's learner, which overrides loss."""
    compute: Literal["auto", "torch", "kernels"]
    """What does the arithmetic; auto takes the kernels where they apply."""
    device: str
    """Where learners compute: cpu, cuda, cuda:N or mps; auto takes a GPU for large updates."""
    num_learners: int
    """Processes that share each minibatch, this one among them; 0 is as 1."""
    gpu_share: float
    """How much of a GPU Ray reserves for each on cuda."""
    policies: dict[str, PolicySpec] | None
    """Policy ids, or a PolicySpec for each id."""
    policy_mapping: dict[Any, str] | None
    """A policy id for each agent id or pattern; the first match wins."""
    policy_mapping_fn: Any
    """fn(agent_id, episode) -> policy id, asked once an agent and episode."""
    policies_to_train: list[str] | None
    """The policies that learn; null for all. The rest are frozen."""
    max_agents: dict[str, int] | None
    """For an env that makes ids up: how many agents may be alive at once, in all or by pattern."""
    pad_spaces: bool | list[Any]
    """Whether all agents, or those of these ids and patterns, get equal spaces by padding."""
    evaluation_interval: int | None
    """Evaluate after every so many iterations; null for never."""
    evaluation_duration: int
    """Episodes in an evaluation."""
    evaluation_num_env_runners: int
    """Evaluation processes; 0 evaluates in this one."""
    evaluation_parallel_to_training: bool
    """Whether evaluation processes play during the iteration, with the weights from before it."""
    evaluation_config: dict[str, Any]
    """Changes for evaluation: env, env_config, the mapping, num_envs_per_env_runner, explore, and a seed for the same episodes each time."""
    checkpoint_interval: int | None
    """Iterations between fit's checkpoints; null goes by the clock."""
    num_checkpoints_to_keep: int
    """How many of the latest stay."""
    keep_best_checkpoint: bool
    """Whether fit keeps the best by evaluation, or else training, return."""
    checkpoint_replay: bool
    """Whether fit's checkpoints hold replay."""
    min_sample_timesteps_per_iteration: int
    """Fewest env steps in an iteration."""
    metrics_num_episodes_for_smoothing: int
    """How many of the latest episodes the means cover."""
    silenced_diagnostics: list[Literal["no_episode_ended", "no_reward", "observation_scale", "reward_scale", "kl_exploded", "q_values_diverged", "returns_outside_support", "critic_explains_nothing", "entropy_collapsed", "actions_at_bounds", "slow_envs"]]
    """Codes of diagnostics that are neither listed nor warned of."""
    callbacks_class: list[Any]
    """Subclasses of rondo.Callback, or instances."""
    callbacks_on_algorithm_init: Any
    """A hook function."""
    callbacks_on_train_result: Any
    """A hook function."""
    callbacks_on_evaluate_end: Any
    """A hook function."""
    callbacks_on_checkpoint_loaded: Any
    """A hook function."""
    callbacks_on_env_runners_recreated: Any
    """A hook function."""
    callbacks_on_episode_start: Any
    """A hook function."""
    callbacks_on_episode_step: Any
    """A hook function."""
    callbacks_on_episode_end: Any
    """A hook function."""
    seed: int | None
    """Seed of all randomness; null draws one, shown in algo.config."""
    train_batch_size_per_learner: int
    sgd_minibatch_size: int
    mini_batch_size_per_learner: int
    num_sgd_iter: int
    num_rollout_workers: int | Literal["auto"]
    num_workers: int | Literal["auto"]
    num_envs_per_worker: int
    num_cpus_per_worker: float | None
    num_gpus_per_worker: float
    num_learner_workers: int
    evaluation_num_workers: int
    store_buffer_in_checkpoints: bool
    model: dict[str, Any]
    model_config_dict: dict[str, Any]
    recreate_failed_env_runners: bool
    recreate_failed_workers: bool
    max_num_worker_restarts: int
    num_consecutive_worker_failures_tolerance: int
    worker_restore_timeout_s: float | None
    input: Any
    def environment(self, env: Any = ..., **settings: Unpack[EnvironmentKeys]) -> Self:
        """The env, and its `env_config`."""
    def env_runners(self, **settings: Unpack[EnvRunnersKeys]) -> Self:
        """How many processes and envs sample."""
    def fault_tolerance(self, **settings: Unpack[FaultToleranceKeys]) -> Self:
        """When a failed runner is replaced, and when the run gives up."""
    def training(self, **settings: Unpack[TrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[RlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""
    def connectors(self, **settings: Unpack[ConnectorsKeys]) -> Self:
        """Lists of connectors for `joint`, `env_to_module`, `module_to_env` and `learner`."""
    def learners(self, **settings: Unpack[LearnersKeys]) -> Self:
        """Set the learner's class, its device, and the number of learner processes."""
    def multi_agent(self, **settings: Unpack[MultiAgentKeys]) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""
    def evaluation(self, **settings: Unpack[EvaluationKeys]) -> Self:
        """When to evaluate, and for how long."""
    def checkpointing(self, **settings: Unpack[CheckpointingKeys]) -> Self:
        """What `fit` saves as it goes."""
    def reporting(self, **settings: Unpack[ReportingKeys]) -> Self:
        """What a result covers."""
    def callbacks(self, callbacks_class: Any = ..., **settings: Unpack[CallbacksKeys]) -> Self:
        """A `rondo.Callback` subclass, or functions under their hooks' names."""
    def debugging(self, **settings: Unpack[DebuggingKeys]) -> Self:
        """The seed."""
    def offline_data(self, **settings: Unpack[OfflineDataKeys]) -> Self:
        """The logged experience that an offline algorithm learns from."""
    def framework(self, framework: Any = 'torch', **settings: Any) -> Self:
        """RLlib's. In Rondo: Remove it."""
    def api_stack(self, **settings: Any) -> Self:
        """RLlib's. In Rondo: Remove it."""
    def rollouts(self, **settings: Any) -> Self:
        """RLlib's. In Rondo: `.env_runners(...)`."""
    def resources(self, **settings: Any) -> Self:
        """RLlib's. In Rondo: `.learners(device=...)` and `.env_runners(num_cpus_per_env_runner=...)`."""
    def get(self, key: Any, default: Any = None) -> Any:
        """RLlib's. In Rondo: `config.lr`, or `config.to_dict().get(key)`."""

class _Advantage:
    lambda_: float
    """GAE's trade of bias (0) against variance (1)."""
    standardize_advantages: bool
    """Whether each batch's advantages get mean 0 and deviation 1."""

class _AdvantageTraining(TypedDict, total=False):
    lambda_: Number
    """GAE's trade of bias (0) against variance (1)."""
    standardize_advantages: Flag
    """Whether each batch's advantages get mean 0 and deviation 1."""

class _ActorCritic:
    vf_loss_coeff: float
    """Weight of the critic's loss."""
    entropy_coeff: float | list[list[float]]
    """Weight of the entropy bonus."""

class _ActorCriticTraining(TypedDict, total=False):
    vf_loss_coeff: Number
    """Weight of the critic's loss."""
    entropy_coeff: Schedule
    """Weight of the entropy bonus."""

class _VTrace:
    vtrace_clip_rho_threshold: float
    """Cap on the importance ratio in the value targets."""

class _VTraceTraining(TypedDict, total=False):
    vtrace_clip_rho_threshold: Number
    """Cap on the importance ratio in the value targets."""

class _Minibatch:
    minibatch_size: int
    """Rows for each gradient step. The default shrinks to a smaller batch."""
    num_epochs: int
    """Passes over each batch."""

class _MinibatchTraining(TypedDict, total=False):
    minibatch_size: Whole
    """Rows for each gradient step. The default shrinks to a smaller batch."""
    num_epochs: Whole
    """Passes over each batch."""

class _PPO:
    clip_param: float | list[list[float]]
    """How far from 1 a probability ratio may gain."""
    vf_clip_param: float | None
    """Cap on the critic's squared error."""
    use_kl_loss: bool
    """Whether to penalise KL from the old policy."""
    kl_coeff: float
    """The penalty's first weight."""
    kl_target: float
    """The KL that the weight adapts toward."""

class _PPOTraining(TypedDict, total=False):
    clip_param: Schedule
    """How far from 1 a probability ratio may gain."""
    vf_clip_param: Number | None
    """Cap on the critic's squared error."""
    use_kl_loss: Flag
    """Whether to penalise KL from the old policy."""
    kl_coeff: Number
    """The penalty's first weight."""
    kl_target: Number
    """The KL that the weight adapts toward."""

class _Offline:
    input_: Any
    """A CSV, Parquet or JSON Lines file, a glob or a list of those, a DataFrame, or a Minari dataset's id or folder."""
    columns: dict[str, Any]
    """The table's names for obs, actions, rewards, eps_id, t and the rest."""
    action_space: Any
    """The space of a table's actions; null takes the env's, or else infers it."""
    held_out_share: float
    """The share of the episodes that is kept out of training, to judge by."""
    evaluation_estimator: Literal["auto", "dr", "fqe", "wis"]
    """The estimate on held-out episodes that an evaluation scores by; auto plays in the env if there is one, and otherwise takes dr."""

class _OfflineOfflineData(TypedDict, total=False):
    input_: Any
    """A CSV, Parquet or JSON Lines file, a glob or a list of those, a DataFrame, or a Minari dataset's id or folder."""
    columns: Any
    """The table's names for obs, actions, rewards, eps_id, t and the rest."""
    action_space: Any
    """The space of a table's actions; null takes the env's, or else infers it."""
    held_out_share: Number
    """The share of the episodes that is kept out of training, to judge by."""

class _OfflineEnvironment(TypedDict, total=False):
    action_space: Any
    """The space of a table's actions; null takes the env's, or else infers it."""

class _OfflineEvaluation(TypedDict, total=False):
    evaluation_estimator: Literal["auto", "dr", "fqe", "wis"]
    """The estimate on held-out episodes that an evaluation scores by; auto plays in the env if there is one, and otherwise takes dr."""

class _Dataset:
    tau: float
    """How far each update moves the targets; 1 copies."""

class _DatasetTraining(TypedDict, total=False):
    tau: Number
    """How far each update moves the targets; 1 copies."""

class _OfflineCritic:
    twin_q: bool
    """Whether there are two critics, or one."""
    actor_lr: float | list[list[float]] | None
    """The policy's rate; null for lr."""
    critic_lr: float | list[list[float]] | None
    """The critics' rate; null for lr."""
    critic: Any
    """An nn.Module class to use in place of each Q critic."""

class _OfflineCriticTraining(TypedDict, total=False):
    twin_q: Flag
    """Whether there are two critics, or one."""
    actor_lr: Schedule | None
    """The policy's rate; null for lr."""
    critic_lr: Schedule | None
    """The critics' rate; null for lr."""

class _OfflineCriticRlModule(TypedDict, total=False):
    critic: Code | None
    """An nn.Module class to use in place of each Q critic."""

class _CQL:
    min_q_weight: float
    """The penalty's weight. Higher keeps closer to the logged actions."""
    num_actions: int
    """For a Box: the actions of each of three kinds that estimate the penalty."""
    initial_alpha: float
    """For a Box: SAC's first temperature."""

class _CQLTraining(TypedDict, total=False):
    min_q_weight: Number
    """The penalty's weight. Higher keeps closer to the logged actions."""
    num_actions: Whole
    """For a Box: the actions of each of three kinds that estimate the penalty."""
    initial_alpha: Number
    """For a Box: SAC's first temperature."""

class _ReplayLearner:
    replay_buffer_config: dict[str, Any]
    """The replay."""
    training_intensity: float | None
    """Rows learnt from for each env step; null for one update a fragment."""
    num_steps_sampled_before_learning_starts: int
    """Env steps that fill the replay before the first update."""
    n_step: int
    """Rewards summed before a target bootstraps."""
    burn_in_len: int
    """With memory: steps that run before a sequence, and count in no loss."""
    target_network_update_freq: int
    """Env steps between target updates; 0 for after every gradient step."""
    tau: float
    """How far an update moves the targets; 1 copies."""

class _ReplayLearnerTraining(TypedDict, total=False):
    replay_buffer_config: ReplaySettingsKeys | Mapping[str, Any]
    """The replay."""
    training_intensity: Number | None
    """Rows learnt from for each env step; null for one update a fragment."""
    num_steps_sampled_before_learning_starts: Whole
    """Env steps that fill the replay before the first update."""
    n_step: Whole
    """Rewards summed before a target bootstraps."""
    burn_in_len: Whole
    """With memory: steps that run before a sequence, and count in no loss."""
    target_network_update_freq: Whole
    """Env steps between target updates; 0 for after every gradient step."""
    tau: Number
    """How far an update moves the targets; 1 copies."""

class _DQN:
    epsilon: float | list[list[float]]
    """The chance of a random move, or a schedule of it. With noisy, the default is 0."""
    double_q: bool
    """Whether the online network picks the next action."""
    dueling: bool
    """Whether the built-in Q is a value plus advantages."""
    td_error_loss_fn: Literal["huber", "mse"]
    """The loss of a TD error e: e^2 / 2, which huber makes linear past 1."""
    num_atoms: int
    """Above 1, Q is a distribution over so many returns."""
    v_min: float
    """The lowest of those returns: discounted, after any connectors."""
    v_max: float
    """The highest of those returns."""
    noisy: bool
    """Whether it explores by learnt noise in its linear layers."""
    sigma0: float
    """The first size of that noise."""

class _DQNTraining(TypedDict, total=False):
    epsilon: Schedule
    """The chance of a random move, or a schedule of it. With noisy, the default is 0."""
    double_q: Flag
    """Whether the online network picks the next action."""
    dueling: Flag
    """Whether the built-in Q is a value plus advantages."""
    td_error_loss_fn: Literal["huber", "mse"]
    """The loss of a TD error e: e^2 / 2, which huber makes linear past 1."""
    num_atoms: Whole
    """Above 1, Q is a distribution over so many returns."""
    v_min: Number
    """The lowest of those returns: discounted, after any connectors."""
    v_max: Number
    """The highest of those returns."""
    noisy: Flag
    """Whether it explores by learnt noise in its linear layers."""
    sigma0: Number
    """The first size of that noise."""

class _IMPALA:
    vtrace_clip_pg_rho_threshold: float
    """Cap on the importance ratio in the policy gradient."""

class _IMPALATraining(TypedDict, total=False):
    vtrace_clip_pg_rho_threshold: Number
    """Cap on the importance ratio in the policy gradient."""

class _IQL:
    expectile: float
    """0.5 values the logged policy; toward 1, the best logged actions."""
    beta: float | None
    """How much advantages count; 0 clones. null is 3 for choices, 1 for Boxes."""

class _IQLTraining(TypedDict, total=False):
    expectile: Number
    """0.5 values the logged policy; toward 1, the best logged actions."""
    beta: Number | None
    """How much advantages count; 0 clones. null is 3 for choices, 1 for Boxes."""

class _CentralCritic:
    critic_agents: list[Any] | None
    """Ids or patterns of the agents that the critic reads besides its learner's own."""

class _CentralCriticTraining(TypedDict, total=False):
    critic_agents: Any
    """Ids or patterns of the agents that the critic reads besides its learner's own."""

class _CentralCriticMultiAgent(TypedDict, total=False):
    critic_agents: Any
    """Ids or patterns of the agents that the critic reads besides its learner's own."""

class _MADDPG:
    critic_lr: float | list[list[float]] | None
    """The critic's rate; null for lr."""
    exploration_noise: float | list[list[float]]
    """Deviation of the noise on Box actions, which span -1 to 1."""
    choice_update: Literal["advantages", "gumbel"]
    """Whether logits are fitted to the critic's advantages and explore by epsilon, or climb a Gumbel-softmax and are sampled. A changed gumbel_temperature implies gumbel."""
    epsilon: float | list[list[float]]
    """The chance of a random choice, or a schedule of it."""
    gumbel_temperature: float
    """Softness of that softmax."""
    policy_regularization: float
    """Penalty on squared logits and pre-tanh values."""

class _MADDPGTraining(TypedDict, total=False):
    critic_lr: Schedule | None
    """The critic's rate; null for lr."""
    exploration_noise: Schedule
    """Deviation of the noise on Box actions, which span -1 to 1."""
    choice_update: Literal["advantages", "gumbel"]
    """Whether logits are fitted to the critic's advantages and explore by epsilon, or climb a Gumbel-softmax and are sampled. A changed gumbel_temperature implies gumbel."""
    epsilon: Schedule
    """The chance of a random choice, or a schedule of it."""
    gumbel_temperature: Number
    """Softness of that softmax."""
    policy_regularization: Number
    """Penalty on squared logits and pre-tanh values."""

class _JointInput:
    critic_input: Literal["auto", "state", "observations"]
    """The env's state(), or the joined observations; auto takes the state if there is one and critic_agents is null."""

class _JointInputTraining(TypedDict, total=False):
    critic_input: Literal["auto", "state", "observations"]
    """The env's state(), or the joined observations; auto takes the state if there is one and critic_agents is null."""

class _MARWIL:
    beta: float
    """How much advantages count; 0 is plain cloning."""
    vf_coeff: float
    """Weight of the critic's loss."""

class _MARWILTraining(TypedDict, total=False):
    beta: Number
    """How much advantages count; 0 is plain cloning."""
    vf_coeff: Number
    """Weight of the critic's loss."""

class _QMIX:
    mixer: Literal["qmix", "vdn"]
    """A monotonic network of the agents' Q-values, or their sum."""
    mixing_embed_dim: int
    """Width of that network's hidden layer."""
    lambda_: float
    """The weight of later rewards in a target, within max_seq_len steps. Above 0 they spread sooner, and exploration biases the values."""
    epsilon: float | list[list[float]]
    """The chance of a random move, or a schedule of it."""
    double_q: bool
    """Whether the online networks pick the next action."""
    team: str | None
    """A name that keeps apart teams whose other settings are equal."""

class _QMIXTraining(TypedDict, total=False):
    mixer: Literal["qmix", "vdn"]
    """A monotonic network of the agents' Q-values, or their sum."""
    mixing_embed_dim: Whole
    """Width of that network's hidden layer."""
    lambda_: Number
    """The weight of later rewards in a target, within max_seq_len steps. Above 0 they spread sooner, and exploration biases the values."""
    epsilon: Schedule
    """The chance of a random move, or a schedule of it."""
    double_q: Flag
    """Whether the online networks pick the next action."""
    team: str | None
    """A name that keeps apart teams whose other settings are equal."""

class _TwinCritic:
    twin_q: bool
    """Whether there are two critics, or one."""
    actor_lr: float | list[list[float]] | None
    """The actor's rate; null for lr."""
    critic_lr: float | list[list[float]] | None
    """The critics' rate; null for lr."""
    critic: Any
    """An nn.Module class to use in place of each Q critic."""

class _TwinCriticTraining(TypedDict, total=False):
    twin_q: Flag
    """Whether there are two critics, or one."""
    actor_lr: Schedule | None
    """The actor's rate; null for lr."""
    critic_lr: Schedule | None
    """The critics' rate; null for lr."""

class _TwinCriticRlModule(TypedDict, total=False):
    critic: Code | None
    """An nn.Module class to use in place of each Q critic."""

class _SAC:
    initial_alpha: float
    """The temperature before it is tuned."""
    alpha_lr: float | list[list[float]] | None
    """The temperature's rate; null for lr."""
    target_entropy: float | Literal["auto"]
    """The entropy that the temperature is tuned for; auto is -1 for each Box value, or half of a uniform choice's."""

class _SACTraining(TypedDict, total=False):
    initial_alpha: Number
    """The temperature before it is tuned."""
    alpha_lr: Schedule | None
    """The temperature's rate; null for lr."""
    target_entropy: Any
    """The entropy that the temperature is tuned for; auto is -1 for each Box value, or half of a uniform choice's."""

class _TD3:
    exploration_noise: float | list[list[float]]
    """Deviation of the noise on actions, which span -1 to 1; 1 until learning starts."""
    policy_delay: int
    """Critic updates for each of the actor's and targets'."""
    target_noise: float
    """Deviation of the noise on target actions."""
    target_noise_clip: float
    """Bound on that noise."""

class _TD3Training(TypedDict, total=False):
    exploration_noise: Schedule
    """Deviation of the noise on actions, which span -1 to 1; 1 until learning starts."""
    policy_delay: Whole
    """Critic updates for each of the actor's and targets'."""
    target_noise: Number
    """Deviation of the noise on target actions."""
    target_noise_clip: Number
    """Bound on that noise."""

class _TQC:
    n_critics: int
    """The number of critics."""
    n_quantiles: int
    """The quantiles that each critic learns."""
    top_quantiles_to_drop_per_net: int
    """Times n_critics, how many of the highest quantiles a target leaves out."""

class _TQCTraining(TypedDict, total=False):
    n_critics: Whole
    """The number of critics."""
    n_quantiles: Whole
    """The quantiles that each critic learns."""
    top_quantiles_to_drop_per_net: Whole
    """Times n_critics, how many of the highest quantiles a target leaves out."""

class A2CTrainingKeys(_AdvantageTraining, _ActorCriticTraining, TrainingKeys): ...

class A2CBuilder(_Advantage, _ActorCritic, SharedBuilder):
    def training(self, **settings: Unpack[A2CTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class A3CTrainingKeys(_AdvantageTraining, _ActorCriticTraining, TrainingKeys): ...

class A3CBuilder(_Advantage, _ActorCritic, SharedBuilder):
    def training(self, **settings: Unpack[A3CTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class APPOTrainingKeys(_AdvantageTraining, _ActorCriticTraining, _VTraceTraining, _MinibatchTraining, _PPOTraining, TrainingKeys): ...

class APPOBuilder(_Advantage, _ActorCritic, _VTrace, _Minibatch, _PPO, SharedBuilder):
    def training(self, **settings: Unpack[APPOTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class BCTrainingKeys(_MinibatchTraining, TrainingKeys): ...

class BCOfflineDataKeys(_OfflineOfflineData, OfflineDataKeys): ...

class BCEnvironmentKeys(_OfflineEnvironment, EnvironmentKeys): ...

class BCEvaluationKeys(_OfflineEvaluation, EvaluationKeys): ...

class BCBuilder(_Minibatch, _Offline, SharedBuilder):
    def training(self, **settings: Unpack[BCTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def offline_data(self, **settings: Unpack[BCOfflineDataKeys]) -> Self:
        """The logged experience that an offline algorithm learns from."""
    def environment(self, env: Any = ..., **settings: Unpack[BCEnvironmentKeys]) -> Self:
        """The env, and its `env_config`."""
    def evaluation(self, **settings: Unpack[BCEvaluationKeys]) -> Self:
        """When to evaluate, and for how long."""

class CQLOfflineDataKeys(_OfflineOfflineData, OfflineDataKeys): ...

class CQLEnvironmentKeys(_OfflineEnvironment, EnvironmentKeys): ...

class CQLEvaluationKeys(_OfflineEvaluation, EvaluationKeys): ...

class CQLTrainingKeys(_DatasetTraining, _OfflineCriticTraining, _CQLTraining, TrainingKeys): ...

class CQLRlModuleKeys(_OfflineCriticRlModule, RlModuleKeys): ...

class CQLBuilder(_Offline, _Dataset, _OfflineCritic, _CQL, SharedBuilder):
    def offline_data(self, **settings: Unpack[CQLOfflineDataKeys]) -> Self:
        """The logged experience that an offline algorithm learns from."""
    def environment(self, env: Any = ..., **settings: Unpack[CQLEnvironmentKeys]) -> Self:
        """The env, and its `env_config`."""
    def evaluation(self, **settings: Unpack[CQLEvaluationKeys]) -> Self:
        """When to evaluate, and for how long."""
    def training(self, **settings: Unpack[CQLTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[CQLRlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""

class DQNTrainingKeys(_ReplayLearnerTraining, _DQNTraining, TrainingKeys): ...

class DQNBuilder(_ReplayLearner, _DQN, SharedBuilder):
    def training(self, **settings: Unpack[DQNTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class IMPALATrainingKeys(_AdvantageTraining, _ActorCriticTraining, _VTraceTraining, _IMPALATraining, TrainingKeys): ...

class IMPALABuilder(_Advantage, _ActorCritic, _VTrace, _IMPALA, SharedBuilder):
    def training(self, **settings: Unpack[IMPALATrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class IQLOfflineDataKeys(_OfflineOfflineData, OfflineDataKeys): ...

class IQLEnvironmentKeys(_OfflineEnvironment, EnvironmentKeys): ...

class IQLEvaluationKeys(_OfflineEvaluation, EvaluationKeys): ...

class IQLTrainingKeys(_DatasetTraining, _OfflineCriticTraining, _IQLTraining, TrainingKeys): ...

class IQLRlModuleKeys(_OfflineCriticRlModule, RlModuleKeys): ...

class IQLBuilder(_Offline, _Dataset, _OfflineCritic, _IQL, SharedBuilder):
    def offline_data(self, **settings: Unpack[IQLOfflineDataKeys]) -> Self:
        """The logged experience that an offline algorithm learns from."""
    def environment(self, env: Any = ..., **settings: Unpack[IQLEnvironmentKeys]) -> Self:
        """The env, and its `env_config`."""
    def evaluation(self, **settings: Unpack[IQLEvaluationKeys]) -> Self:
        """When to evaluate, and for how long."""
    def training(self, **settings: Unpack[IQLTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[IQLRlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""

class MADDPGTrainingKeys(_ReplayLearnerTraining, _CentralCriticTraining, _MADDPGTraining, TrainingKeys): ...

class MADDPGMultiAgentKeys(_CentralCriticMultiAgent, MultiAgentKeys): ...

class MADDPGBuilder(_ReplayLearner, _CentralCritic, _MADDPG, SharedBuilder):
    def training(self, **settings: Unpack[MADDPGTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def multi_agent(self, **settings: Unpack[MADDPGMultiAgentKeys]) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""

class MAPPOTrainingKeys(_AdvantageTraining, _ActorCriticTraining, _MinibatchTraining, _PPOTraining, _CentralCriticTraining, _JointInputTraining, TrainingKeys): ...

class MAPPOMultiAgentKeys(_CentralCriticMultiAgent, MultiAgentKeys): ...

class MAPPOBuilder(_Advantage, _ActorCritic, _Minibatch, _PPO, _CentralCritic, _JointInput, SharedBuilder):
    def training(self, **settings: Unpack[MAPPOTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def multi_agent(self, **settings: Unpack[MAPPOMultiAgentKeys]) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""

class MARWILTrainingKeys(_AdvantageTraining, _MinibatchTraining, _MARWILTraining, TrainingKeys): ...

class MARWILOfflineDataKeys(_OfflineOfflineData, OfflineDataKeys): ...

class MARWILEnvironmentKeys(_OfflineEnvironment, EnvironmentKeys): ...

class MARWILEvaluationKeys(_OfflineEvaluation, EvaluationKeys): ...

class MARWILBuilder(_Advantage, _Minibatch, _Offline, _MARWIL, SharedBuilder):
    def training(self, **settings: Unpack[MARWILTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def offline_data(self, **settings: Unpack[MARWILOfflineDataKeys]) -> Self:
        """The logged experience that an offline algorithm learns from."""
    def environment(self, env: Any = ..., **settings: Unpack[MARWILEnvironmentKeys]) -> Self:
        """The env, and its `env_config`."""
    def evaluation(self, **settings: Unpack[MARWILEvaluationKeys]) -> Self:
        """When to evaluate, and for how long."""

class PPOTrainingKeys(_AdvantageTraining, _ActorCriticTraining, _MinibatchTraining, _PPOTraining, TrainingKeys): ...

class PPOBuilder(_Advantage, _ActorCritic, _Minibatch, _PPO, SharedBuilder):
    def training(self, **settings: Unpack[PPOTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""

class QMIXTrainingKeys(_ReplayLearnerTraining, _CentralCriticTraining, _JointInputTraining, _QMIXTraining, TrainingKeys): ...

class QMIXMultiAgentKeys(_CentralCriticMultiAgent, MultiAgentKeys): ...

class QMIXBuilder(_ReplayLearner, _CentralCritic, _JointInput, _QMIX, SharedBuilder):
    def training(self, **settings: Unpack[QMIXTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def multi_agent(self, **settings: Unpack[QMIXMultiAgentKeys]) -> Self:
        """The policies, which agents each drives, and which ones learn. Values are replaced."""

class SACTrainingKeys(_ReplayLearnerTraining, _TwinCriticTraining, _SACTraining, TrainingKeys): ...

class SACRlModuleKeys(_TwinCriticRlModule, RlModuleKeys): ...

class SACBuilder(_ReplayLearner, _TwinCritic, _SAC, SharedBuilder):
    def training(self, **settings: Unpack[SACTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[SACRlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""

class TD3TrainingKeys(_ReplayLearnerTraining, _TwinCriticTraining, _TD3Training, TrainingKeys): ...

class TD3RlModuleKeys(_TwinCriticRlModule, RlModuleKeys): ...

class TD3Builder(_ReplayLearner, _TwinCritic, _TD3, SharedBuilder):
    def training(self, **settings: Unpack[TD3TrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[TD3RlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""

class TQCTrainingKeys(_ReplayLearnerTraining, _TwinCriticTraining, _SACTraining, _TQCTraining, TrainingKeys): ...

class TQCRlModuleKeys(_TwinCriticRlModule, RlModuleKeys): ...

class TQCBuilder(_ReplayLearner, _TwinCritic, _SAC, _TQC, SharedBuilder):
    def training(self, **settings: Unpack[TQCTrainingKeys]) -> Self:
        """The algorithm's hyperparameters."""
    def rl_module(self, **settings: Unpack[TQCRlModuleKeys]) -> Self:
        """Set the network: `model_config`, or an encoder, module or critic of your own."""
