"""RLlib's settings, their values and the keys inside them."""

# ruff: noqa: E501  (A table reads best a row to a line.)

from typing import Any

from rondo.compat.rllib.entries import (
    OVERRIDE_LOSS,
    Entry,
    converted,
    needless,
    odd_value,
    only,
    refused,
    renamed,
)
from rondo.compat.rllib.specs import UNUSED_ARGUMENTS, settings_of
from rondo.errors import ConfigError
from rondo.foreign_names import in_rondos_names
from rondo.signatures import signature


def _connectors(place: str) -> Entry:
    def made_by(factory: Any) -> Any:
        if factory is None:
            return {place: []}
        parameters = signature(factory).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        keywords = {p.name: None for p in needed if p.kind is p.KEYWORD_ONLY}
        made = factory(*[None] * (len(needed) - len(keywords)), **keywords)
        listed = [one for one in (made if isinstance(made, list | tuple) else [made]) if one != []]
        joint = [one for one in listed if getattr(one, "places", ()) == ("joint",)]
        if place != "env_to_module" or not joint:
            return {place: listed}
        if listed[: len(joint)] != joint:
            raise ConfigError(
                "A MultiAgentObservationPreprocessor must come before the other connectors."
            )
        return {"joint": joint, place: listed[len(joint) :]}

    advice = f"`.connectors({place}=[...])`, with instances from `rondo.connectors`"
    when = "if the function ignores its arguments and returns connectors or preprocessors of `rondo.rllib` or `rondo.connectors`"
    return converted(f"{place}_connector", advice, made_by, when)


def _gpus(count: Any) -> Any:
    if count == 0:
        return {"device": "cpu"}
    return {"device": "cuda", "gpu_share": count} if 0 < count <= 1 else None


def _schedule(name: str) -> Entry:
    advice = f"`.training({name}=[[step, value], ...])`"
    return converted(f"{name}_schedule", advice, lambda value: {name: value} if value else {})


_FILTERS = {"NoFilter": {}, "MeanStdFilter": {"env_to_module": ["MeanStdFilter"]}}

SETTINGS = [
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
    converted("multiagent", "`.multi_agent(...)`", in_rondos_names),
    _schedule("lr"),
    _schedule("entropy_coeff"),
    _connectors("env_to_module"),
    _connectors("module_to_env"),
    _connectors("learner"),
    converted("rl_module_spec", "`.rl_module(module=MyModule, model_config=...)`; for each policy, `.multi_agent(policies={id: PolicySpec(config=...)})`", settings_of, "with the specs of `rondo.rllib`"),
    converted("observation_filter", "`.connectors(env_to_module=[MeanStdFilter()])`", _FILTERS.get, "as `'MeanStdFilter'` or `'NoFilter'`"),
    only("clip_rewards", [None, False], "`.connectors(learner=[ClipRewards(-1, 1)])`, or `ClipRewards(sign=True)` for `True`"),
    converted("num_gpus num_gpus_per_learner num_gpus_per_learner_worker", '`.learners(device="cuda", gpu_share=..., num_learners=...)`, for up to a GPU each', _gpus, "up to 1"),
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
    only("render_env", [False], "`rondo evaluate RUN --video FILE`"),
    only("min_time_s_per_iteration min_train_timesteps_per_iteration", [0, None], "`.reporting(min_sample_timesteps_per_iteration=...)`"),
    only("ignore_env_runner_failures ignore_worker_failures", [False], "`.fault_tolerance(restart_failed_env_runners=True)`, the default, replaces them"),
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
    refused("run stop config", "`rondo train FILE` takes the experiment as it is. In Python, give flat settings: `algorithm`, `env` and what was under `config`"),
    refused("is_atari preprocessor_pref", "`.connectors(env_to_module=[ImagePreprocessing(), FrameStacking(4)])`"),
    refused("action_mask_key", "Call the entry `action_mask`, in the observation or in `info`. It needs no setting"),
    refused("horizon", '`.environment(env_config={"max_episode_steps": ...})`, for a Gymnasium id'),
    refused("soft_horizon no_done_at_end", "Have the env return `truncated`, and the critic values what is left"),
    refused("evaluation_num_episodes", "`.evaluation(evaluation_duration=...)`"),
    refused("simple_optimizer", "Rondo has one training loop. Remove it"),
    refused("env_runner_cls sample_collector observation_fn episode_lookback_horizon", "`.connectors(...)`, with `joint` for all agents at once, or `.callbacks(...)`"),
    refused("custom_resources_per_env_runner custom_resources_per_worker", "`.env_runners(num_cpus_per_env_runner=..., num_gpus_per_env_runner=...)` are what Ray reserves"),
    refused("local_gpu_idx _fake_gpus", '`.learners(device="cuda:1")`, or `"cpu"`'),
    refused("logger_config logger_creator", "`algo.fit(out=folder)` writes JSON lines and TensorBoard's files"),
    refused("export_native_model_files checkpoint_trainable_policies_only", "`algo.get_policy(policy_id).save(path)`, or `.export_onnx(path)`"),
    refused("PPO:burn_in_len burnin_len", "On-policy sequences start from the runner's state, so remove it. DQN, SAC, TD3 and TQC take `.training(burn_in_len=...)`"),
    refused("BC:beta BC:vf_coeff", "BC weighs every action alike. To weigh by advantage, use `MARWILConfig`"),
    refused("APPO:vtrace_clip_pg_rho_threshold", "`.training(clip_param=...)` clips APPO's policy gradient"),
    refused("SAC:prioritized_replay DQN:prioritized_replay buffer_size", '`.training(replay_buffer_config={"type": "prioritized", "capacity": ...})`'),
    refused("learning_starts", "`.training(num_steps_sampled_before_learning_starts=...)`"),
    refused("off_policy_estimation_methods offline_evaluation_interval num_offline_eval_runners offline_eval_batch_size_per_runner", "`.evaluation(evaluation_interval=..., evaluation_estimator=...)` estimates on held-out episodes, and `rondo.estimate` on any log"),
    refused("observation_space PPO:action_space", "Spaces are read from the env or the data. Only an offline algorithm takes `action_space`"),
    refused("exploration_config", "DQN takes `.training(epsilon=[[0, 1.0], [10_000, 0.05]])`, and TD3 `exploration_noise`"),
    refused("algorithm_config_overrides_per_module", '`.multi_agent(policies={id: PolicySpec(config={"lr": ...})})`'),
    refused("q_model_config policy_model_config", "`.rl_module(model_config=...)` shapes the actor and the critics alike"),
    refused("optimization_config optimizer", "`.training(lr=...)`, and for SAC `actor_lr`, `critic_lr` and `alpha_lr`"),
    refused("use_circular_buffer circular_buffer_num_batches circular_buffer_iterations_per_batch", "APPO passes over each batch `.training(num_epochs=...)` times"),
    refused("IMPALA:num_epochs IMPALA:minibatch_size", "IMPALA takes one step on each batch. For several, use `APPOConfig`"),
    refused("IMPALA:epsilon APPO:epsilon decay momentum", "The optimiser is Adam: `.training(lr=..., adam_epsilon=...)`"),
    refused("APPO:tau APPO:target_network_update_freq target_update_frequency target_worker_clipping", "APPO keeps no target network: `.training(clip_param=...)` bounds the lag's effect"),
    refused("bc_logstd_coeff moving_average_sqd_adv_norm_update_rate moving_average_sqd_adv_norm_start", "MARWIL standardises each batch's advantages, and takes `.training(beta=..., vf_coeff=...)`"),
    refused("input_read_method input_read_method_kwargs input_read_episodes input_read_sample_batches input_read_batch_size map_batches_kwargs iter_batches_kwargs dataset_num_iters_per_learner input_read_schema input_compress_columns input_config materialize_data materialize_mapped_data prelearner_class prelearner_buffer_kwargs prelearner_module_synch_period actions_in_input_normalized postprocess_inputs shuffle_buffer_size", "`.offline_data(input_=...)` reads a table or a Minari dataset, and `columns=` names a table's columns"),
    refused("output output_config output_compress_columns output_max_file_size output_max_rows_per_file output_write_episodes output_write_remaining_data", "`algo.record(out, episodes)`, or `rondo record`"),
    refused("custom_evaluation_function", "Call `algo.evaluate(env_config=...)` in `on_train_result`"),
    refused("learner_config_dict before_learn_on_batch", OVERRIDE_LOSS),
    refused("env_task_fn", '`algo.reconfigure({"env_config": {...}})`'),
    odd_value("lr", "`None`", lambda value: value is None, "Remove it. SAC's `actor_lr`, `critic_lr` and `alpha_lr` win over it"),
    odd_value("minibatch_size", "`None`", lambda value: value is None, "For one minibatch, give it the value of `train_batch_size`"),
    odd_value("n_step", "a range", lambda value: isinstance(value, list | tuple), "`.training(n_step=3)`, one number"),
    odd_value("evaluation_interval", "`0`", lambda value: value is False or repr(value) == "0", "`.evaluation(evaluation_interval=None)`"),
    odd_value("evaluation_duration", "`'auto'`", lambda value: repr(value) == "'auto'", "`.evaluation(evaluation_duration=10)`, a number of episodes"),
    odd_value("policies_to_train", "a function", callable, "`.multi_agent(policies_to_train=[...])`; change it with `algo.reconfigure`"),
    Entry("inner key", "model_config.post_fcnet_hiddens model_config.post_fcnet_activation", "`head_fcnet_hiddens` and `head_fcnet_activation`"),
    Entry("inner key", "model_config.custom_model model_config.use_attention model_config.fcnet_use_layernorm model_config.head_fcnet_use_layernorm model_config.fcnet_kernel_initializer model_config.fcnet_bias_initializer model_config.head_fcnet_kernel_initializer model_config.head_fcnet_bias_initializer model_config.conv_kernel_initializer model_config.no_final_linear", "`.rl_module(encoder=MyEncoder)` or `.rl_module(module=MyModule)`"),
    Entry("inner key", "model_config.framestack model_config.dim model_config.grayscale", "`.connectors(env_to_module=[ImagePreprocessing(), FrameStacking(4)])`"),
    Entry("inner key", "model_config.log_std_clip_param model_config.fusionnet_hiddens model_config.fusionnet_activation model_config.custom_action_dist", "Remove it. `fcnet_hiddens` and `head_fcnet_hiddens` shape the network, and the action space decides the distribution"),
    Entry("inner key", "replay_buffer_config.prioritized_replay_eps replay_buffer_config.storage_unit replay_buffer_config.replay_sequence_length replay_buffer_config.worker_side_prioritization replay_buffer_config._enable_replay_buffer_api", "Remove it. Replay holds single steps, and takes `type`, `capacity`, `alpha` and `beta`"),
    Entry("inner key", "replay_buffer_config.prioritized_replay replay_buffer_config.prioritized_replay_alpha replay_buffer_config.prioritized_replay_beta", '`replay_buffer_config={"type": "prioritized", "alpha": ..., "beta": ...}`'),
    *(Entry("spec", name, advice, dict if is_harmless else None, "with a warning") for name, (is_harmless, advice) in UNUSED_ARGUMENTS.items()),
]  # fmt: skip
