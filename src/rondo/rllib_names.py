"""RLlib's names that Rondo does not share, and what becomes of each. The manual's migration page is
made from this table: run `python docs/generate_migration.py` after a change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, TypeVar

from rondo.errors import ConfigError, describe, logger
from rondo.signatures import signature

Kind = Literal[
    "setting", "value", "inner key", "config method", "algorithm method", "policy method",
    "episode method", "hook", "import",
]  # fmt: skip
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Entry:
    """`advice` is the Rondo line to write. With no `adapter`, the name is refused with it.

    A setting's adapter turns its value into Rondo's settings, or returns None to refuse that value.
    A method's is called in its place.
    """

    kind: Kind
    names: str  # Separated by spaces. "APPO:tau" is a setting that only other algorithms have.
    advice: str
    adapter: Callable[..., Any] | None = None
    accepted: str = "yes"  # For the page: when the adapter applies.
    renamed_to: str = ""
    applies: Callable[[Any], bool] = lambda value: False  # To which values a "value" entry does.


class RLlibAttributeError(ConfigError, AttributeError):
    """So that `hasattr` still answers."""


def renamed(names: str, to: str, method: str) -> Entry:
    return Entry("setting", names, f"`.{method}({to}=...)`", lambda v: {to: v}, renamed_to=to)


def converted(names: str, advice: str, adapter: Callable[[Any], Any], when: str = "yes") -> Entry:
    return Entry("setting", names, advice, adapter, when)


def only(names: str, values: list[Any], advice: str) -> Entry:
    """Accepted with the values that describe what Rondo does anyway."""
    shown = " or ".join(f"`{value!r}`" for value in values)
    return converted(names, advice, lambda value: {} if value in values else None, f"as {shown}")


def needless(names: str, reason: str) -> Entry:
    """Accepted with a warning: it steers machinery that Rondo lacks, and changes no result."""
    return converted(names, reason, lambda value: _NO_EFFECT, "with a warning")


def refused(names: str, advice: str) -> Entry:
    return Entry("setting", names, advice)


def odd_value(name: str, shown: str, applies: Callable[[Any], bool], advice: str) -> Entry:
    """A setting that both have, of which only RLlib's takes these values."""
    return Entry("value", name, advice, accepted=shown, applies=applies)


_NO_EFFECT: dict[str, Any] = {}


def _connectors(place: str) -> Entry:
    def made_by(factory: Any) -> Any:
        if factory is None:
            return {place: []}
        parameters = signature(factory).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        keywords = {p.name: None for p in needed if p.kind is p.KEYWORD_ONLY}
        made = factory(*[None] * (len(needed) - len(keywords)), **keywords)
        return {place: list(made) if isinstance(made, list | tuple) else [made]}

    advice = f"`.connectors({place}=[...])`, with instances from `rondo.connectors`"
    when = "if the function ignores its arguments and returns Rondo's connectors"
    return converted(f"{place}_connector", advice, made_by, when)


def _gpus(count: Any) -> Any:
    return {"device": "cuda" if count else "cpu"} if 0 <= count <= 1 else None


def _schedule(name: str) -> Entry:
    advice = f"`.training({name}=[[step, value], ...])`"
    return converted(f"{name}_schedule", advice, lambda value: {name: value} if value else {})


def _set(config: Any, **settings: Any) -> Any:
    return config.update_from_dict(settings)


def _framework(config: Any, framework: str = "torch", **settings: Any) -> Any:
    return _set(config, framework=framework, **settings)


def _get(config: Any, key: str, default: Any = None) -> Any:
    return config[key] if key in config or is_rllibs("setting", key) else default


def _compute_single_action(
    algo: Any, observation: Any, *, policy_id: Any = None, explore: Any = None, info: Any = None
) -> Any:
    return algo.get_policy(policy_id).act(observation, info, explore=explore is not False)


_FILTERS = {"NoFilter": {}, "MeanStdFilter": {"env_to_module": ["MeanStdFilter"]}}
_LOSS = "Subclass the learner, override `loss`, and pass it to `.learners(learner_class=...)`"

TABLE = [
    renamed("train_batch_size_per_learner", "train_batch_size", "training"),
    renamed("lambda", "lambda_", "training"),
    renamed("sgd_minibatch_size mini_batch_size_per_learner", "minibatch_size", "training"),
    renamed("num_sgd_iter", "num_epochs", "training"),
    renamed("num_rollout_workers num_workers", "num_env_runners", "env_runners"),
    renamed("num_envs_per_worker", "num_envs_per_env_runner", "env_runners"),
    renamed("num_cpus_per_worker", "num_cpus_per_env_runner", "env_runners"),
    renamed("num_gpus_per_worker", "num_gpus_per_env_runner", "env_runners"),
    renamed("num_learner_workers", "num_learners", "learners"),
    renamed("evaluation_num_workers", "evaluation_num_env_runners", "evaluation"),
    renamed("store_buffer_in_checkpoints", "checkpoint_replay", "checkpointing"),
    renamed("model model_config_dict", "model_config", "rl_module"),
    renamed("recreate_failed_env_runners recreate_failed_workers", "restart_failed_env_runners", "fault_tolerance"),
    renamed("max_num_worker_restarts", "max_num_env_runner_restarts", "fault_tolerance"),
    renamed("num_consecutive_worker_failures_tolerance", "num_consecutive_env_runner_failures_tolerance", "fault_tolerance"),
    renamed("worker_restore_timeout_s", "env_runner_restore_timeout_s", "fault_tolerance"),
    renamed("input", "input_", "offline_data"),
    renamed("callbacks", "callbacks_class", "callbacks"),
    converted("multiagent", "`.multi_agent(...)`", lambda settings: in_rondos_names(settings)),
    _schedule("lr"),
    _schedule("entropy_coeff"),
    _connectors("env_to_module"),
    _connectors("module_to_env"),
    _connectors("learner"),
    converted("observation_filter", "`.connectors(env_to_module=[MeanStdFilter()])`", _FILTERS.get, "as `'MeanStdFilter'` or `'NoFilter'`"),
    only("clip_rewards", [None, False], "`.connectors(learner=[ClipRewards(-1, 1)])`, or `ClipRewards(sign=True)` for `True`"),
    converted("num_gpus num_gpus_per_learner num_gpus_per_learner_worker", '`.learners(device="cuda", num_learners=...)`, for a GPU each', _gpus, "up to 1"),
    converted("hiddens", '`.rl_module(model_config={"head_fcnet_hiddens": [...]})`', lambda widths: {"model_config.head_fcnet_hiddens": widths}),
    only("framework", ["torch"], 'Rondo runs on PyTorch alone, and not on TensorFlow or JAX. Remove the call, or write `.framework("torch")`'),
    only("enable_rl_module_and_learner enable_env_runner_and_connector_v2", [True, False], "Rondo has one stack, which takes the place of both"),
    only("use_gae use_critic", [True], "`.training(lambda_=1.0)` gives plain discounted returns less the critic's baseline"),
    only("vtrace", [True], "Without V-trace, use `A2CConfig` or `PPOConfig`"),
    only("batch_mode", ["truncate_episodes"], "Fragments cut episodes, and the critic values what is left. Remove it"),
    only("shuffle_batch_per_epoch shuffle_sequences", [True], "Every epoch is shuffled. Remove it"),
    only("grad_clip_by", ["global_norm"], "`.training(grad_clip=...)` bounds the global norm"),
    only("opt_type", ["adam"], "The optimiser is Adam. Remove it"),
    only("count_steps_by", ["env_steps"], "Steps are the envs'. Divide `train_batch_size` by the number of agents"),
    only("explore", [True], "Policies that learn explore. For the others: `PolicySpec(explore=False)`, or `algo.evaluate(explore=False)`"),
    only("clip_actions", [True], "Actions are always clipped to their Box. Remove it"),
    only("evaluation_duration_unit", ["episodes"], "`.evaluation(evaluation_duration=...)` counts whole episodes"),
    only("add_default_connectors_to_env_to_module_pipeline add_default_connectors_to_module_to_env_pipeline", [True], "Remove it. A connector that you list replaces the default one of its kind"),
    only("use_worker_filter_stats update_worker_filter_stats synchronize_filter", [True], "The runners' statistics are always merged. Remove it"),
    only("replay_proportion replay_buffer_num_slots", [0], "IMPALA and APPO have no replay. Remove it"),
    only("num_atoms", [1], "Rondo's DQN is not distributional. Remove it"),
    only("noisy", [False], "Rondo's DQN explores by `.training(epsilon=[[0, 1.0], [10_000, 0.05]])`"),
    only("render_env", [False], "`rondo evaluate RUN --video FILE`"),
    only("min_time_s_per_iteration min_train_timesteps_per_iteration", [0, None], "`.reporting(min_sample_timesteps_per_iteration=...)`"),
    only("ignore_env_runner_failures ignore_worker_failures", [False], "`.fault_tolerance(restart_failed_env_runners=True)`, the default, replaces them"),
    needless("evaluation_parallel_to_training", "Evaluation follows its iteration"),
    needless("log_level log_sys_usage", 'Use `logging.getLogger("rondo").setLevel(...)`'),
    needless("disable_env_checking validate_env_runners_after_construction validate_workers_after_construction", "The checks are part of each step"),
    needless("eager_tracing torch_compile_learner torch_compile_worker torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode torch_compile_worker_dynamo_backend torch_compile_worker_dynamo_mode", "`.learners(compute=...)` chooses compiled kernels"),
    needless("num_cpus_for_main_process num_cpus_for_local_worker num_cpus_for_driver num_cpus_per_learner num_cpus_per_learner_worker placement_strategy", "The main process and each learner count as one CPU"),
    needless("create_env_on_local_worker create_env_on_driver create_local_env_runner gym_env_vectorize_mode remote_worker_envs", "Each runner steps its envs in turn; add runners for more processes"),
    needless("num_aggregator_actors_per_learner num_aggregation_workers num_gpu_loader_threads num_multi_gpu_tower_stacks learner_queue_size learner_queue_timeout simple_queue_size max_requests_in_flight_per_learner broadcast_interval max_requests_in_flight_per_env_runner compress_observations", "Each runner has one request at a time, with the latest weights"),
    needless("restart_failed_sub_environments delay_between_env_runner_restarts_s delay_between_worker_restarts_s", "A failed runner is replaced whole, at once"),
    needless("always_attach_evaluation_results keep_per_episode_custom_metrics", "A result has `evaluation` when one ran, with every episode's return"),
    needless("env_runner_health_probe_timeout_s worker_health_probe_timeout_s evaluation_sample_timeout_s metrics_episode_collection_timeout_s", "`.env_runners(sample_timeout_s=...)` says when a runner has hung"),
    needless("policy_map_capacity policy_states_are_swappable", "Every policy stays in memory"),
    needless("evaluation_force_reset_envs_before_iteration", "An evaluation always plays whole new episodes"),
    needless("episodes_to_numpy enable_connectors _enable_rl_module_api _enable_learner_api _enable_new_api_stack", "Rondo has one stack"),
    refused("run stop config", "A file holds flat settings: `algorithm: PPO`, `env: ...` and what was under `config`. Stop with `--stop-return` or `--stop-steps`"),
    refused("is_atari preprocessor_pref", "`.connectors(env_to_module=[ImagePreprocessing(), FrameStacking(4)])`"),
    refused("action_mask_key", "Call the entry `action_mask`, in the observation or in `info`. It needs no setting"),
    refused("horizon", '`.environment(env_config={"max_episode_steps": ...})`, for a Gymnasium id'),
    refused("env_runner_cls sample_collector observation_fn episode_lookback_horizon", "`.connectors(...)`, with `joint` for all agents at once, or `.callbacks(...)`"),
    refused("custom_resources_per_env_runner custom_resources_per_worker", "`.env_runners(num_cpus_per_env_runner=..., num_gpus_per_env_runner=...)` are what Ray reserves"),
    refused("local_gpu_idx _fake_gpus", '`.learners(device="cuda:1")`, or `"cpu"`'),
    refused("logger_config logger_creator", "`algo.fit(out=folder)` writes JSON lines and TensorBoard's files"),
    refused("export_native_model_files checkpoint_trainable_policies_only", "`algo.get_policy(policy_id).save(path)`, or `.export_onnx(path)`"),
    refused("burn_in_len burnin_len", "Recurrent chunks start from the runner's state. With replay: `.connectors(env_to_module=[FrameStacking(4)])`"),
    refused("BC:beta BC:vf_coeff", "BC weighs every action alike. To weigh by advantage, use `MARWILConfig`"),
    refused("APPO:vtrace_clip_pg_rho_threshold", "`.training(clip_param=...)` clips APPO's policy gradient"),
    refused("SAC:prioritized_replay DQN:prioritized_replay buffer_size", '`.training(replay_buffer_config={"type": "prioritized", "capacity": ...})`'),
    refused("learning_starts", "`.training(num_steps_sampled_before_learning_starts=...)`"),
    refused("off_policy_estimation_methods offline_evaluation_interval num_offline_eval_runners offline_eval_batch_size_per_runner", "Policies are scored in an env: `.evaluation(evaluation_interval=...)`"),
    refused("observation_space action_space", "Spaces are read from the env or the dataset. Remove it"),
    refused("exploration_config", "DQN takes `.training(epsilon=[[0, 1.0], [10_000, 0.05]])`, and TD3 `exploration_noise`"),
    refused("rl_module_spec", "`.rl_module(encoder=MyModule)`; for each policy, `.multi_agent(policies={id: PolicySpec(config=...)})`"),
    refused("algorithm_config_overrides_per_module", '`.multi_agent(policies={id: PolicySpec(config={"lr": ...})})`'),
    refused("q_model_config policy_model_config", "`.rl_module(model_config=...)` shapes the actor and the critics alike"),
    refused("optimization_config optimizer", "`.training(lr=...)`, and for SAC `actor_lr`, `critic_lr` and `alpha_lr`"),
    refused("use_circular_buffer circular_buffer_num_batches circular_buffer_iterations_per_batch", "APPO passes over each batch `.training(num_epochs=...)` times"),
    refused("IMPALA:num_epochs IMPALA:minibatch_size", "IMPALA takes one step on each batch. For several, use `APPOConfig`"),
    refused("IMPALA:epsilon APPO:epsilon decay momentum", "The optimiser is Adam: `.training(lr=..., adam_epsilon=...)`"),
    refused("APPO:tau APPO:target_network_update_freq target_update_frequency target_worker_clipping", "APPO keeps no target network: `.training(clip_param=...)` bounds the lag's effect"),
    refused("v_min v_max sigma0", "Rondo's DQN is neither distributional nor noisy. Remove it"),
    refused("bc_logstd_coeff moving_average_sqd_adv_norm_update_rate moving_average_sqd_adv_norm_start", "MARWIL standardises each batch's advantages, and takes `.training(beta=..., vf_coeff=...)`"),
    refused("input_read_method input_read_method_kwargs input_read_episodes input_read_sample_batches input_read_batch_size map_batches_kwargs iter_batches_kwargs dataset_num_iters_per_learner input_read_schema input_compress_columns input_config materialize_data materialize_mapped_data prelearner_class prelearner_buffer_kwargs prelearner_module_synch_period actions_in_input_normalized postprocess_inputs shuffle_buffer_size", "`.offline_data(input_=...)` reads a Minari dataset, and needs no more"),
    refused("output output_config output_compress_columns output_max_file_size output_max_rows_per_file output_write_episodes output_write_remaining_data", "`algo.record(out, episodes)`, or `rondo record`"),
    refused("custom_evaluation_function", "Call `algo.evaluate(env_config=...)` in `on_train_result`"),
    refused("learner_config_dict before_learn_on_batch", _LOSS),
    refused("env_task_fn", '`algo.reconfigure({"env_config": {...}})`'),
    odd_value("lr", "`None`", lambda value: value is None, "Remove it. SAC's `actor_lr`, `critic_lr` and `alpha_lr` win over it"),
    odd_value("minibatch_size", "`None`", lambda value: value is None, "For one minibatch, give it the value of `train_batch_size`"),
    odd_value("n_step", "a range", lambda value: isinstance(value, list | tuple), "`.training(n_step=3)`, one number"),
    odd_value("evaluation_interval", "`0`", lambda value: value is False or repr(value) == "0", "`.evaluation(evaluation_interval=None)`"),
    odd_value("evaluation_duration", "`'auto'`", lambda value: repr(value) == "'auto'", "`.evaluation(evaluation_duration=10)`, a number of episodes"),
    odd_value("policies_to_train", "a function", callable, "`.multi_agent(policies_to_train=[...])`; change it with `algo.reconfigure`"),
    odd_value("input_", "a list of files", lambda value: isinstance(value, list), "`.offline_data(input_=...)` takes the id or folder of one Minari dataset"),
    Entry("inner key", "model_config.post_fcnet_hiddens model_config.post_fcnet_activation", "`head_fcnet_hiddens` and `head_fcnet_activation`"),
    Entry("inner key", "model_config.custom_model model_config.use_attention model_config.fcnet_use_layernorm model_config.head_fcnet_use_layernorm model_config.fcnet_kernel_initializer model_config.fcnet_bias_initializer model_config.head_fcnet_kernel_initializer model_config.head_fcnet_bias_initializer model_config.conv_kernel_initializer model_config.no_final_linear", "`.rl_module(encoder=MyModule)`"),
    Entry("inner key", "model_config.framestack model_config.dim model_config.grayscale", "`.connectors(env_to_module=[ImagePreprocessing(), FrameStacking(4)])`"),
    Entry("inner key", "model_config.log_std_clip_param model_config.fusionnet_hiddens model_config.fusionnet_activation model_config.custom_action_dist", "Remove it. `fcnet_hiddens` and `head_fcnet_hiddens` shape the network, and the action space decides the distribution"),
    Entry("inner key", "replay_buffer_config.prioritized_replay_eps replay_buffer_config.storage_unit replay_buffer_config.replay_sequence_length replay_buffer_config.worker_side_prioritization replay_buffer_config._enable_replay_buffer_api", "Remove it. Replay holds single steps, and takes `type`, `capacity`, `alpha` and `beta`"),
    Entry("inner key", "replay_buffer_config.prioritized_replay replay_buffer_config.prioritized_replay_alpha replay_buffer_config.prioritized_replay_beta", '`replay_buffer_config={"type": "prioritized", "alpha": ..., "beta": ...}`'),
    Entry("config method", "framework", "Remove it", _framework, "with `'torch'`"),
    Entry("config method", "api_stack", "Remove it", _set),
    Entry("config method", "rollouts", "`.env_runners(...)`", _set),
    Entry("config method", "resources", "`.learners(device=...)` and `.env_runners(num_cpus_per_env_runner=...)`", _set),
    Entry("config method", "get", "`config.lr`, or `config.to_dict().get(key)`", _get),
    Entry("config method", "keys values items pop serialize get_state", "`config.to_dict()`, or `config.to_yaml()`"),
    Entry("config method", "framework_str", 'It is always `"torch"`'),
    Entry("config method", "total_train_batch_size", "`config.train_batch_size`"),
    Entry("config method", "is_multi_agent", "`len(algo.agents) > 1`"),
    Entry("config method", "get_default_rl_module_spec get_rl_module_spec get_multi_rl_module_spec", "`.rl_module(model_config=..., encoder=MyModule)`"),
    Entry("config method", "exploration", "DQN takes `.training(epsilon=...)`; the others need nothing"),
    Entry("config method", "validate freeze", "`config.build()` checks the settings, and keeps a frozen copy"),
    Entry("config method", "python_environment experimental", "Remove it. Runners inherit `os.environ`, or on a cluster Ray's `runtime_env`"),
    Entry("algorithm method", "save_to_path", "`algo.save(path)`", lambda algo, path=None: algo.save(path)),
    Entry("algorithm method", "restore_from_path", "`algo.restore(path)`", lambda algo, path: algo.restore(path)),
    Entry("algorithm method", "save_checkpoint load_checkpoint", "`algo.save(path)` and `algo.restore(path)`"),
    Entry("algorithm method", "step", "`algo.train()`"),
    Entry("algorithm method", "get_config get_default_config", "`algo.config`, or `PPO.get_default_config()`"),
    Entry("algorithm method", "metrics logdir", "`algo.train()` returns the result, and `algo.fit(out=folder)` logs it"),
    Entry("algorithm method", "env_to_module_connector module_to_env_connector", "`algo.get_policy().env_to_module` and `.module_to_env`, which `act` applies"),
    Entry("algorithm method", "cleanup", "`algo.stop()`", lambda algo: algo.stop()),
    Entry("algorithm method", "compute_single_action", "`policy = algo.get_policy()` once, then `policy.act(obs)`, which is greedy and far quicker", _compute_single_action, "and as in RLlib it explores, unless `explore=False`"),
    Entry("algorithm method", "compute_actions get_module", "`algo.get_policy(policy_id).act(obs)`, with the raw observation; with memory, `.actor()`"),
    Entry("algorithm method", "foreach_env_runner env_runner_group env_runner workers", '`algo.foreach_env(lambda env: ...)`, or `algo.reconfigure({"env_config": {...}})`'),
    Entry("algorithm method", "eval_env_runner_group eval_env_runner evaluation_workers", "`algo.foreach_env(lambda env: ..., evaluation=True)`"),
    Entry("algorithm method", "learner_group", '`algo.get_weights()`, `algo.set_weights(weights)` and `algo.reconfigure({"lr": ...})`'),
    Entry("algorithm method", "add_module remove_module", "`algo.add_policy(policy_id, PolicySpec(...))` and `algo.remove_policy(policy_id)`"),
    Entry("algorithm method", "export_policy_model export_policy_checkpoint", "`algo.get_policy().export_onnx(path)`, or `.save(path)`"),
    Entry("algorithm method", "training_iteration", "`algo.iteration`"),
    Entry("algorithm method", "training_step", _LOSS),
    Entry("policy method", "compute_single_action compute_actions forward_inference forward_exploration", "`policy.act(obs)`, with the raw observation; with memory, `policy.actor()`"),
    Entry("policy method", "export_model export_checkpoint", "`policy.export_onnx(path)`, or `policy.save(path)`"),
    Entry("episode method", "get_observations get_actions get_rewards", "An episode keeps no steps. `get_return()` is the sum so far; collect the rest from `env` in `on_episode_step`, in `episode.custom_data`"),
    Entry("episode method", "user_data hist_data custom_metrics", "`episode.custom_data`, and `metrics_logger.log_value(key, value)` to report"),
    Entry("hook", "on_episode_created on_environment_created on_sub_environment_created", "`on_episode_start`, or the env's factory"),
    Entry("hook", "on_sample_end on_postprocess_trajectory on_learn_on_batch", "`.connectors(learner=[MyConnector()])`"),
    Entry("hook", "on_evaluate_start", "`on_train_result`, or `.evaluation(evaluation_config=...)`"),
    Entry("hook", "on_workers_recreated", "`on_env_runners_recreated`"),
    Entry("hook", "on_create_policy", "`on_algorithm_init`"),
    Entry("import", "RLModuleSpec MultiRLModuleSpec SingleAgentRLModuleSpec TorchRLModule TorchModelV2 ModelCatalog", "`.rl_module(encoder=MyModule)`, with a plain `nn.Module`; for each policy, `PolicySpec(config=...)`"),
    Entry("import", "RLModule", "`Policy.from_checkpoint(path).act(obs)`; for a network of your own, `.rl_module(encoder=MyModule)`"),
    Entry("import", "ConnectorV2", "Subclass `rondo.connectors.Connector`"),
    Entry("import", "PettingZooEnv ParallelPettingZooEnv", "Give `.environment` the PettingZoo env's factory, with no wrapper"),
    Entry("import", "get_trainable_cls", '`AlgorithmConfig.from_dict({"algorithm": name})`'),
]  # fmt: skip

# RLlib's idioms that are more than a name: what is written there, and what here.
TUNER = (
    "`Tuner(PPO, param_space=config)`",
    (
        "Import `PPO` from `rondo.tune`, or write "
        "`Tuner(rondo.tune.trainable(), param_space=config.to_dict())`"
    ),
)
SEARCH = (
    "`config.training(lr=tune.grid_search([...]))`",
    (
        'A config holds values. Search with `param_space={**config.to_dict(), "lr": tune.grid_search([...])}`'
    ),
)
POLICY_TUPLE = (
    "`policies={id: (None, obs_space, act_space, {...})}`",
    ("Spaces come from the env: `policies={id: PolicySpec(config={...})}`, or a list of ids"),
)
POLICY_SPEC = (
    "`PolicySpec(policy_class, observation_space, action_space, config)`",
    "Spaces come from the env. Write `PolicySpec(config={...})`, with `spaces_of=agent_id` if need be",
)
OWN_OBJECT = (
    "RLlib's own `DefaultModelConfig`, `RLlibCallback`, `PolicySpec`, connectors or configs",
    "Import it, or its base class, from `rondo.rllib`",
)
CHECKPOINT = (
    "`from_checkpoint` of a checkpoint that RLlib wrote",
    "Take its policies with `rondo import CHECKPOINT --out DIR`, then use `Policy.from_checkpoint(DIR)` or `PolicySpec(checkpoint=DIR)`",
)
IDIOMS = [
    TUNER,
    SEARCH,
    POLICY_TUPLE,
    POLICY_SPEC,
    OWN_OBJECT,
    CHECKPOINT,
    ("`policy_mapping_fn(agent_id, episode, worker, **kwargs)`", "The same; `worker` is `None`"),
    ('`config["lr"]`, `config.build(env=...)`, `config.copy(copy_frozen=False)`', "The same"),
    ("`PPO(config=config)`, `PPO.from_checkpoint(path)`", "The same, or `config.build()` and `Algorithm.from_checkpoint(path)`"),
    ("`from_checkpoint(path, config=config)`", "The same: that config wins. Or `from_checkpoint(path, overrides={...})`"),
    ("`PPOConfig.overrides(lr=...)`, `DefaultModelConfig(...)`", "The same, or a plain dict"),
    ("`algo.save().checkpoint.path`", "`algo.save()` returns the path"),
    ("`log_value(..., clear_on_reduce=True)`", "The same: without a `window`, each iteration starts afresh"),
    ('`result["episode_reward_mean"]`', '`result["env_runners"]["episode_return_mean"]`, which is `None` before the first episode'),
]  # fmt: skip

_BY_NAME = {(entry.kind, name): entry for entry in TABLE for name in entry.names.split()}
_FREE = "env_config", "evaluation_config", "model_config", "policies", "policy_mapping"  # Any keys.
ALIASES = {name: entry.renamed_to for (_, name), entry in _BY_NAME.items() if entry.renamed_to}


def is_rllibs(kind: Kind, name: object) -> bool:
    return (kind, name) in _BY_NAME


def advice_on(kind: Kind, name: str) -> str:
    """A sentence for an error about this name, or nothing if it is not RLlib's."""
    entry = _BY_NAME.get((kind, name))
    return (
        ""
        if entry is None
        else f"{name.rpartition(':')[2]!r} is RLlib's. In Rondo: {entry.advice}."
    )


def advice_on_value(key: str, value: object) -> str:
    """A sentence for an error about this value, or nothing if it is not what RLlib takes."""
    entry = _BY_NAME.get(("value", key))
    if entry is not None and entry.applies(value):
        return f" In Rondo: {entry.advice}."
    for part in value if isinstance(value, list | tuple) else [value]:
        for base in (part if isinstance(part, type) else type(part)).__mro__:
            if str(base.__module__).startswith("ray.rllib."):
                return f" {base.__name__} is RLlib's own. {OWN_OBJECT[1]}."
    return ""


def method(kind: Kind, name: str) -> Callable[..., Any] | None:
    """What stands in for RLlib's method. It raises for one that has no stand-in."""
    if (entry := _BY_NAME.get((kind, name))) is None:
        return None
    if (adapter := entry.adapter) is None:
        raise RLlibAttributeError(advice_on(kind, name))

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            signature(adapter).bind(*arguments, **keywords)
        except TypeError as error:
            raise ConfigError(f"{name}: {error}. {advice_on(kind, name)}") from None
        return adapter(*arguments, **keywords)

    return call


def advising(kind: Kind) -> Callable[[Class], Class]:
    """Has a class answer RLlib's names with advice. A `__getattr__` would slow all its others."""

    def decorate(cls: Class) -> Class:
        for name in (name for own, name in _BY_NAME if own == kind):
            setattr(cls, name, property(partial(_refuse, kind, name)))
        return cls

    return decorate


def _refuse(kind: Kind, name: str, owner: object) -> None:
    raise RLlibAttributeError(advice_on(kind, name))


def is_converted(key: str) -> bool:
    """Whether RLlib keeps it apart from the setting that it becomes here."""
    return is_rllibs("setting", key) and key not in (*ALIASES, "multiagent")


def in_rondos_names(changes: Mapping[str, Any]) -> dict[str, Any]:
    return with_sources(changes)[0]


def with_sources(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The changes in Rondo's names, and the key that gave each."""
    result: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for key, value in changes.items():
        for name, own in _translated(key, value).items():
            if name in result and result[name] != own:
                raise ConfigError(
                    f"{sources[name]} and {key} are one setting: give only one of them."
                )
            result[name], sources[name] = own, key
    return result, sources


def _translated(key: str, value: Any) -> dict[str, Any]:
    name, dot, path = str(key).partition(".")
    if name in ALIASES:
        return {f"{ALIASES[name]}{dot}{path}": value}
    if (entry := _BY_NAME.get(("setting", key))) is None:
        if isinstance(value, Mapping) and {"run", "config"} <= value.keys() and name not in _FREE:
            raise ConfigError(f"{key!r} is a Tune experiment. {advice_on('setting', 'run')}")
        return {key: value}
    try:
        settings: dict[str, Any] | None = entry.adapter(value) if entry.adapter else None
    except Exception as error:
        raise ConfigError(
            f"{advice_on('setting', key)} As given, it raised {describe(error)}."
        ) from error
    if settings is None:
        given = f"{key}={value!r} has no counterpart. " * bool(entry.adapter)
        raise ConfigError(given + advice_on("setting", key))
    if settings is _NO_EFFECT:
        warn_of_no_effect(key)
    return settings


@cache  # Once is enough, and a change may be applied several times on its way into a run.
def warn_of_no_effect(key: str) -> None:
    logger.warning("RLlib's %s has no effect in Rondo. %s.", key, _BY_NAME["setting", key].advice)
