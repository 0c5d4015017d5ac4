"""Trying a user's module when it is built, so that a mistake shows before any training."""

import torch

from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Tree, map_tree
from rondo.networks.custom_distributions import CustomDistribution
from rondo.networks.examples import ROWS, try_on_examples
from rondo.networks.module import Module, Outputs, has_acting_method, method_of
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.tensors import seeded
from rondo.networks.user_code import blaming


@torch.no_grad()
def example_outputs(
    network: PolicyNetwork, observations: Space, method: str | None = None
) -> Outputs:
    """The module's outputs for a few made-up observations at the start of an episode."""
    with seeded(0):
        return try_on_examples(observations, lambda obs: _first_step(network, obs, method))


def _first_step(network: PolicyNetwork, obs: Tree, method: str | None) -> Outputs:
    state = torch.zeros(ROWS, network.state_size) if network.state_size else None
    return network.outputs({"obs": obs, "state_in": state}, method)


def require_output(network: PolicyNetwork, outputs: Outputs, algorithm: str, *names: str) -> None:
    """Refuse a module that gives none of `names`."""
    if all(outputs.get(name) is None for name in names):
        given = [name for name, output in outputs.items() if output is not None]
        raise ConfigError(
            f"{algorithm} needs the output {' or '.join(map(repr, names))}, and "
            f"{type(network.module).__name__}.forward gave only {given}."
            + getattr(network.module, "_advice_on_outputs", "")
        )


@torch.no_grad()
def probe(network: PolicyNetwork, observations: Space, algorithm: str) -> None:
    """Refuse a module that cannot act, or whose `unroll` disagrees with its `forward`."""
    obs = try_on_examples(observations, lambda obs: _act_on(network, obs, algorithm))
    if network.state_size:
        _compare_unroll(network, obs)


def _act_on(network: PolicyNetwork, obs: Tree, algorithm: str) -> Tree:
    wanted = [network.policy_output]
    if network.takes_distribution:
        wanted.append("distribution")
    for method in None, "forward_policy":
        outputs = _first_step(network, obs, method)
        require_output(network, outputs, algorithm, *wanted)
    chosen = [network.policy_of(outputs)]
    if has_acting_method(network.module):
        state = torch.zeros(ROWS, network.state_size) if network.state_size else None
        chosen += [network.step(obs, state, explore)[0] for explore in (False, True)]
    for distribution in map(network.distribution, chosen):
        if isinstance(distribution, CustomDistribution):
            _probe_distribution(
                distribution, f"The distribution of {type(network.module).__name__}"
            )
    return obs


def _probe_distribution(distribution: CustomDistribution, name: str) -> None:
    given = distribution.given
    for needed in "sample", "log_prob", "mode":
        if not hasattr(type(given), needed) and not hasattr(given, needed):
            raise ConfigError(
                f"{name} has no `{needed}`. It needs sample(), log_prob(actions) and mode."
            )
    with blaming(name):
        for actions in distribution.sample(), distribution.mode:
            if len(actions) != ROWS:
                raise ConfigError(f"{name} gave {len(actions)} actions for {ROWS} rows.")
            if (fault := distribution.layout.find_fault(actions.numpy())) is not None:
                raise ConfigError(f"{name} gave {fault}.")
            distribution.log_prob(actions)
        distribution.entropy()
        distribution.kl(distribution)


def _compare_unroll(network: PolicyNetwork, rows: Tree) -> None:
    """Check a module's own `unroll` against `forward`, on three rotations of the rows."""
    module = network.module
    lengths, steps = torch.tensor([3, 1, 2]), torch.arange(ROWS)
    if getattr(method_of(module, "unroll"), "__func__", None) is Module.unroll:
        return
    mask, state = steps < lengths[:, None], torch.zeros(ROWS, network.state_size)
    obs = map_tree(lambda tensor: tensor[(steps[:, None] + steps) % ROWS], rows)
    found = network.outputs({"obs": obs, "state_in": state, "seq_lens": lengths, "loss_mask": mask})
    with blaming(f"{type(module).__name__}.forward"):
        expected = Module.unroll(module, obs, network.state_layout.unpack(state, module), mask)
    for name in expected.keys() & {network.policy_output, "distribution", "value"}:
        given, wanted = found.get(name), expected[name]
        if given is not None and name == "distribution":
            pair = [network.distribution(one) for one in (given, wanted)]
            given, wanted = (one.log_prob(pair[1].mode) for one in pair)
        if given is None or not torch.allclose(given, wanted, 1e-3, 1e-4, equal_nan=True):
            raise ConfigError(
                f"{type(module).__name__}.unroll does not give the {name!r} that forward gives "
                "step by step. It must return a row for each true entry of its mask, in the "
                "order of tensor[mask]."
            )
