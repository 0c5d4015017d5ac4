"""An env's `state()`: the view of the whole game that a central critic may read."""

import numpy as np
from gymnasium import spaces

from rondo.envs.batch import EnvBatch
from rondo.envs.spaces import Space, SpaceMismatch, ValueChecker, allocate, check_supported, write
from rondo.maths.trees import Array, Tree, take


def find_state_space(envs: EnvBatch) -> Space | None:
    """The space of the env's `state()`, or None. It resets the first env, so give it a spare."""
    env = envs.env_at(0)
    envs.reset(0, 0)
    try:
        state = env.state()
    except NotImplementedError:
        return None
    except Exception as error:
        raise envs.raised(0, "state", error) from error
    space: Space = getattr(env, "state_space", None) or spaces.Box(-np.inf, np.inf, np.shape(state))
    check_supported(space, f"The state space of {envs.env_spec.env_name}")
    return space


class StateReader:
    """A checked copy of each env's latest `state()`."""

    def __init__(self, envs: EnvBatch, space: Space) -> None:
        self._envs, self._checker = envs, ValueChecker(space)
        self.latest = allocate(space, envs.num_envs)

    def read(self, indices: Array, ending: bool) -> Tree:
        """The states of these envs. Some envs raise once their agents have left, so at an `ending`
        the previous state is used for those."""
        for env in indices.tolist():
            try:
                write(self.latest, env, self._envs.env_at(env).state(), "the state")
            except SpaceMismatch as mismatch:
                raise self._envs.failed(env, str(mismatch)) from None
            except Exception as error:
                if not ending:
                    raise self._envs.raised(env, "state", error) from error
        states = take(self.latest, indices)
        try:
            self._checker.check(states, "the state")
        except SpaceMismatch as mismatch:
            raise self._envs.failed(int(indices[mismatch.row]), str(mismatch)) from None
        return states
