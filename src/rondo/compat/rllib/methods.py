"""RLlib's methods, hooks and imports."""

# ruff: noqa: E501  (A table reads best a row to a line.)

from typing import Any

from rondo.compat.rllib.entries import OVERRIDE_LOSS, Entry
from rondo.foreign_names import is_foreign


def _set(config: Any, **settings: Any) -> Any:
    return config.update_from_dict(settings)


def _framework(config: Any, framework: str = "torch", **settings: Any) -> Any:
    return _set(config, framework=framework, **settings)


def _get(config: Any, key: str, default: Any = None) -> Any:
    return config[key] if key in config or is_foreign("setting", key) else default


def _compute_single_action(
    algo: Any, observation: Any, *, policy_id: Any = None, explore: Any = None, info: Any = None
) -> Any:
    return algo.get_policy(policy_id).act(observation, info, explore=explore is not False)


METHODS = [
    Entry("config method", "framework", "Remove it", _framework, "with `'torch'`"),
    Entry("config method", "api_stack", "Remove it", _set),
    Entry("config method", "rollouts", "`.env_runners(...)`", _set),
    Entry("config method", "resources", "`.learners(device=...)` and `.env_runners(num_cpus_per_env_runner=...)`", _set),
    Entry("config method", "get", "`config.lr`, or `config.to_dict().get(key)`", _get),
    Entry("config method", "keys values items pop serialize get_state", "`config.to_dict()`, or `config.to_yaml()`"),
    Entry("config method", "framework_str", 'It is always `"torch"`'),
    Entry("config method", "total_train_batch_size", "`config.train_batch_size`"),
    Entry("config method", "is_multi_agent", "`len(algo.agents) > 1`"),
    Entry("config method", "get_default_rl_module_spec get_rl_module_spec get_multi_rl_module_spec", "`.rl_module(model_config=..., module=MyModule)`"),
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
    Entry("algorithm method", "training_step", OVERRIDE_LOSS),
    Entry("policy method", "compute_single_action compute_actions forward_inference forward_exploration", "`policy.act(obs)`, with the raw observation; with memory, `policy.actor()`"),
    Entry("policy method", "export_model export_checkpoint", "`policy.export_onnx(path)`, or `policy.save(path)`"),
    Entry("learner method", "compute_loss_for_module compute_losses compute_loss", "`def loss(self, batch)`, which returns `(loss, metrics)`"),
    Entry("learner method", "configure_optimizers_for_module", "`def configure_optimizers(self)`, which returns a list of torch optimisers"),
    Entry("learner method", "before_gradient_based_update after_gradient_based_update additional_update additional_update_for_module update_from_batch update_from_episodes", "`def update(self, batch)`, with your code before or after `super().update(batch)`"),
    Entry("learner method", "postprocess_gradients postprocess_gradients_for_module compute_gradients", "`def backward(self, batch)`: after `super().backward(batch)`, change each `parameter.grad` in place, and return its result"),
    Entry("learner method", "build", "`def __init__(self, spec)`: make your modules after `super().__init__(spec)`"),
    Entry("learner method", "rl_module_required_apis", "Remove it. A module's outputs are checked when the run is built"),
    Entry("config override", "validate", "`def check(self)` in the config's `settings_class`"),
    Entry("config override", "get_default_learner_class", "Set the class attribute `default_learner`"),
    Entry("config override", "get_default_rl_module_spec", "`.rl_module(module=MyModule)`"),
    Entry("config override", "build_env_to_module_connector build_module_to_env_connector build_learner_connector", "`.connectors(env_to_module=[...], module_to_env=[...], learner=[...])`"),
    Entry("module override", "setup", "Make the layers in `def __init__(self, observation_space, action_space, model_config)`"),
    Entry("module override", "_forward _forward_train _forward_inference _forward_exploration forward_train forward_inference forward_exploration", "`def forward(self, obs, state)`, and `forward_policy` to act without the critic"),
    Entry("module override", "compute_values compute_q_values", "Return `value` or `q_values` from the `forward` of a `rondo.Module`"),
    Entry("module override", "get_initial_state", "`def initial_state(self)`"),
    Entry("module override", "get_train_action_dist_cls get_exploration_action_dist_cls get_inference_action_dist_cls", "Return a `distribution` from the `forward` of a `rondo.Module`"),
    Entry("connector override", "recompute_output_observation_space recompute_output_action_space", "`def output_space(self, space)`"),
    Entry("connector override", "merge_states reset_state", "`def take_delta(self)` and `def merge_deltas(self, deltas)`"),
    Entry("connector override", "get_ctor_args_and_kwargs", "`def get_config(self)`"),
    Entry("episode method", "get_observations get_actions get_rewards", "An episode keeps no steps. `get_return()` is the sum so far; collect the rest from `env` in `on_episode_step`, in `episode.custom_data`"),
    Entry("episode method", "user_data hist_data custom_metrics", "`episode.custom_data`, and `metrics_logger.log_value(key, value)` to report"),
    Entry("hook", "on_episode_created on_environment_created on_sub_environment_created", "`on_episode_start`, or the env's factory"),
    Entry("hook", "on_sample_end on_postprocess_trajectory on_learn_on_batch", "`.connectors(learner=[MyConnector()])`"),
    Entry("hook", "on_evaluate_start", "`on_train_result`, or `.evaluation(evaluation_config=...)`"),
    Entry("hook", "on_workers_recreated", "`on_env_runners_recreated`"),
    Entry("hook", "on_create_policy", "`on_algorithm_init`"),
    Entry("rl module", "action_dist_cls Columns.ACTIONS", "Write a `rondo.Module` that returns a `distribution`; or for a scripted policy, `PolicySpec(act=function)`"),
    Entry("rl module", "get_state set_state get_ctor_args_and_kwargs", "Remove it. Parameters and buffers are saved and sent to runners"),
    Entry("rl module", "compute_advantage_distribution compute_target_q_values compute_self_supervised_loss", "Write a `rondo.Module` that returns `q_values`, a `critic`, or a learner that overrides `loss`"),
    Entry("rl module", "input_specs_train input_specs_inference input_specs_exploration output_specs_train output_specs_inference output_specs_exploration", "Remove it. A module's outputs are checked when the run is built"),
    Entry("import", "*Trainer Trainer", "`PPOConfig().environment(env).build()`, or `PPO(config=config, env=env)`; and likewise for each algorithm"),
    Entry("import", "PG PGConfig ApexDQN ApexDQNConfig R2D2 R2D2Config SimpleQ SimpleQConfig DDPG DDPGConfig DDPPO DDPPOConfig DreamerV3 DreamerV3Config ES ESConfig ARS ARSConfig", 'There is no such algorithm. The nearest are `A2CConfig` for PG, `DQNConfig` for its variants, `TD3Config` for DDPG, and otherwise `PPOConfig`'),
    Entry("import", "TorchModelV2 TFModelV2 ModelV2 *Catalog *RLModule SingleAgentRLModuleSpec", "`.rl_module(module=MyModule)`, with a `TorchRLModule` or a `rondo.Module`. `rondo.networks` has the built-in networks, and `shared_modules` shares layers"),
    Entry("import", "*Distribution TorchCategorical TorchMultiCategorical TorchDiagGaussian TorchSquashedGaussian TorchDeterministic", "Write a `rondo.Module` that returns a `distribution` from `torch.distributions`"),
    Entry("import", "QNetAPI SelfSupervisedLossAPI", "Write a `rondo.Module` that returns `q_values`, a `critic`, or a learner that overrides `loss`"),
    Entry("import", "*Learner *TorchPolicy *TFPolicy TorchPolicyV2 LearnerGroup", "Subclass `rondo.algorithms.PPOLearner` or its like, override `loss`, and pass it to `.learners(learner_class=...)`"),
    Entry("import", "ConnectorV2 ConnectorPipelineV2 EnvToModulePipeline ModuleToEnvPipeline LearnerConnectorPipeline", "Subclass `rondo.connectors.Connector`, or for observations `SingleAgentObservationPreprocessor`. A policy has its pipelines"),
    Entry("import", "Add*Batch AddTimeDimToBatchAndZeroPad AddOneTsToEpisodesAndTruncate AgentToModuleMapping ModuleToAgentUnmapping BatchIndividualItems UnBatchToIndividualItems NumpyToTensor TensorToNumpy GetActions NormalizeAndClipActions WriteObservationsToEpisodes", "Remove it. Rondo batches observations and fits actions itself, and a learner connector can set `needs_next_obs` and `info_keys`"),
    Entry("import", "PolicyServerInput ExternalEnv ExternalMultiAgentEnv", "`.environment(rondo.ExternalEnv(observation_space, action_space, port=9900))`, which a `PolicyClient` calls; to act without learning, `rondo serve PATH`"),
    Entry("import", "*EnvRunner EnvRunnerGroup RolloutWorker WorkerSet", "`.env_runners(num_env_runners=...)`, and `algo.foreach_env(lambda env: ...)` to reach the envs"),
    Entry("import", "*ReplayBuffer", '`.training(replay_buffer_config={"type": "prioritized", "capacity": ...})`'),
    Entry("import", "SampleBatch MultiAgentBatch", "A batch is a dict of columns, whose names are in `Columns`"),
    Entry("import", "JsonReader JsonWriter OfflineData", "`.offline_data(input_=...)` reads, and `algo.record(out, episodes)` writes"),
    Entry("import", "ImportanceSampling WeightedImportanceSampling DirectMethod DoublyRobust", "`rondo.estimate(policy, log)`"),
    Entry("import", "PettingZooEnv ParallelPettingZooEnv", "Give `.environment` the PettingZoo env's factory, with no wrapper"),
    Entry("import", "BaseEnv VectorEnv make_multi_agent", "Give `.environment` a Gymnasium env, a Gymnasium vector env or a `MultiAgentEnv`"),
    Entry("import", "get_trainable_cls", '`AlgorithmConfig.from_dict({"algorithm": name})`'),
]  # fmt: skip
