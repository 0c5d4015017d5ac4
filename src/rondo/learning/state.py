"""A learner's whole state, and whether a learner or its state suits changed settings."""

import copy
from typing import Any

from rondo.errors import logger
from rondo.learning.central_critic import team_of
from rondo.learning.learner import Learner
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import State


def signature_of(learner: Learner[Any]) -> dict[str, Any]:
    """The policies, agents and sizes that a saved state must match to be loaded."""
    data_spec, agents = learner.data_spec, learner.spec.mapping.env_spec.agents
    members = data_spec.central.members if data_spec.central else ()
    return {
        "policies": list(learner.policies),
        "reads": [str(agents[member]) for member in members],
        "named": sorted(str(agents[member]) for member in data_spec.extra_agents),
        "sizes": [adam.size for adam in learner.runtime.group_adams],
    }


def state_of(learner: Learner[Any], replay: bool = True) -> State:
    """All of a learner but its policies, as JSON values and arrays."""
    return {
        "subject": signature_of(learner),
        "generator": learner.generator.bit_generator.state,
        "connectors": copy.deepcopy(learner.pipeline.get_state()),
        **learner.runtime.get_state(),
        **learner.feed.get_state(),
        **(learner.feed.replay_state() if replay else {}),
        **learner.get_state(),
    }


def load_state(learner: Learner[Any], state: State, reseed: bool = False) -> None:
    """Give a learner what `state_of` gave, if it fits. With `reseed` it keeps its generator."""
    if state["subject"] != signature_of(learner):
        logger.warning(
            "The learner of %s now has other policies, critics or optimisers, or reads other "
            "agents, so its critic, optimisers and replay start afresh. The policies keep their "
            "weights. (To add a policy without that, use train=False.)",
            list(learner.policies),
        )
        return
    if not reseed:
        learner.generator.bit_generator.state = state["generator"]
    learner.pipeline.set_state(state["connectors"])
    learner.runtime.set_state(state)
    learner.feed.set_state(state)
    learner.set_state(learner.get_state() | state)  # Another class of learner may have saved it.


def can_reuse(learner: Learner[Any], spec: LearnerSpec) -> bool:
    """Whether the learner can be kept under `spec`. If not, a new one gets its state."""
    old, settings, central = learner.spec, spec.settings, learner.data_spec.central
    structural = [
        name for cls in type(settings).__mro__ for name in vars(cls).get("structural", ())
    ]
    if (
        (spec.policies, spec.seed, spec.shared_modules)
        != (old.policies, old.seed, old.shared_modules)
        or any(getattr(old.settings, name) != getattr(settings, name) for name in structural)
        or not learner.feed.suits(settings)
        or learner.choose_device(settings) != learner.device
        or learner.data_spec_for(settings) != learner.data_spec
    ):
        return False
    return central is None or (
        spec.mapping.env_spec == old.mapping.env_spec
        and spec.teammates == old.teammates
        and team_of(spec)[0] == central
    )
