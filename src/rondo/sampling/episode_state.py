"""Saving unfinished episodes with their rows, and bringing them back."""

from rondo.config.serialisation import find_unsaved, to_plain
from rondo.errors import EnvError
from rondo.maths.trees import State
from rondo.sampling.episodes import Episode
from rondo.sampling.stepper import EnvStepper


def save_episodes(stepper: EnvStepper) -> State:
    """The unfinished episodes; or, under `replay`, the `obstacle` to saving them."""
    episodes = [episode.get_state() for episode in stepper.mapped_episodes()]
    replay = stepper.log.get_state()
    if stepper.env_manager.waiting:
        replay = {"obstacle": "some began under an earlier env_config"}
    elif any(find_unsaved(to_plain(episodes))):
        replay = {"obstacle": "their custom_data is not made of JSON values and arrays"}
    if "obstacle" in replay:
        return {"replay": replay}
    return {
        "lanes": {
            policy_id: collector.get_state() for policy_id, collector in stepper.collectors.items()
        },
        "teams": {policy_id: team.get_state() for policy_id, team in stepper.teams.items()},
        "alive": stepper.presence.alive.copy(),
        "episodes": episodes,
        "replay": replay,
    }


def restore_episodes(stepper: EnvStepper, state: State) -> str | None:
    """Replay what `save_episodes` gave. If the episodes do not come back, return the reason."""
    if "obstacle" in state["replay"]:
        return str(state["replay"]["obstacle"])
    forms = {policy_id: collector.schema() for policy_id, collector in stepper.collectors.items()}
    if forms != {policy_id: saved["form"] for policy_id, saved in state["lanes"].items()}:
        return "the policies, or which of them train, have changed"
    stepper.env_manager.renew(*range(stepper.envs.num_envs))
    for policy_id, collector in stepper.collectors.items():
        collector.set_state(state["lanes"][policy_id])
    for policy_id, team in stepper.teams.items():
        team.set_state(state["teams"][policy_id])
    stepper.presence.alive[:] = state["alive"]
    episodes = [
        Episode.from_state(saved, env, stepper.mapping, stepper.envs)
        for env, saved in enumerate(state["episodes"])
    ]
    stepper.set_episodes(episodes)
    try:
        return stepper.log.replay(state["replay"], [episode.seed for episode in episodes])
    except EnvError as error:
        return f"replaying them failed: {error}"
