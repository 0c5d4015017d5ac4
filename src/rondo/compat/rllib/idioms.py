"""RLlib's idioms that are more than a name: what is written there, and what in Rondo."""

# ruff: noqa: E501  (A table reads best a row to a line.)

IDIOMS = {
    "tuner": ("`Tuner(PPO, param_space=config)`", "Import `PPO` from `rondo.tune`, or write `Tuner(rondo.tune.trainable(), param_space=config.to_dict())`"),
    "search": ("`config.training(lr=tune.grid_search([...]))`", 'A config holds values. Search with `param_space={**config.to_dict(), "lr": tune.grid_search([...])}`'),
    "policy_tuple": ("`policies={id: (None, obs_space, act_space, {...})}`", "Spaces come from the env: `policies={id: PolicySpec(config={...})}`, or a list of ids"),
    "policy_spec": ("`PolicySpec(policy_class, observation_space, action_space, config)`", "Spaces come from the env. Write `PolicySpec(config={...})`, with `spaces_of=agent_id` if need be"),
    "rllib_object": ("RLlib's own `DefaultModelConfig`, `RLlibCallback`, `PolicySpec`, `TorchRLModule`, connectors or configs", "Import it, or its base class, from `rondo.rllib`"),
    "checkpoint": ("`from_checkpoint` of a checkpoint that RLlib wrote", "Take its policies with `rondo import CHECKPOINT --out DIR`, then use `Policy.from_checkpoint(DIR)` or `PolicySpec(checkpoint=DIR)`"),
    "mapping_fn": ("`policy_mapping_fn(agent_id, episode, worker, **kwargs)`", "The same; `worker` is `None`"),
    "config_access": ('`config["lr"]`, `config.build(env=...)`, `config.copy(copy_frozen=False)`', "The same"),
    "constructor": ("`PPO(config=config)`, `PPO.from_checkpoint(path)`", "The same, or `config.build()` and `Algorithm.from_checkpoint(path)`"),
    "checkpoint_config": ("`from_checkpoint(path, config=config)`", "The same: that config wins. Or `from_checkpoint(path, overrides={...})`"),
    "overrides": ("`PPOConfig.overrides(lr=...)`, `DefaultModelConfig(...)`", "The same, or a plain dict"),
    "save_result": ("`algo.save().checkpoint.path`", "`algo.save()` returns the path"),
    "clear_on_reduce": ("`log_value(..., clear_on_reduce=True)`", "The same: without a `window`, each iteration starts afresh"),
    "old_result": ('`result["episode_reward_mean"]`', '`result["env_runners"]["episode_return_mean"]`, which is `None` before the first episode'),
}  # fmt: skip
