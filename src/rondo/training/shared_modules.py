"""The modules that a run's policies share."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import nn

from rondo.config.settings import Settings
from rondo.errors import ConfigError, logger
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array
from rondo.networks.tensors import seeded
from rondo.networks.user_code import make_shared_module, name_of
from rondo.networks.weights import clone


def _ids(modules: Iterable[nn.Module]) -> set[int]:
    return {id(part) for module in modules for part in (*module.parameters(), *module.buffers())}


def warn_of_lost_copy(policy_id: str) -> None:
    """Say that a policy that was frozen goes on with the shared modules' newer weights."""
    logger.warning(
        "Policy %r now trains, so it gives up its copy of the shared modules.", policy_id
    )


class SharedModules:
    """The one instance of each of the run's `shared_modules`, made when it is first asked for.
    It starts with the instances of a `previous` one, or with copies of them if `copy` is set."""

    def __init__(self, previous: "SharedModules | None", copy: bool) -> None:
        self._made: dict[str, tuple[Any, nn.Module]] = {
            name: (factory, clone(module) if copy else module)
            for name, (factory, module) in (previous._made.items() if previous else ())
        }

    def for_settings(self, settings: Settings) -> dict[str, nn.Module]:
        """The instances that a policy with these settings is given."""
        for name, factory in settings.shared_modules.items():
            if name not in self._made:
                with seeded(derive_seed(settings.seed or 0, "shared module", name)):
                    self._made[name] = factory, make_shared_module(name, factory)
            elif self._made[name][0] is not factory:
                raise ConfigError(
                    f"shared_modules[{name!r}] is {name_of(self._made[name][0])} in this run, and "
                    f"cannot be {name_of(factory)} too. Give that one another name."
                )
        return {name: self._made[name][1] for name in settings.shared_modules}

    @property
    def tensor_ids(self) -> set[int]:
        """The ids of all their parameters and buffers."""
        return _ids(module for _, module in self._made.values())

    def are_in(self, network: nn.Module) -> bool:
        """Whether a network holds any of them."""
        return bool(self._made) and not self.tensor_ids.isdisjoint(_ids([network]))

    def refuse_other_sharing(self, held: Mapping[str, Iterable[nn.Module]]) -> None:
        """Refuse a trainable parameter that two policies hold, unless it is one of theirs."""
        declared, owners = self.tensor_ids, dict[int, str]()
        for policy_id, modules in held.items():
            for name, parameter in (pair for one in modules for pair in one.named_parameters()):
                if parameter.requires_grad and id(parameter) not in declared:
                    other = owners.setdefault(id(parameter), policy_id)
                    if other != policy_id:
                        raise ConfigError(
                            f"Policies {other!r} and {policy_id!r} hold the same parameter, "
                            f"{name.removeprefix('module.')}. To share a layer, name its class in "
                            ".rl_module(module=..., shared_modules={'trunk': Trunk}). Otherwise "
                            "make it inside the constructor."
                        )

    def names_in(self, network: nn.Module) -> dict[str, int]:
        """The id of each of their tensors that a network holds, by the name of its weight."""
        ids, tensors = self.tensor_ids, network.state_dict(keep_vars=True)
        return {k.removeprefix("module."): id(v) for k, v in tensors.items() if id(v) in ids}

    def refuse_two_versions(
        self, networks: Mapping[str, nn.Module], weights: Mapping[str, Mapping[str, Array]]
    ) -> None:
        """Refuse new weights in which two policies disagree about what they share."""
        first: dict[int, tuple[str, Array]] = {}
        for policy_id in (policy_id for policy_id in weights if policy_id in networks):
            for name, key in self.names_in(networks[policy_id]).items():
                other, array = first.setdefault(key, (policy_id, weights[policy_id][name]))
                if not np.array_equal(array, weights[policy_id][name]):
                    raise ConfigError(
                        f"Policies {other!r} and {policy_id!r} share {name}, and were given "
                        "different weights for it, so nothing was changed. Give both the same, or "
                        "set the weights of just one."
                    )
