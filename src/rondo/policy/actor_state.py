"""An actor's state as JSON values. It may come from an untrusted client, so all is checked."""

import base64
import json
import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from rondo.errors import ConfigError
from rondo.maths.trees import Array
from rondo.policy.batches import Playable


def _checksum(values: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(values, sort_keys=True).encode()):08x}"


def _stored(blank: Array) -> np.dtype[Any]:
    dtype: np.dtype[Any] = blank.dtype.newbyteorder("<")
    return dtype


class ActorState(NamedTuple):
    """What an actor carries between steps. `agent` is an index into the policy's `agent_ids`."""

    agent: int
    first: bool
    memory: dict[str, Array]
    generator: np.random.Generator | None

    def to_json(self, policy: Playable) -> dict[str, Any]:
        """Arrays become base64, and the generator's integers of 128 bits become hexadecimal."""
        memory = {
            name: base64.b64encode(rows.astype(_stored(rows)).tobytes()).decode()
            for name, rows in self.memory.items()
        }
        values = {"policy": policy.policy_id, "agent": self.agent, "first": self.first}
        values |= {"memory": memory, "generator": None}
        if self.generator is not None:
            state = self.generator.bit_generator.state
            numbers = *state["state"].values(), state["has_uint32"], state["uinteger"]
            values["generator"] = " ".join(f"{number:x}" for number in numbers)
        return values | {"checksum": _checksum(values)}

    @classmethod
    def from_json(cls, given: Any, policy: Playable) -> Self:
        """The state that `to_json` described, if it fits the policy."""
        try:
            values = dict(given)
            if values.pop("checksum", None) != _checksum(values):
                raise ValueError("its checksum does not match, so it has been altered")
            if values["policy"] != policy.policy_id:
                raise ValueError(f"it is a state of the policy {values['policy']!r}")
            agent, first = values["agent"], values["first"] is True
            if type(agent) is not int or not -1 <= agent < max(1, len(policy.agent_ids)):
                raise ValueError("its agent is not one of the policy's")
            memory = {} if first else _arrays(values["memory"], policy.initial_memory)
            return cls(agent, first, memory, _generator(values["generator"]))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            cause = error if type(error) is ValueError else "it is not in the form of one"
            raise ConfigError(
                f"The state is not one that policy {policy.policy_id!r} gave: {cause}. Pass the "
                "last state back unchanged, or start an episode without one."
            ) from None


def _arrays(texts: dict[str, str], blanks: dict[str, Array]) -> dict[str, Array]:
    if texts.keys() != blanks.keys():
        raise ValueError(f"it remembers {list(texts)}, and the policy remembers {list(blanks)}")
    arrays = {}
    for name, blank in blanks.items():
        if len(raw := base64.b64decode(texts[name], validate=True)) != blank.nbytes:
            raise ValueError(f"its {name!r} has {len(raw)} bytes, not {blank.nbytes}")
        arrays[name] = np.frombuffer(raw, _stored(blank)).reshape(1, *blank.shape)
        if not (np.isfinite(arrays[name]) | ~np.isfinite(blank)).all():
            raise ValueError(f"its {name!r} is not finite")
    return arrays


def _generator(text: str | None) -> np.random.Generator | None:
    if text is None:
        return None
    state, increment, has_uint32, uinteger = (int(part, 16) for part in text.split())
    if not increment % 2:  # Such a generator may give one number for ever.
        raise ValueError("its generator is not a sound one")
    bits = np.random.PCG64(0)
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment},
        "has_uint32": has_uint32,
        "uinteger": uinteger,
    }
    return np.random.Generator(bits)
