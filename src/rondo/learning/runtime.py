"""A learner's runtime: its device, its optimisers, and the weights that it publishes."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.errors import ConfigError, NumericalError, logger
from rondo.fused.flat_parameters import pack
from rondo.learning.attributes import Audit, held_in, modules_in
from rondo.learning.devices import CPU
from rondo.learning.means import Number, read
from rondo.learning.optimisers import Adam, Optimiser, TorchOptimiser, wrap_optimisers
from rondo.learning.spec import LearnerSpec
from rondo.learning.targets import Targets
from rondo.maths.trees import State
from rondo.networks.modes import has_training_mode, is_built_in, put_to_rest
from rondo.networks.tensors import computing_on
from rondo.networks.weights import (
    clone,
    copy_tensors,
    load_arrays,
    named_tensors,
    tensors_of,
    to_arrays,
)

OTHER_MODULES = "other modules"  # The group of the parameters that no other group has.
_NOTHING_TO_DO = nullcontext()


class Runtime:
    """A learner's device, modules and optimisers: the part of learning that no loss changes.

    On the CPU a learner trains its policies' own networks. On a GPU it trains resident copies,
    and `publish` brings their weights to the policies, which act on the CPU.
    """

    def __init__(self, spec: LearnerSpec, device: torch.device) -> None:
        self.device, self.spec = device, spec
        self._name = next(iter(spec.policies))
        networks = {policy_id: policy.network for policy_id, policy in spec.policies.items()}
        originals = networks, spec.shared_modules
        # Copies of a network, on a GPU or as targets, share its normalisers.
        kept = {
            id(one): one for network in networks.values() for one in network.normalisers.values()
        }
        self.networks, self.shared_modules = (
            originals if device == CPU else clone(originals, dict(kept))
        )
        self._copies: list[tuple[nn.Module, nn.Module]] = []
        if device != CPU:
            self._copies += [(networks[key], copy) for key, copy in self.networks.items()]
            self._copies += [(originals[1][key], copy) for key, copy in self.shared_modules.items()]
        self.targets = Targets(kept)
        self.modules: dict[str, nn.Module] = {}  # Those besides the networks and the targets.
        self.optimisers: list[Optimiser] = []
        self.num_updates = 0
        self.edits = 0  # Changes to its weights and optimisers other than gradient steps.
        self._unchecked: list[Number] | None = None
        self.audit = Audit()
        self._addresses: list[int] = []

    # Starting

    def take_modules(self, attributes: Mapping[str, Any]) -> None:
        """Take charge of the modules and parameters that a learner holds, and move them all.

        Raises:
            ConfigError: a module is lazy, or a target network trails none of them.
        """
        known = {id(m) for m in (*self.networks.values(), *(t for _, t in self.targets.pairs))}
        for name, module in modules_in(attributes):
            if any(map(nn.parameter.is_lazy, module.parameters())):
                raise ConfigError(
                    f"The learner's {name!r} is lazy, so its sizes are not known. Give them, or "
                    "call it once in __init__."
                )
            if id(module) not in known:
                known.add(id(module))
                self.modules[name] = put_to_rest(module)
        self.trained: list[nn.Module] = [*self.networks.values(), *self.modules.values()]
        self.targets.require_sources(self.trained, [m for _, m in modules_in(attributes)])
        self.with_training_mode = [module for module in self.trained if has_training_mode(module)]
        if self.device == CPU:
            self._pack()
            return
        for module in *self.trained, *self.shared_modules.values():
            module.to(self.device)
            for part in module.modules():
                if isinstance(part, nn.RNNBase) and not part.dropout:
                    part.train()  # cuDNN gives no gradient in evaluation mode.
        for _, target in self.targets.pairs:
            target.to(self.device)

    def _pack(self) -> None:
        seen = set[int]()
        for module in *self.trained, *(target for _, target in self.targets.pairs):
            parameters = set(map(id, module.parameters()))
            is_plain = is_built_in(module) and not getattr(module, "is_custom", False)
            if is_plain and seen.isdisjoint(parameters) and not self.shared_modules:
                pack(module)
            seen |= parameters

    def make_optimisers(
        self, groups: Mapping[str, nn.Module], chosen: Any, attributes: Mapping[str, Any]
    ) -> None:
        """Make an Adam for each group and one for the rest, less what the user's optimisers train.

        `chosen` are those to step. Others among the `attributes` are the learner's to step, and
        are only saved. They take no parameter away from a group, which `loss` still trains.
        """
        self._chosen = wrap_optimisers(chosen)
        stepped = [entry.optimiser for entry in self._chosen]
        held = held_in(attributes, torch.optim.Optimizer)
        self._manual = {name: TorchOptimiser(one) for name, one in held if one not in stepped}
        self._never_stepped = set(self._manual)
        for name, manual in self._manual.items():
            manual.optimiser.register_step_post_hook(partial(self._note_step, name))
        taken = {id(p) for one in self._chosen for p in one.parameters}
        if len(taken) < sum(len(one.parameters) for one in self._chosen):
            raise ConfigError("configure_optimizers gives one parameter to two optimisers.")
        manual_ids = {id(p) for one in self._manual.values() for p in one.parameters}
        everything = nn.ModuleList(self.trained)
        if (taken | manual_ids) - set(map(id, everything.parameters())):
            raise ConfigError(
                "An optimiser has a parameter that the learner does not hold, and so could not "
                "save. Make its module an attribute of the learner, in __init__."
            )
        self.adams: list[Adam] = []
        for name, module in {**groups, OTHER_MODULES: everything}.items():
            left_out = taken if name in groups else taken | manual_ids
            parameters = [p for p in module.parameters() if id(p) not in left_out]
            taken.update(map(id, parameters))
            if parameters and (name in groups or any(p.requires_grad for p in parameters)):
                self.adams.append(Adam(name, parameters, getattr(module, "decays", True)))
        self.optimisers = [*self.adams, *self._chosen]
        if not self.optimisers or not any(p.requires_grad for p in everything.parameters()):
            raise ConfigError(
                f"Policy {self._name!r} has no parameter that takes a gradient. To freeze it, "
                "leave it out of policies_to_train."
            )
        self.has_extras = bool(self._chosen or self._manual) or any(
            adam.name == OTHER_MODULES for adam in self.adams
        )

    def _note_step(self, name: str, *_: Any) -> None:
        if any(parameter.grad is not None for parameter in self._manual[name].parameters):
            self._never_stepped.discard(name)

    def renew_optimisers(self, chosen: Any) -> None:
        """Go on with newly configured optimisers, which take over the state of the old ones."""
        fresh = wrap_optimisers(chosen)
        if [_form_of(one) for one in fresh] != [_form_of(one) for one in self._chosen]:
            raise ConfigError("configure_optimizers must give the same optimisers on every call.")
        for old, new in zip(self._chosen, fresh, strict=True):
            old.replace(new.optimiser)

    @property
    def has_torch_optimisers(self) -> bool:
        """Whether `configure_optimizers` gave any."""
        return bool(self._chosen)

    @property
    def steps_by_hand(self) -> bool:
        """Whether the learner holds an optimiser that it steps by itself."""
        return bool(self._manual)

    def check_settings_used(self, lr: float, settings: Settings) -> None:
        """Warn of changed settings that no optimiser has, where the user's train everything."""
        if self.adams:
            return
        groups = [group for one in self._chosen for group in one.optimiser.param_groups]
        for name, key in ("lr", "lr"), ("weight_decay", "weight_decay"), ("adam_epsilon", "eps"):
            default = settings.defaults.get(name, type(settings).model_fields[name].default)
            given = getattr(settings, name)
            value, source = (lr, "self.lr") if name == "lr" else (given, f"self.settings.{name}")
            if given != default and all(group.get(key) != value for group in groups):
                self.audit.warn(
                    f"The optimisers from configure_optimizers train everything, and none has the "
                    f"setting {name}. Make them there, with {key}={source}."
                )

    def check_loss(self, loss: Tensor, attributes: Mapping[str, Any]) -> None:
        """Refuse, or warn of, whatever a learner has that is not trained or not saved."""
        modules = nn.ModuleList([*self.trained, *(target for _, target in self.targets.pairs)])
        optimisers = [one.optimiser for one in (*self._chosen, *self._manual.values())]
        self.audit.check(loss, attributes, set(map(id, [*modules.parameters(), *optimisers])))

    def check_optimisers_used(self) -> None:
        """Warn of an optimiser that the learner holds, and has not stepped with a gradient."""
        if not self.num_updates:
            return
        for name in self._never_stepped:
            self.audit.warn(
                f"The learner's optimiser {name!r} has taken no step with a gradient so far. For "
                "Rondo to step it on the gradient of `loss`, return it from configure_optimizers."
            )

    # Updating

    def computing(self) -> AbstractContextManager[None]:
        """The context for all work on the device."""
        return _NOTHING_TO_DO if self.device == CPU else self._computing_on_gpu()

    @contextmanager
    def _computing_on_gpu(self) -> Iterator[None]:
        if self.shared_modules:  # Another learner may have moved them.
            self.upload()
        with computing_on(self.device):
            yield

    def backward(self, loss: Tensor) -> None:
        """Put the gradient of `loss` in the optimisers."""
        parameters = [p for optimiser in self.optimisers for p in optimiser.parameters]
        for parameter in parameters:
            parameter.grad = None
        torch.autograd.backward(loss, inputs=[p for p in parameters if p.requires_grad])
        for optimiser in self.optimisers:
            optimiser.collect()

    def step(
        self, loss: Number, rate_of: Callable[[str], float | None], settings: Settings
    ) -> Number:
        """Step the user's optimisers and each Adam that has a rate, or none if anything is not
        finite. Returns the norm of the whole gradient."""
        due, squares = [], 0.0
        for optimiser in self.optimisers:
            rate = rate_of(optimiser.name) if isinstance(optimiser, Adam) else 0.0
            if rate is not None:
                due.append((optimiser, rate, norm := optimiser.norm()))
                squares += norm**2
        if self._unchecked is None:
            self._require_finite(loss, squares)
        else:
            self._unchecked[:] = self._unchecked[0] + loss, self._unchecked[1] + squares
        for optimiser, rate, norm in due:
            optimiser.step(norm, rate, settings)
        self.num_updates += 1
        return squares**0.5

    @contextmanager
    def checking_at_the_end(self) -> Iterator[None]:
        """A context in which a GPU's steps are checked for finiteness once, at the end, so that no
        step waits for the GPU. The caller must undo the steps on an error."""
        self._unchecked = None if self.device == CPU else [0.0, 0.0]
        try:
            yield
            self._require_finite(*self._unchecked or (0.0, 0.0))
        finally:
            self._unchecked = None

    def _require_finite(self, loss: Number, gradient: Number) -> None:
        if isinstance(gradient, Tensor):
            loss, gradient = read({"loss": loss, "gradient": gradient}).values()
        if not math.isfinite(loss + gradient):
            what, value = ("gradient", gradient) if math.isfinite(loss) else ("loss", loss)
            raise NumericalError(
                f"The {what} of policy {self._name!r} is {value}, not finite, so it was not "
                "applied. Look for huge rewards or observations and scale them, or lower lr."
            )

    def publish(self) -> None:
        """Give the policies the new weights, as a new version that runners will be sent."""
        for original, resident in self._copies:
            copy_tensors(tensors_of(original), tensors_of(resident))
        # Assigning to `parameter.data` takes it out of the buffer from which the kernels act.
        if self._find_addresses() != self._addresses:
            for policy in self.spec.policies.values():
                policy.reconsider_kernels()
                _ = policy.backend  # This moves them into a new buffer, so it must come first.
            self._addresses = self._find_addresses()
        for policy in self.spec.policies.values():
            policy.version += 1
            policy.updates = self.num_updates
        for policy in self.spec.sharers:
            policy.version += 1

    def _find_addresses(self) -> list[int]:
        return [p.data_ptr() for optimiser in self.optimisers for p in optimiser.parameters]

    def upload(self) -> None:
        """Take the policies' weights, which something other than this learner has set."""
        self.edits += 1
        for original, resident in self._copies:
            copy_tensors(tensors_of(resident), tensors_of(original))

    # Undoing and saving

    def _all_optimisers(self) -> list[Optimiser]:
        return [*self.optimisers, *self._manual.values()]

    def _trained_tensors(self) -> list[Tensor]:
        return [tensor for module in self.trained for tensor in tensors_of(module)]

    def snapshot(self) -> Any:
        """A copy of all that an update changes, which stays on the device."""
        weights = [tensor.clone() for tensor in self._trained_tensors()]
        return self.num_updates, weights, [one.snapshot() for one in self._all_optimisers()]

    def roll_back(self, snapshot: Any) -> None:
        """Return to a `snapshot`."""
        self.num_updates, weights, states = snapshot
        self.edits += 1
        copy_tensors(self._trained_tensors(), weights)
        for optimiser, state in zip(self._all_optimisers(), states, strict=True):
            optimiser.roll_back(state)

    @property
    def group_adams(self) -> list[Adam]:
        """The optimisers of the algorithm's own parameter groups."""
        return [adam for adam in self.adams if adam.name != OTHER_MODULES]

    def _extra_optimisers(self) -> dict[str, Optimiser]:
        extras = [one for one in self._all_optimisers() if one not in self.group_adams]
        return {f"{n}: {one.name} of {one.size} weights": one for n, one in enumerate(extras)}

    def get_state(self) -> State:
        """The weights of all but the policies' networks, and the optimisers' state."""
        return {
            "num_updates": self.num_updates,
            "optimisers": [adam.get_state() for adam in self.group_adams],
            "extra_optimisers": {k: one.get_state() for k, one in self._extra_optimisers().items()},
            "modules": {name: _arrays_of(module) for name, module in self.modules.items()},
            "targets": [_arrays_of(target) for _, target in self.targets.pairs],
        }

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave. What it lacks, or has in another shape, stays new."""
        self.num_updates = state["num_updates"]
        self.edits += 1
        for policy in self.spec.policies.values():
            policy.updates = self.num_updates
        for adam, saved in zip(self.group_adams, state["optimisers"], strict=True):
            adam.set_state(saved)
        missed = []
        # Older checkpoints have the critics and the temperature beside the other keys.
        modules, optimisers = state.get("modules", state), state.get("extra_optimisers", {})
        targets = dict(enumerate(state.get("targets", ())))
        wanted = [(repr(name), module, modules.get(name)) for name, module in self.modules.items()]
        wanted += [
            (f"target {n}", t, targets.get(n)) for n, (_, t) in enumerate(self.targets.pairs)
        ]
        for name, module, saved in wanted:
            tensors = _tensors_of(module)
            if isinstance(saved, dict) and _shapes_of(saved) == _shapes_of(tensors):
                load_arrays(tensors, saved)
            elif tensors:
                missed.append(name)
        for key, optimiser in self._extra_optimisers().items():
            if key in optimisers:
                optimiser.set_state(optimisers[key])
            else:
                missed.append(f"the optimiser {optimiser.name}")
        if missed:
            logger.warning(
                "The saved learner of policy %r has nothing that fits %s, which start afresh.",
                self._name,
                ", ".join(missed),
            )


def _form_of(optimiser: Optimiser) -> tuple[str, list[int]]:
    return optimiser.name, [id(parameter) for parameter in optimiser.parameters]


def _tensors_of(module: Any) -> dict[str, Tensor]:
    named: dict[str, Tensor] = getattr(type(module), "named_tensors", named_tensors)(module)
    return named


def _arrays_of(module: nn.Module) -> State:
    return to_arrays(_tensors_of(module))


def _shapes_of(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(getattr(value, "shape", "?")) for name, value in weights.items()}
