"""Following one observation through a policy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rondo.connectors.base import Context
from rondo.maths.trees import Tree, map_tree
from rondo.policy.actor import Actor

if TYPE_CHECKING:
    from rondo.policy.neural import NeuralPolicy


class Trace(list[dict[str, Any]]):
    """A dict for each transform, in order: `place`, `name`, `input` and `output`, with no row
    axis. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("place", "name", "input", "output")]
        rows += [(s["place"], s["name"], _brief(s["input"]), _brief(s["output"])) for s in self]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def trace(policy: "NeuralPolicy", actor: Actor, obs: Any, info: Mapping[str, Any] | None) -> Trace:
    steps, memory = Trace(), actor.memory
    observations = actor.as_batch(obs, 0.0, info)

    def note(place: str, name: str, before: Tree, after: Tree) -> Tree:
        one = [map_tree(lambda leaf: np.array(leaf[0]), batch) for batch in (before, after)]
        steps.append({"place": place, "name": name, "input": one[0], "output": one[1]})
        return after

    def follow(pipeline: Any, batch: Tree, context: Context) -> Tree:
        for position, connector in enumerate(pipeline):
            output = pipeline(
                batch, context, memory, observations.slots, range(position, position + 1)
            )
            batch = note(pipeline.place, connector.name, batch, output)
        return batch

    context = policy.context_of(observations, memory, training=False)
    observed = policy.network_input(
        follow(policy.env_to_module, observations.obs, context),
        context.action_mask,
        observations,
        memory,
    )
    decided = policy.backend.sample_actions(observed, policy.noise(None, 1))
    actions = policy.layout.unflatten(decided["actions"])
    follow(
        policy.module_to_env,
        note(
            "network",
            type(policy.network.module if policy.network.is_custom else policy.network).__name__,
            observed["obs"],
            actions,
        ),
        context,
    )
    return steps


def _brief(value: Tree) -> str:
    def one(leaf: Any) -> str:
        if leaf.size <= 6:
            return " ".join(np.array2string(leaf, precision=3, suppress_small=True).split())
        return f"{leaf.dtype}{leaf.shape} from {float(leaf.min()):.3g} to {float(leaf.max()):.3g}"

    return str(map_tree(one, value)).replace("'", "")
