"""Finding an env's `action_masks()` method, which wrappers and vector envs do not pass on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rondo.signatures import signature

_METHOD = "action_masks"
_DEEPEST = 64  # Wrappers around one env. The limit ends a chain that leads in a circle.


def find_mask_method(env: Any) -> Callable[..., Any] | None:
    """The `action_masks` of the outermost wrapper that has one, or of the env."""
    for layer in _layers(env):
        if callable(method := getattr(layer, _METHOD, None)):
            return method  # type: ignore[no-any-return]
    return None


def find_vector_mask_method(env: Any) -> Callable[[], Any] | None:
    """A function that gives a mask for each member: the vector env's method, or its members'."""
    if method := find_mask_method(env):
        return method
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", _METHOD)
    ):
        return partial(inner.call, _METHOD)
    return None


def takes_arguments(method: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many positional arguments."""
    try:
        signature(method).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        return True
    return True


def _layers(env: Any) -> Iterator[Any]:
    layer = env
    for _ in range(_DEEPEST):
        yield layer
        if (layer := getattr(layer, "env", None)) is None:
            break
    yield getattr(env, "unwrapped", env)
