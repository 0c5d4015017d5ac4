"""Making a policy from settings and spaces."""

from rondo.config.builder import AlgorithmConfig
from rondo.connectors.actions import ClipActions, UnsquashActions
from rondo.connectors.base import Pipeline
from rondo.connectors.flatten import FlattenObservations
from rondo.envs.spaces import Space, allocate
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import seeded
from rondo.policy.neural import NeuralPolicy


def build_policy(
    config: AlgorithmConfig, observations: Space, actions: Space, seed: int
) -> NeuralPolicy:
    settings, layout = config.settings, ActionLayout(actions)
    env_to_module = Pipeline([FlattenObservations()], observations)
    fit = UnsquashActions if settings.normalize_actions else ClipActions
    module_to_env = Pipeline([fit(actions)] if layout.num_values else [], layout.network_space)
    with seeded(seed):
        network = config.learner.build_network(env_to_module.output_space, layout, settings)
    policy = NeuralPolicy(
        env_to_module, network.flatten(), module_to_env, settings.compute != "torch"
    )
    # Compile here and once, not in every runner process.
    policy.decide({"obs": allocate(env_to_module.output_space, 1)}, policy.noise(None, 1))
    return policy
