"""`PolicyNetwork`: a `Module`, with the masks, memory and exploration that make it a policy."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.constants import MASKED_LOGIT
from rondo.maths.trees import Array, Columns, Tree, leaves
from rondo.networks.actions import ActionLayout
from rondo.networks.checks import check_decision, check_outputs
from rondo.networks.custom_distributions import CustomDistribution, JoinedDistribution
from rondo.networks.default_modules import EncoderModule
from rondo.networks.distributions import ActionDistribution
from rondo.networks.module import Module, Outputs, has_acting_method, method_of
from rondo.networks.normalisers import ObservationNormaliser, RewardNormaliser
from rondo.networks.recurrent import History, RecurrentEncoder
from rondo.networks.state_layout import StateLayout
from rondo.networks.tensors import copied_tensors, seeded, to_tensors
from rondo.networks.user_code import blaming, make_user_module, model_config_of, name_of
from rondo.networks.weights import clone, load_arrays, named_tensors, to_arrays

_LAYERS = "encoder", "policy_head", "value_encoder", "value_head", "log_std"
# By network, a faster way to its module's outputs, given the method and its arguments. Where it
# returns None, the module is called.
stand_ins = ContextVar[Mapping[nn.Module, Callable[..., Outputs | None]]](
    "stand_ins", default=MappingProxyType({})
)


class PolicyNetwork(nn.Module):
    """The network that a policy acts with and a learner trains, as `learner.network`.

    It runs `module`, which is the user's or a built-in one, and turns the outputs into a
    distribution of actions. A subclass for each kind of algorithm says which outputs those are.
    The module's attributes can be read from it, as in `network.encoder`.
    """

    policy_output = "logits"  # The output that chooses the actions.
    takes_distribution = False  # Whether a module may give a `distribution` in its place.
    squashes_mean = False  # Whether the means of Box values pass through tanh.
    squashes_sample = False  # Whether the Box values that it draws do.
    exploration: Any = 0.0  # Epsilon, a deviation or both, in networks whose `noise` has them.

    def __init__(self, layout: ActionLayout, module: Module | None = None) -> None:
        super().__init__()
        self.layout = layout
        self.module = EncoderModule() if module is None else module
        self.is_custom = not type(self.module).__module__.startswith("rondo.")
        self.state_layout = StateLayout(self.module)
        self.state_size = self.state_layout.size
        self.obs_normaliser: ObservationNormaliser | None = None
        self.reward_normaliser = RewardNormaliser(is_on=False)

    def normalise_observations(self, space: Space) -> None:
        """Standardise the module's inputs from now on."""
        self.obs_normaliser = ObservationNormaliser(space)
        if not self.is_custom:  # In the encoders, since a loss may call those directly.
            for encoder in self.encoder, getattr(self.module, "value_encoder", None):
                if encoder is not None:
                    is_recurrent = isinstance(encoder, RecurrentEncoder)
                    self.obs_normaliser.attach(encoder.encoder if is_recurrent else encoder)

    @property
    def normalisers(self) -> dict[str, Any]:
        """Its normalisers, by the name under which each is saved."""
        named = {"observations": self.obs_normaliser, "rewards": self.reward_normaliser}
        return {name: one for name, one in named.items() if one is not None}

    @staticmethod
    def make_module(
        default: type[Module],
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        **options: Any,
    ) -> Module:
        """The user's `module` if there is one, and otherwise `default` with these options."""
        if settings.module is None:
            config = model_config_of(settings)
            return default(observations, layout.space, config, encoder=settings.encoder, **options)
        module = make_user_module(settings.module, observations, layout, settings)
        if not isinstance(module, Module):
            raise ConfigError(
                f"{name_of(settings.module)} must be a subclass of rondo.Module. To replace only "
                "the layers before the heads, give it as .rl_module(encoder=...)."
            )
        return module

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LAYERS:
            setattr(self.module, name, value)
        else:
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        vars(twin).update(clone(vars(self), memo))
        return twin

    @property
    def policy_widths(self) -> tuple[int, ...]:
        """The widths that the policy's output may have: the logits of the choices, the means of the
        Box values, and their log deviations unless the module has those as `log_std`."""
        whole = self.layout.width + self.layout.num_values
        return (whole,) if self._log_std() is None else (whole, self.layout.width)

    def policy_shapes(self, rows: int) -> list[list[int]]:
        """The shapes that the policy's output may have, for so many rows."""
        return [[rows, width] for width in self.policy_widths]

    def _log_std(self) -> Tensor | None:
        log_std = getattr(self.module, "log_std", None)
        return log_std if isinstance(log_std, Tensor) else None

    def outputs(self, batch: Columns, method: str | None = None) -> Outputs:
        """All the module's outputs for a batch's `obs`: a row for each of its rows, or for
        sequences each step that `unpad` keeps. `method` names a shortcut of the module's."""
        if "seq_lens" not in batch:
            return self._step(batch["obs"], batch.get("state_in"), method)
        loss_mask = batch["loss_mask"]
        steps = torch.arange(loss_mask.shape[1], device=loss_mask.device)
        real = steps < batch["seq_lens"][:, None]
        state = self.state_layout.unpack(batch["state_in"], self.module)
        outputs = self._call("unroll", int(real.sum()), batch["obs"], state, real)
        if torch.equal(loss_mask, real):
            return outputs
        kept = loss_mask[real]
        return {k: _select_rows(k, v, kept) for k, v in outputs.items() if k != "state"}

    def policy_outputs(self, obs: Tree | History) -> Tensor:
        """The module's `policy_output` for the `obs` or `next_obs` of a batch from replay."""
        if isinstance(obs, History):
            return self._unrolled(obs).index_select(0, obs.rows)
        if self.state_size:
            raise ConfigError(
                f"{type(self.module).__name__} has memory, so it needs the steps before an "
                "observation. Give the network the batch's `obs` or `next_obs` whole."
            )
        chosen: Tensor = self._step(obs, None)[self.policy_output]
        return chosen

    def _unrolled(self, history: History) -> Tensor:
        """The policy's output at every step. A call without gradients reuses an earlier one's."""
        versions = [parameter._version for parameter in self.parameters()]
        if torch.is_grad_enabled() or history.unrolled.get(self, (None,))[0] != versions:
            state, mask = self.state_layout.unpack(history.state_in, self.module), history.mask
            outputs = self._call("unroll", int(mask.sum()), history.obs, state, mask)
            history.unrolled[self] = versions, outputs[self.policy_output]
        return history.unrolled[self][1]

    def _step(
        self, obs: Tree, state: Tensor | None, method: str | None = None, **options: bool
    ) -> Outputs:
        memory = None if state is None else self.state_layout.unpack(state, self.module)
        return self._call(method, leaves(obs)[0].shape[0], obs, memory, **options)

    def _call(self, method: str | None, rows: int, *arguments: Any, **options: bool) -> Outputs:
        module = self.module
        stand_in = None if torch.compiler.is_compiling() else stand_ins.get().get(self)
        if stand_in is not None and (computed := stand_in(method, *arguments)) is not None:
            return computed
        function = module if method is None else method_of(module, method)
        if self.is_custom and self.obs_normaliser is not None:
            arguments = self.obs_normaliser.standardise(arguments[0]), *arguments[1:]
        if not self.is_custom or torch.compiler.is_compiling():
            return function(*arguments, **options)
        owner = f"{type(module).__name__}.{method if method == 'unroll' else 'forward'}"
        with blaming(owner):
            outputs = function(*copied_tensors(arguments), **options)
        shapes: dict[str, Any] = {"value": [[rows]]}
        shapes[self.policy_output] = self.policy_shapes(rows)
        if self.state_size and method not in ("unroll", "forward_value"):
            shapes["state"] = [self.state_layout.shapes(rows)]
        check_outputs(owner, outputs, shapes, self.state_size > 0, self.layout.num_values > 0)
        return outputs

    def policy_of(self, outputs: Outputs) -> Any:
        """The one of a module's outputs that chooses the actions."""
        given = outputs.get("distribution") if self.takes_distribution else None
        return outputs[self.policy_output] if given is None else given

    def step(
        self, obs: Tree, state: Tensor | None, explore: bool = False
    ) -> tuple[Any, Tensor | None]:
        """The argument of `distribution` for one step, and the next state if there is one."""
        if has_acting_method(self.module):
            outputs = self._step(obs, state, "forward_acting", explore=explore)
            if outputs.get("distribution") is not None and not self.takes_distribution:
                raise ConfigError(
                    f"{type(self.module).__name__} acts through a distribution or actions of its "
                    f"own, and this algorithm needs its {self.policy_output!r}."
                )
        else:
            outputs = self._step(obs, state, "forward_policy")
        next_state = None if state is None else self.state_layout.pack(outputs["state"])
        return self.policy_of(outputs), next_state

    def distribution(self, outputs: Any, mask: Tensor | None = None) -> Any:
        """The distribution of actions, from a module's logits or from its own distribution."""
        layout = self.layout
        if not isinstance(outputs, Tensor):
            return CustomDistribution(layout, outputs, mask, type(self.module).__name__)
        if self.is_custom:  # A module may mask with minus infinity, whose entropy would be NaN.
            outputs = outputs.clamp(min=MASKED_LOGIT)
        if layout.num_values and self.squashes_mean:
            logits, means = outputs[:, : layout.num_logits], outputs[:, layout.num_logits :]
            outputs = torch.cat([logits, means.tanh(), torch.zeros_like(means)], 1)
        elif layout.num_values and outputs.shape[1] == layout.width:
            log_std = self.log_std.reshape(-1) if self.is_custom else self.log_std
            if log_std.shape[0] not in (1, layout.num_values):
                raise ConfigError(
                    f"{type(self.module).__name__}.log_std has shape {tuple(self.log_std.shape)}, "
                    f"and it must have shape ({layout.num_values},): an entry for each Box value."
                )
            outputs = torch.cat([outputs, log_std.expand(outputs.shape[0], layout.num_values)], 1)
        return ActionDistribution(layout, outputs, mask)

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        """Exploration, as the argument of `ActionDistribution.sample`."""
        # The draws of `generator.gumbel`, whose logarithms are not vectorised.
        uniform = 1 - generator.random((rows, self.layout.num_logits))
        gumbel = -np.log(1e-300 - np.log(uniform))
        if not self.layout.num_values:
            return gumbel
        return np.hstack([gumbel, generator.standard_normal((rows, self.layout.num_values))])

    @property
    def least_noise(self) -> float:
        """A scale of noise too small to change an action. Noise is also the seed of what a user's
        module draws, so while that samples, the noise must never be zero."""
        return 1e-30 if self.is_custom else 0.0

    @torch.no_grad()
    def sample_actions(
        self, observed: Columns, noise: Array, device: torch.device | None = None
    ) -> Columns:
        """The columns `actions` and `action_logp`; `action_dist_inputs`, unless the module has a
        distribution of its own; and `state_out`, if it has memory. Zero noise acts greedily.
        `device` is where the network is, if not on the CPU."""
        given = to_tensors(
            {k: observed[k] for k in ("obs", "action_mask", "state_in") if k in observed}, device
        )
        # A user's code draws from torch's global generator, so the noise becomes its seed.
        with seeded(zlib.crc32(noise.tobytes()), device) if self.is_custom else nullcontext():
            explore = self.is_custom and bool(noise.any())
            outputs, state = self.step(given["obs"], given.get("state_in"), explore)
            distribution = self.distribution(outputs, given.get("action_mask"))
            if isinstance(distribution, CustomDistribution):
                decided = self._draw(distribution, explore, observed.get("action_mask"))
            else:
                actions = distribution.sample(to_tensors(noise, device))
                decided = {
                    "actions": actions.cpu().numpy(),
                    "action_logp": distribution.log_prob(actions).cpu().numpy(),
                    "action_dist_inputs": distribution.parameters.detach().cpu().numpy().copy(),
                }
        if state is not None:
            decided["state_out"] = state.detach().cpu().numpy()
        if self.is_custom:
            check_decision(type(self.module).__name__, self.policy_output, decided, self.layout)
        if self.squashes_sample and self.layout.num_values:
            decided["actions"] = np.tanh(decided["actions"])
        return decided | {"actions": self.layout.to_action_dtype(decided["actions"])}

    def _draw(self, distribution: CustomDistribution, explore: bool, mask: Array | None) -> Columns:
        name = type(self.module).__name__
        with blaming(f"The distribution of {name}"):
            actions = distribution.sample() if explore else distribution.mode
            drawn = {"actions": actions.detach().cpu().numpy()}
            check_decision(name, self.policy_output, drawn, self.layout, mask)
            return drawn | {"action_logp": distribution.log_prob(actions).float().cpu().numpy()}

    def named_tensors(self) -> dict[str, Tensor]:
        """The parameters and buffers, under the names that the module has for them."""
        return {name.removeprefix("module."): t for name, t in named_tensors(self).items()}

    def get_state(self) -> dict[str, Array]:
        """Copies of the parameters and buffers, by name."""
        return to_arrays(self.named_tensors())

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Restore the state that `get_state` returned."""
        load_arrays(self.named_tensors(), state)


def _select_rows(name: str, output: Any, kept: Tensor) -> Any:
    if name == "distribution" and output is not None:
        return JoinedDistribution([output], [len(kept)], kept.nonzero()[:, 0])
    has_rows = isinstance(output, Tensor) and output.shape[:1] == kept.shape
    return output[kept] if has_rows else output
