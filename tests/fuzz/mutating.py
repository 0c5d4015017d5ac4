"""Wrong values, and putting them into sound data. RONDO_FUZZ=100 tries 100 times as many."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def examples(count):
    return settings(
        max_examples=count * int(os.environ.get("RONDO_FUZZ", "1")),
        suppress_health_check=list(HealthCheck),
    )


# Sizes are tiny or beyond any machine, so that a missing check fails and does not fill the memory.
NUMBERS = [0, 1, 2, 3, -1, 0.5, -0.0, 1e-320, 1e308, 2**40, 2**63, -(2**63), 10**400]
NAMES = ["", "no", "auto", "random", "PPO", "dqn", "é\x00\ud800", ":", "a:b", "rondo:", "x" * 300]
NAMES += ["MeanStdFilter", "FrameStacking", "Pipeline", "rondo:Policy", "rondo:PPOConfig"]
NAMES += ["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"]
NAMES += ["float32", "uint8", "bool", "object", "U99999999", "(99999999999,)f8"]
KEYS = ["$tuple", "$items", "$array", "dtype", "shape", "$float", "$path", "$date", "$set"]
KEYS += ["$space", "$code", "$make", "with", "$unsaved", "$unset", "$tensor", "type", "0"]
KEYS += ["algorithm", "config", "act", "checkpoint", "overrides", "custom_model_config", "a.b"]

scalars = st.sampled_from([None, True, False, *NUMBERS, *NAMES])
keys = st.sampled_from(KEYS + NAMES[:12])


def trees(leaves=scalars, keys=keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
        max_leaves=5,
    )


def places(data, path=()):
    """The path of every entry; of a long list, only the first few."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(min(len(data), 5)):
            yield (*path, key)
            yield from places(data[key], (*path, key))


def holder_of(data, path):
    for key in path[:-1]:
        data = data[key]
    return data


@st.composite
def mutated(draw, sound, values=scalars | trees()):  # noqa: B008
    """`sound` with a few entries replaced, removed, renamed, or copied from elsewhere in it."""
    data = copy.deepcopy(sound)
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
        if not (paths := list(places(data))):
            break
        path = draw(st.sampled_from(paths))
        holder, key = holder_of(data, path), path[-1]
        match draw(st.sampled_from(["replace", "replace", "remove", "rename", "copy"])):
            case "remove":
                del holder[key]
            case "rename" if isinstance(holder, dict):
                holder[draw(keys)] = holder.pop(key)
            case "copy":
                source = draw(st.sampled_from(paths))
                holder[key] = copy.deepcopy(holder_of(data, source)[source[-1]])
            case _:
                holder[key] = draw(values)
    return data
