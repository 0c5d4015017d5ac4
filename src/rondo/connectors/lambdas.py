"""Connectors made from a function of a batch."""

from collections.abc import Callable

from rondo.connectors.base import Connector, Context
from rondo.envs.spaces import Space, mask_rows, same_form
from rondo.errors import ConfigError
from rondo.maths.trees import Tree, count_rows


class Lambda(Connector):
    """A connector that calls `fn(batch)`. The base of the observation and action lambdas."""

    adapts_input = False

    def __init__(
        self,
        fn: Callable[[Tree], Tree],
        space: Space | None = None,
        input_space: Space | None = None,
    ) -> None:
        if not callable(fn):
            raise ConfigError(f"{self.name} takes a function of a batch, not {fn!r}.")
        self.fn, self.space, self.input_space = fn, space, input_space

    def output_space(self, space: Space) -> Space:
        if self.input_space is not None and not same_form(space, self.input_space):
            raise ValueError(f"its input_space is {self.input_space}")
        return space if self.space is None else self.space

    def __call__(self, batch: Tree, context: Context) -> Tree:
        return self.fn(batch)


class ObservationLambda(Lambda):
    """A connector that applies `fn` to each batch of observations.

    The rows that it returns lie in `space`, which is by default the space that came in. Put
    first in a policy's pipeline with a `space`, it takes any input, unless it is given
    `input_space`. An `action_mask` in its output becomes the mask.
    """

    @property
    def adapts_input(self) -> bool:  # type: ignore[override]
        """Whether it declares a space, and so may change what the pipeline takes."""
        return self.space is not None or self.input_space is not None

    def __call__(self, batch: Tree, context: Context) -> Tree:
        output = self.fn(batch)
        if isinstance(output, dict) and "action_mask" in output:
            context.action_mask = mask_rows(output["action_mask"], count_rows(batch))
        return output


class ActionLambda(Lambda):
    """A connector that applies `fn` to each batch of actions.

    The rows that it returns lie in `space`, which is by default the space that came in. In a
    config, `input_space` makes the network act in that space in place of the env's.
    """
