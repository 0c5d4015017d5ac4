"""Making a policy from settings and spaces."""

import copy
import sys

import numpy as np

from rondo.config.builder import AlgorithmConfig
from rondo.config.settings import Settings
from rondo.connectors.actions import ClipActions, UnsquashActions
from rondo.connectors.base import Connector
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.connectors.flatten import FlattenObservations, SinglePrecision
from rondo.connectors.history import PrevActionsPrevRewards
from rondo.connectors.joint import JointPipeline
from rondo.connectors.lambdas import ActionLambda
from rondo.connectors.rewards import ScaleRewards
from rondo.envs.spaces import Space, allocate, same_form
from rondo.envs.spec import AgentId, EnvSpec
from rondo.errors import ConfigError
from rondo.fused import gate
from rondo.fused.acting import FusedActor
from rondo.networks.actions import ActionLayout
from rondo.networks.modes import is_built_in, put_to_rest
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.probing import probe
from rondo.networks.tensors import seeded
from rondo.policy.neural import NeuralPolicy
from rondo.registry import collector_paused


def build_policy(
    config: AlgorithmConfig, env_spec: EnvSpec, agent: AgentId, seed: int
) -> NeuralPolicy:
    """A new policy for agents with the spaces of `agent`."""
    settings = config.settings
    observations, env_actions = env_spec.spaces[agent]
    after = copy.deepcopy(settings.module_to_env)
    declared = after[0].input_space if after and isinstance(after[0], ActionLambda) else None
    layout = ActionLayout(env_actions if declared is None else declared)
    agents = tuple(env_spec.agents)
    if layout.num_values and not any(isinstance(connector, ClipActions) for connector in after):
        after[:0] = _by_default(
            [UnsquashActions() if settings.normalize_actions else ClipActions()]
        )
    before = [*copy.deepcopy(settings.env_to_module), *_by_default(_closing_connectors(settings))]
    env_to_module = ActingPipeline("env_to_module", before, observations, layout.space, agents)
    module_to_env = ActingPipeline(
        "module_to_env", after, layout.network_space, layout.space, agents
    )
    require_playable(module_to_env, env_actions)
    joint = None
    if env_spec.raw_spaces is not None:
        joint = JointPipeline(copy.deepcopy(settings.joint), env_spec.raw_spaces)
    policy = assemble(config, env_to_module, module_to_env, layout, joint, seed)
    policy.env_actions = env_actions
    return policy


def _by_default(connectors: list[Connector]) -> list[Connector]:
    for connector in connectors:
        connector.added_by = "default"
    return connectors


def _closing_connectors(settings: Settings) -> list[Connector]:
    model, closing = settings.network, list[Connector]()
    if (model.is_recurrent or settings.module) and (
        model.lstm_use_prev_action or model.lstm_use_prev_reward
    ):
        closing.append(
            PrevActionsPrevRewards(model.lstm_use_prev_action, model.lstm_use_prev_reward)
        )
    if settings.encoder is not None or settings.module is not None:
        return [*closing, SinglePrecision()]
    return [*closing, default_flattening(settings)]


def default_flattening(settings: Settings) -> FlattenObservations:
    """The last connector before a built-in network."""
    filters = settings.network.conv_filters
    if filters is None:
        return FlattenObservations(keep_images=True)
    return FlattenObservations(keep_images="all" if filters else False)


def require_playable(module_to_env: ActingPipeline, env_actions: Space) -> None:
    """Refuse a pipeline whose actions the env does not take."""
    if not same_form(module_to_env.output_space, env_actions):
        raise ConfigError(
            f"module_to_env puts out {module_to_env.output_space}, but the env takes {env_actions}."
            " End it with an ActionLambda(fn, space=the env's action space)."
        )


def assemble(
    config: AlgorithmConfig,
    env_to_module: ActingPipeline,
    module_to_env: ActingPipeline,
    layout: ActionLayout,
    joint: JointPipeline | None,
    seed: int,
) -> NeuralPolicy:
    """A policy with these pipelines, around a new network."""
    settings, inputs = config.settings, env_to_module.output_space
    env_to_module.expected = inputs
    is_default = settings.encoder is None and settings.module is None
    if settings.network.conv_filters and is_default and len(inputs.shape or ()) == 1:
        raise ConfigError(
            f"model_config.conv_filters is set, but the network's input, {inputs}, has no image."
        )
    settings.check_actions(layout)
    with seeded(seed):
        network = put_to_rest(_build_network(config, inputs, layout))
        network.is_custom |= settings.module is not None  # Check even a built-in class, if given.
        if network.is_custom:
            probe(network, inputs, config.algorithm)
    _add_normalisers(network, settings, env_to_module)
    network.named_tensors()  # What cannot be saved is refused now.
    if settings.network.is_recurrent and not network.state_size:
        raise ConfigError(
            f"model_config.use_lstm or use_gru is set, but {type(network.module).__name__} has no "
            "memory. Unset it, or define initial_state() and give the module its own cell."
        )
    if (level := settings.exploration_at(sys.maxsize)) is not None:
        network.exploration = level  # A frozen policy explores as if it had trained for long.
    kernels = uses_kernels(settings, network, inputs)
    return NeuralPolicy(env_to_module, network, module_to_env, kernels, joint, config)


def _build_network(config: AlgorithmConfig, inputs: Space, layout: ActionLayout) -> PolicyNetwork:
    """The algorithm's settings build it, unless a user's learner overrides `build_network`."""
    learner, settings = config.learner_type(), config.settings
    if learner.build_network.__module__.startswith("rondo."):
        network: PolicyNetwork = settings.build_network(inputs, layout)
    else:
        network = learner.build_network(inputs, layout, settings)
    return network


def _add_normalisers(network: PolicyNetwork, settings: Settings, pipeline: ActingPipeline) -> None:
    """Turn on the normalisers. With "auto", one stays off if a user's code may do its job."""
    observations, rewards = settings.normalize_observations, settings.normalize_rewards
    is_plain = is_built_in(network) and not set(settings.custom_networks()) - {settings.encoder}
    if observations == "auto":
        observations = is_plain and settings.encoder is None and not pipeline.has_statistics
    if rewards == "auto":
        rewards = is_plain and not any(isinstance(c, ScaleRewards) for c in settings.learner)
    if observations:
        network.normalise_observations(pipeline.output_space)
    network.reward_normaliser.is_on = bool(rewards)


def warm_up(policy: NeuralPolicy) -> None:
    """Compile the acting kernels here and once, not in every runner process."""
    if policy.kernels and isinstance(policy.backend, FusedActor):
        blank = {"obs": allocate(policy.env_to_module.output_space, 1)}
        blank["state_in"] = np.zeros((1, policy.network.state_size), np.float32)
        with collector_paused():  # The first call of a kernel loads most of Numba.
            policy.backend.sample_actions(blank, np.zeros((1, policy.layout.width)))


def uses_kernels(settings: Settings, network: PolicyNetwork, inputs: Space) -> bool:
    """Whether a policy with this network acts by kernel, on observations of `inputs`."""
    if settings.compute == "torch":
        return False
    is_shared = settings.module is not None and settings.shared_modules
    obstacle = "it may have shared modules" if is_shared else gate.find_obstacle(network, inputs)
    if obstacle and settings.compute == "kernels":
        raise ConfigError(
            f"compute='kernels' cannot run this network: {obstacle}. Use compute='auto'."
        )
    return obstacle is None
