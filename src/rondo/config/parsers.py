"""Reading the values of the common settings that have a form of their own."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator

from rondo import registry
from rondo.callbacks import Callback
from rondo.config.fields import Count, as_list, whole


def env_source(value: Any) -> Any:
    external: Any = registry.find_imported(registry.EXTERNAL_ENV)
    if isinstance(value, (str, external or str)) or callable(value):
        return value
    raise ValueError(
        "it must be an id, 'package.module:name', a class or a factory. Rondo makes several "
        "copies of an env, so give it the means to make one, such as `lambda: MyEnv()`"
    )


def _switch(value: Any) -> Any:
    if not isinstance(value, bool | np.bool_) and (value == "auto") is not True:
        raise ValueError("it must be 'auto', true or false")
    return value if isinstance(value, str) else bool(value)


Switch = Annotated[bool | Literal["auto"], PlainValidator(_switch)]


def fragment_length(value: Any) -> Any:
    if value != "auto" and (isinstance(value, str) or whole(value) < 1):
        raise ValueError("it must be 'auto' or at least 1")
    return value if value == "auto" else int(value)


def _runner_count(value: Any) -> Any:
    if isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, str) or whole(value) < 0:
        raise ValueError("it must be 'auto' or a whole number of at least 0")
    return int(value)


if TYPE_CHECKING:  # A run replaces "auto" with a number before any of its parts reads it.
    RunnerCount = int
else:
    RunnerCount = Annotated[Count | Literal["auto"], PlainValidator(_runner_count)]


def device_name(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,2})?", name := str(value)):
        raise ValueError("it must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'")
    return name


def callback_list(value: Any) -> list[Any]:
    given = value if isinstance(value, list | tuple) else [value]
    found = [registry.load(entry) if isinstance(entry, str) else entry for entry in given]
    for entry in found:
        if not issubclass(entry if isinstance(entry, type) else type(entry), Callback):
            raise ValueError(
                "it must be a subclass of rondo.Callback, an instance of one, or a list of them. "
                "Pass a function by its hook's name: .callbacks(on_episode_end=function)"
            )
    return found


def conv_layers(value: Any) -> list[list[Any]]:
    def sides(size: Any) -> Any:
        pair = isinstance(size, list | tuple) and len(size) == 2
        if min(read := [whole(side) for side in (size if pair else [size])]) < 1:
            raise ValueError("its numbers must be at least 1")
        return read if pair else read[0]

    layers = [as_list(layer) for layer in as_list(value)]
    if any(len(layer) < 3 or layer[3:] not in ([], ["same"], ["valid"]) for layer in layers):
        raise ValueError("each layer is [channels, kernel, stride], and perhaps 'same' or 'valid'")
    return [[sides(whole(layer[0])), *map(sides, layer[1:3]), *layer[3:]] for layer in layers]


def agent_limits(value: Any) -> dict[str, int]:
    limits = value if isinstance(value, Mapping) else {"*": value}
    if not limits or any(not isinstance(key, str) or set(key) & set("?[") for key in limits):
        raise ValueError("it must be a number, or one for each pattern of ids, as in {'car_*': 20}")
    if min(map(whole, limits.values())) < 1:
        raise ValueError("its numbers must be at least 1")
    return {pattern: whole(limit) for pattern, limit in limits.items()}


def flag_or_patterns(value: Any) -> bool | list[Any]:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return [value] if isinstance(value, str) else as_list(value)
