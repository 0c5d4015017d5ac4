"""Modules, specs and preprocessors that were written for RLlib."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rondo
from rondo import Algorithm, ConfigError, Policy, PolicySpec, rllib
from rondo.registry import ALGORITHMS
from rondo.rllib import Columns, MultiRLModuleSpec, RLModuleSpec


class Match(gymnasium.Env):
    """One step, which pays for the action that the observation shows."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.wanted], {}

    def step(self, action):
        return np.zeros(2, np.float32), float(action == self.wanted), True, False, {}


class Recall(Match):
    """The same, a blank step later."""

    def reset(self, *, seed=None, options=None):
        self.has_waited = False
        return super().reset(seed=seed)

    def step(self, action):
        if self.has_waited:
            return super().step(action)
        self.has_waited = True
        return np.zeros(2, np.float32), 0.0, False, False, {}


class Pair(rllib.MultiAgentEnv):
    agents = possible_agents = ["a", "b"]
    observation_space, action_space = Match.observation_space, Match.action_space

    def reset(self, *, seed=None, options=None):
        return {"a": np.float32([1, 0]), "b": np.float32([0, 1])}, {}

    def step(self, actions):
        return self.reset()[0], dict(actions), {"__all__": True}, {}, {}


class Dense(rllib.TorchRLModule, rllib.ValueFunctionAPI):
    def __init__(self, *, observation_space, **others):
        self.inputs = observation_space.shape[0]
        super().__init__(observation_space=observation_space, **others)

    @rllib.override(rllib.TorchRLModule)
    def setup(self):
        width = self.model_config.get("lstm_cell_size", 8)  # Rondo's default is 64.
        self.body = nn.Linear(self.inputs, width)
        self.pi, self.vf = nn.Linear(width, self.action_space.n), nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.pi(self.body(batch[Columns.OBS]))}

    def _forward_train(self, batch):
        features = self.body(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: self.pi(features), Columns.EMBEDDINGS: features}

    def compute_values(self, batch, embeddings=None):
        self.had_embeddings = embeddings is not None
        return self.vf(embeddings if self.had_embeddings else self.body(batch["obs"])).squeeze(-1)


class Recurrent(Dense):
    def setup(self):
        super().setup()
        self.body = nn.GRU(2, 8, batch_first=True)

    def get_initial_state(self):
        return {"h": np.full(8, 0.5)}

    def _forward(self, batch, **kwargs):
        features, h = self.body(batch[Columns.OBS], batch[Columns.STATE_IN]["h"][None])
        return {
            Columns.ACTION_DIST_INPUTS: self.pi(features),
            Columns.STATE_OUT: {"h": h[0]},
            Columns.EMBEDDINGS: features,
        }

    def _forward_train(self, batch):
        return {k: v for k, v in self._forward(batch).items() if k != Columns.STATE_OUT}

    def compute_values(self, batch, embeddings=None):
        features = self._forward(batch)["embeddings"] if embeddings is None else embeddings
        return self.vf(features).squeeze(-1)


class Padded(rllib.SingleAgentObservationPreprocessor):
    def __init__(self, value=0.0):
        super().__init__()
        self.value = value

    def recompute_output_observation_space(self, input_observation_space, input_action_space):
        return spaces.Box(-9, 9, (input_observation_space.shape[0] + 1,))

    def preprocess(self, observation, episode):
        return np.append(observation, self.value + (episode.agent_id == "b"))


class Swapped(rllib.MultiAgentObservationPreprocessor):
    def preprocess(self, observations, episode):
        return {"a": observations["b"]}


def config_of(module=Dense, env=Match, **model_config):
    config = rllib.PPOConfig().environment(env).debugging(seed=0).learners(compute="auto")
    config.training(train_batch_size=64, minibatch_size=64, num_epochs=4, lr=0.03)
    return config.rl_module(
        rl_module_spec=RLModuleSpec(module_class=module, model_config=model_config)
    )


def variant(**members):
    return type("Variant", (Dense,), members | {"__module__": __name__})


def width_of(policy):
    return policy.network.module.pi.in_features


def test_the_outputs_are_the_modules_own():
    module = RLModuleSpec(Dense, Match.observation_space, Match.action_space).build()
    obs = torch.rand(5, 2)
    outputs, features = module(obs, None), module.body(obs)
    assert module.had_embeddings and torch.equal(outputs["embeddings"], features)
    assert torch.equal(outputs["logits"], module.pi(features))
    assert torch.equal(outputs["value"], module.vf(features)[:, 0])
    assert torch.equal(module.forward_value(obs, None)["value"], outputs["value"])


def test_a_recurrent_module_unrolls_as_it_steps():
    module = Recurrent(Match.observation_space, Match.action_space)
    obs, state = torch.rand(2, 3, 2), {"h": torch.rand(2, 8)}
    mask = torch.tensor([[True, True, False], [True, True, True]])
    own = module.forward_train({"obs": obs, "state_in": state})["action_dist_inputs"]
    whole, stepped = module.unroll(obs, state, mask), rondo.Module.unroll(module, obs, state, mask)
    assert torch.equal(whole["logits"], own[mask])
    for name in "logits", "value":
        assert torch.allclose(whole[name], stepped[name], atol=1e-6)


def test_a_recurrent_module_learns_to_remember():
    with config_of(Recurrent, Recall, max_seq_len=2).build() as algo:
        for _ in range(8):
            algo.train()
        assert algo.evaluate()["env_runners"]["episode_return_mean"] == 1


def test_it_learns_with_a_runner_process_and_comes_back_from_a_checkpoint(tmp_path):
    config = config_of().env_runners(
        num_env_runners=1, env_to_module_connector=lambda env, spaces, device: Padded(2.0)
    )
    with config.build() as algo:
        for _ in range(4):
            algo.train()
        path, weights = algo.save(tmp_path / "saved"), algo.get_weights()
    policy = Policy.from_checkpoint(path)
    assert [policy.act(obs) for obs in np.eye(2)] == [0, 1] and width_of(policy) == 8
    assert policy.trace([1, 0])[0]["output"].tolist() == [1, 0, 2]
    with Algorithm.from_checkpoint(path, overrides={"num_env_runners": 0}) as again:
        np.testing.assert_equal(again.get_weights(), weights)
        again.train()


def test_each_way_of_acting_has_its_method():
    def exploration(self, batch):
        return {"action_dist_inputs": torch.tensor([[50.0, 0.0]]).repeat(len(batch["obs"]), 1)}

    def inference(self, batch):
        return {Columns.ACTIONS: torch.ones(len(batch["obs"]), dtype=torch.long)}

    module = variant(_forward_exploration=exploration, _forward_inference=inference)
    with config_of(module).build() as algo:
        policy = algo.get_policy()
    assert (policy.act([1, 0], explore=True), policy.act([1, 0])) == (0, 1)


@pytest.mark.parametrize("allowed", [0, 1])
def test_masks_apply(allowed):
    with config_of().build() as algo:
        policy, info = algo.get_policy(), {"action_mask": np.eye(2)[allowed]}
    assert {policy.act([1, 0], info, explore=bool(n)) for n in range(9)} == {allowed}


def test_a_preprocessor_can_make_the_mask():
    class Masking(rllib.SingleAgentObservationPreprocessor):
        def recompute_output_observation_space(self, observations, actions):
            return spaces.Dict(
                {"seen": observations, "action_mask": spaces.MultiBinary([actions.n])}
            )

        def preprocess(self, observation, episode):
            return {"seen": observation, "action_mask": [0, 1]}

    config = config_of(None).env_runners(env_to_module_connector=lambda env: Masking())
    with config.learners(compute="torch").build() as algo:
        assert {algo.get_policy().act([1, 0], explore=True) for _ in range(12)} == {1}


def test_a_given_key_counts_even_at_rondos_default(tmp_path, caplog):
    config = config_of().rl_module(model_config={"lstm_cell_size": 64, "widht": 3})
    with config.build() as algo:
        assert width_of(Policy.from_checkpoint(algo.save(tmp_path / "saved"))) == 64
    assert "Dense did not read model_config.widht" in caplog.text


@pytest.mark.parametrize("spec_first", [True, False])
def test_each_policy_gets_its_module_and_its_preprocessors(spec_first, tmp_path):
    specs = {"a": RLModuleSpec(Dense, model_config={"lstm_cell_size": 64}), "b": RLModuleSpec()}
    policies = {
        "a": PolicySpec(config={"lr": 0.5}),
        "b": PolicySpec(),
        "c": PolicySpec(act="random"),
    }
    config = rllib.PPOConfig().environment(Pair).learners(compute="torch")
    config.training(train_batch_size=16, minibatch_size=16, num_epochs=1)
    config.env_runners(env_to_module_connector=lambda env: [Swapped(), Padded()])
    calls = [
        lambda: config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)),
        lambda: config.multi_agent(policies=policies, policy_mapping={"a": "a", "b": "b"}),
    ]
    for call in calls if spec_first else reversed(calls):
        call()
    with config.build() as algo:
        algo.train()
        path = algo.save(tmp_path / "saved")
    with Algorithm.from_checkpoint(path) as again:
        a, b = again.get_policy("a"), again.get_policy("b")
    assert width_of(a) == 64 and a.config.lr == 0.5 and b.config.module is None
    assert a.joint(Pair().reset()[0])["a"].tolist() == [0, 1]
    with pytest.raises(ConfigError, match="names 'a', which is not one of the policies"):
        config.multi_agent(policies=["b"])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"action_dist_cls": object}, "returns a `distribution`"),
        ({"get_train_action_dist_cls": lambda self: None}, "would never be called"),
        ({"get_state": lambda self: {}}, "would never be called"),
        ({"forward": lambda self, x: x}, "rename Variant.forward"),
        ({"_forward_exploration": lambda self, batch: {"actions": 0}}, "gives actions"),
        ({"_forward_inference": lambda self, batch: batch["rewards"]}, "no 'rewards'"),
        ({"compute_values": rllib.TorchRLModule.compute_values}, "compute_values"),
    ],
)
def test_what_a_module_cannot_have_is_refused_when_it_is_built(members, message):
    with pytest.raises(ConfigError, match=message):
        config_of(variant(**members)).build()


def test_no_argument_of_a_spec_is_passed_over_in_silence(caplog):
    for name in "learner_only", "catalog_class", "load_state_path":
        with pytest.raises(ConfigError, match=f"{name}=. has no counterpart"):
            config_of().rl_module(rl_module_spec=RLModuleSpec(**{name: True}))
    config_of().rl_module(rl_module_spec=RLModuleSpec(Dense, Match.observation_space))
    assert "observation_space=) has no effect" in caplog.text


def test_what_a_preprocessor_cannot_do_is_refused():
    class Looking(Padded):
        def preprocess(self, observation, episode):
            return episode.get_rewards(-1)

    with pytest.raises(ConfigError, match=r"Looking.*no 'get_rewards'"):
        config_of().env_runners(env_to_module_connector=lambda env: Looking()).build()
    with pytest.raises(ConfigError, match="must come before"):
        config_of().env_runners(env_to_module_connector=lambda env: [Padded(), Swapped()])


def test_the_built_in_connectors_have_rllibs_forms():
    config = rllib.PPOConfig().env_runners(
        env_to_module_connector=lambda env: [
            rllib.FrameStackingEnvToModule(num_frames=3, multi_agent=True),
            rllib.PrevActionsPrevRewards(n_prev_rewards=0),
        ]
    )
    config.training(learner_connector=lambda obs, act: rllib.FrameStackingLearner(num_frames=3))
    assert list(map(repr, config.env_to_module + config.learner)) == [
        "FrameStacking(3)",
        "PrevActionsPrevRewards(True, False)",
    ]
    with pytest.raises(ConfigError, match="one step back"):
        rllib.PrevActionsPrevRewards(n_prev_actions=2)


def test_the_padding_helpers_give_the_sides_of_a_convolution():
    padding, sides = rllib.same_padding([9, 12], 4, 2)
    image = torch.zeros(1, 9, 12)
    assert nn.Conv2d(1, 1, 4, 2)(nn.ZeroPad2d(padding)(image)).shape[1:] == sides == (5, 6)
    assert nn.Conv2d(1, 1, 4, 2)(image).shape[1:] == rllib.valid_padding([9, 12], 4, 2)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_can_be_imported(name):
    assert {name, f"{name}Config"} <= set(rllib.__all__)
    assert type(getattr(rllib, name).get_default_config()) is getattr(rllib, f"{name}Config")
