"""The modules that a run's policies share."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from rondo.config.settings import Settings
from rondo.errors import ConfigError
from rondo.maths.seeds import derive_seed
from rondo.networks.tensors import seeded
from rondo.networks.user_code import make_shared_module, name_of


def _ids(modules: Iterable[nn.Module]) -> set[int]:
    return {id(part) for module in modules for part in (*module.parameters(), *module.buffers())}


class SharedModules:
    """The one instance of each of the run's `shared_modules`, made when it is first asked for."""

    def __init__(self, previous: "SharedModules | None" = None) -> None:
        self._made: dict[str, tuple[Any, nn.Module]] = dict(previous._made) if previous else {}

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

    def refuse_other_sharing(self, networks: Mapping[str, nn.Module]) -> None:
        """Refuse a trainable parameter that two policies hold, unless it is one of theirs."""
        declared, owners = self.tensor_ids, dict[int, str]()
        for policy_id, network in networks.items():
            for name, parameter in network.named_parameters():
                if parameter.requires_grad and id(parameter) not in declared:
                    other = owners.setdefault(id(parameter), policy_id)
                    if other != policy_id:
                        raise ConfigError(
                            f"Policies {other!r} and {policy_id!r} hold the same parameter, "
                            f"{name.removeprefix('module.')}. To share a layer, name its class in "
                            ".rl_module(module=..., shared_modules={'trunk': Trunk}). Otherwise "
                            "make it inside the constructor."
                        )
