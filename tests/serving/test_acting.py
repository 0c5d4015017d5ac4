"""`act_batch`, `actor.step` and an actor's state."""

import json

import numpy as np
import onnx
import pytest
import torch
from scipy import stats

from rondo import ConfigError, NumericalError, Policy
from rondo.config.serialisation import from_plain
from rondo.fused.acting import FusedActor
from rondo.policy.actor_state import _checksum

ROWS = np.random.default_rng(0).uniform(-1, 1, (6, 20, 3)).astype(np.float32)  # Step, row, entry.


def test_a_batch_acts_as_an_actor_for_each_row_does(saved):
    policy, state = Policy.from_checkpoint(saved("memory")), None
    actors, chosen = [policy.actor() for _ in range(20)], set()
    for step, obs in enumerate(ROWS):
        rewards, masks = obs[:, 0], obs > -0.5
        if step == 3:
            state["first"][7], actors[7] = True, policy.actor()
        actions, state = policy.act_batch(obs, state, rewards=rewards, action_masks=masks)
        each = zip(actors, obs, rewards, masks, strict=True)
        assert actions.tolist() == [a.act(o, r, {"action_mask": m}) for a, o, r, m in each]
        chosen |= set(actions.tolist())
    assert len(chosen) == 3
    memories = [actor.memory.get_state()["network"][0] for actor in actors]
    np.testing.assert_allclose(state["network"], memories, atol=1e-5)


def test_a_batch_is_a_list_or_a_tree_of_arrays(saved):
    policy = Policy.from_checkpoint(saved("nested"))
    tree = {"at": ROWS[0], "kind": np.arange(20) % 2}
    rows = [{"at": at.tolist(), "kind": kind} for at, kind in zip(*tree.values(), strict=True)]
    (actions, state), (again, _) = policy.act_batch(tree), policy.act_batch(rows)
    assert state is None
    np.testing.assert_equal(actions, again)
    np.testing.assert_allclose(actions["force"], [policy.act(r)["force"] for r in rows], atol=1e-5)
    drawn = [policy.act_batch(tree, explore=True, seed=seed)[0]["force"] for seed in (1, 1, 2)]
    assert (drawn[0] == drawn[1]).all() and (drawn[0] != drawn[2]).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"observations": ROWS[0, 0]}, r"shape \(3,\)"),
        ({"observations": []}, "empty"),
        ({"observations": [[0, np.nan, 0]]}, "not finite"),
        ({"rewards": [1, 2]}, r"rewards must be .* shape \(20,\)"),
        ({"state": {"network": np.zeros(3)}}, "state must be what"),
        ({"action_masks": [["a", "b", "c"]] * 20}, "a 0 or a 1"),
        ({"action_masks": np.ones((20, 4))}, "4 entries"),
        ({"agent_ids": ["ghost"] * 20}, "no agent 'ghost'"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(saved, arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        Policy.from_checkpoint(saved("memory")).act_batch(**{"observations": ROWS[0], **arguments})


@pytest.mark.parametrize("name", ["plain", "dqn"])
def test_logp_is_how_often_an_action_is_taken(saved, name):
    actor, info = Policy.from_checkpoint(saved(name)).actor(seed=0), {"action_mask": [1, 0, 1]}
    steps = [actor.step(ROWS[0, 0], info=info, explore=True) for _ in range(1000)]
    chances = {step.action: np.exp(step.logp) for step in steps}
    assert chances.keys() == {0, 2} and sum(chances.values()) == pytest.approx(1)
    assert np.mean([step.action == 0 for step in steps]) == pytest.approx(chances[0], abs=0.05)
    assert actor.step(ROWS[0, 0]).logp == 0


def test_logp_of_a_box_action_is_a_density_in_the_envs_units(saved):
    actor = Policy.from_checkpoint(saved("box")).actor(seed=0)
    steps = [actor.step(ROWS[0, 0], explore=True) for _ in range(400)]
    actions, logp = np.array(sorted((step.action[0], step.logp) for step in steps)).T
    areas = np.diff(actions) * np.exp(logp[1:])
    assert stats.kstest(np.cumsum(areas), "uniform").statistic < 0.1


def test_an_actor_goes_on_from_a_state_that_passed_through_doubles(saved):
    one, other = (Policy.from_checkpoint(saved("memory")).actor(seed=seed) for seed in (1, 2))
    for obs in ROWS[0, :3]:
        one.act(obs, 1.0, explore=True)
    text = json.dumps(one.get_state(), allow_nan=False)
    assert len(text) < 500
    other.set_state(json.loads(text, parse_int=lambda digits: int(float(digits))))
    for obs in ROWS[1]:
        assert one.step(obs, 1.0, explore=True) == other.step(obs, 1.0, explore=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"first": True, "checksum": "0"}, "altered"),
        ({"policy": "rival"}, "policy 'rival'"),
        ({"agent": 5}, "agent"),
        ({"generator": "0 0 0 0"}, "generator"),
        ({"memory": {"network": "AAAA"}}, "3 bytes, not 128"),
        ({"memory": {"network": "/" * 171 + "="}}, "not finite"),
        ({"memory": {"more": ""}}, "remembers"),
    ],
)
def test_a_forged_state_is_refused_and_changes_nothing(saved, changes, cause):
    actor = Policy.from_checkpoint(saved("memory")).actor()
    actor.act(ROWS[0, 0])
    state = actor.get_state()
    forged = state | changes | {"memory": state["memory"] | changes.get("memory", {})}
    if "checksum" not in changes:
        del forged["checksum"]
        forged["checksum"] = _checksum(forged)
    with pytest.raises(ConfigError, match=cause):
        actor.set_state(forged)
    assert actor.get_state() == state


def test_a_loaded_policy_acts_by_kernel_until_its_network_is_edited(saved):
    policy = Policy.from_checkpoint(saved("plain"))
    in_torch = Policy.from_checkpoint(saved("plain"), overrides={"compute": "torch"})
    assert (policy.act_batch(ROWS[0])[0] == in_torch.act_batch(ROWS[0])[0]).all()
    assert isinstance(policy.backend, FusedActor) and in_torch.backend is in_torch.network
    head = policy.network.policy_head[-1]
    head.bias.data = torch.tensor([0.0, 0.0, 1e3])
    assert set(policy.act_batch(ROWS[0])[0]) == {2}
    head.bias.data[0] = torch.nan
    with pytest.raises(NumericalError, match="NaN"):
        policy.act(ROWS[0, 0])


def test_an_onnx_file_carries_its_spaces_and_names(saved, tmp_path):
    policy = Policy.from_checkpoint(saved("nested"))
    model = onnx.load(policy.export_onnx(tmp_path / "policy.onnx"))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    for key in "observation_space", "action_space":
        assert from_plain(json.loads(metadata[key])) == getattr(policy, key)
    assert json.loads(metadata["inputs"]) == [entry.name for entry in model.graph.input]
    assert json.loads(metadata["outputs"]) == ["action.force", "action.tool"]
    assert (metadata["policy_id"], metadata["algorithm"]) == ("default_policy", "PPO")
