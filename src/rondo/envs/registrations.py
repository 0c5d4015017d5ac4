"""Carrying the ids in Gymnasium's and PettingZoo's registries to other processes."""

import dataclasses
import os
import pickle
import uuid
import warnings
from collections import defaultdict
from functools import partial
from typing import Any

import cloudpickle
import gymnasium
import pettingzoo

from rondo import registry
from rondo.errors import ConfigError, describe

_INTERPRETER = uuid.uuid4().hex  # Process ids alone can repeat across machines.


@dataclasses.dataclass(frozen=True)
class _Parcel:
    """Specs that were pickled together. One that fails spoils only its own ids."""

    registry: str
    ids: list[str]
    content: bytes = b""
    fault: str = ""


class Registrations:
    """The registries of the process that pickles this object, for the one that unpickles it."""

    def __init__(self, origin: Any = None, parcels: list[_Parcel] | None = None) -> None:
        self._origin, self._parcels = origin, parcels or []

    def __reduce__(self) -> tuple[Any, ...]:
        if self._parcels:
            return Registrations, (self._origin, self._parcels)
        return Registrations, ((_INTERPRETER, os.getpid()), _pack_all())

    def install(self) -> None:
        """Register the ids that came from another process. Later calls do nothing."""
        parcels, self._parcels = self._parcels, []
        if not parcels or self._origin == (_INTERPRETER, os.getpid()):
            return
        # Importing an env's package may now register its ids a second time.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for parcel in parcels:
            specs, fault = _registries()[parcel.registry], parcel.fault
            try:
                specs.update({} if fault else pickle.loads(parcel.content))
            except Exception as error:
                fault = describe(error)
            if fault:
                for env_id in parcel.ids:
                    specs.setdefault(env_id, _refusing_spec(parcel.registry, env_id, fault))


def _registries() -> dict[str, dict[str, Any]]:
    return {
        "gymnasium": gymnasium.registry,
        "aec": pettingzoo.aec_registry,
        "parallel": pettingzoo.parallel_registry,
    }


def _pack_all() -> list[_Parcel]:
    parcels = []
    for name, specs in _registries().items():
        families: dict[Any, dict[str, Any]] = defaultdict(dict)
        for env_id, spec in list(specs.items()):
            is_path = isinstance(spec.entry_point, str)
            families[spec.entry_point if is_path else id(spec.entry_point)][env_id] = spec
        for family in families.values():
            parcels += _pack(name, family)
    return parcels


def _pack(name: str, specs: dict[str, Any]) -> list[_Parcel]:
    try:
        portable = {env_id: _portable(spec) for env_id, spec in specs.items()}
        return [_Parcel(name, list(specs), cloudpickle.dumps(portable))]
    except Exception as error:
        if len(specs) == 1:
            return [_Parcel(name, list(specs), fault=describe(error))]
    return [parcel for env_id in specs for parcel in _pack(name, {env_id: specs[env_id]})]


def _portable(spec: Any) -> Any:
    """Code from `__main__` goes as itself. Other code goes by name, so that a runner imports only
    what it uses."""
    code = spec.entry_point
    if isinstance(code, str):
        code = (registry.find_imported(code) if code.startswith("__main__:") else None) or code
    elif (path := registry.name_of(code)) and "." not in path.partition(":")[2]:
        by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        module = path.partition(":")[0]
        code = code if by_value & {module, module.partition(".")[0]} else path
    return spec if code is spec.entry_point else dataclasses.replace(spec, entry_point=code)


def _refusing_spec(name: str, env_id: str, fault: str) -> Any:
    kind = gymnasium.envs.registration.EnvSpec if name == "gymnasium" else pettingzoo.EnvSpec
    return kind(env_id, partial(_refuse, env_id, fault))


def _refuse(env_id: str, fault: str, /, **arguments: Any) -> Any:
    raise ConfigError(
        f"{env_id} is registered in the main process, but cannot be sent to a runner ({fault}). "
        "Register it in a module, and import that module in the env's factory."
    )
