"""The exported file, run by onnxruntime alone, against the policy's own actors."""

import numpy as np
import pytest
from gymnasium import spaces

from rondo import ConfigError, Policy, PolicySpec
from rondo import connectors as built_in
from tests.checkpoint.helpers import ROOT, Dial, Trio, scrambled
from tests.connectors.test_joint import SumOfOthers
from tests.envs.test_probes import Masked
from tests.support import PPO
from tests.toy_envs import AnySpaces

onnxruntime = pytest.importorskip("onnxruntime")
ROWS = 3


def exported(algo, folder):
    algo.train()
    policy = scrambled(Policy.from_checkpoint(algo.save(folder / "run")))
    path = policy.export_onnx(folder / "out" / "policy.onnx")
    assert [file.name for file in (folder / "out").iterdir()] == ["policy.onnx"]
    return policy, onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def compare(policy, session, steps=12, mask_size=None):
    """Several episodes side by side. The file's states only ever come from the file."""
    space, generator, played = policy.observation_space, np.random.default_rng(0), []
    space.seed(0)
    actors, inputs = [policy.actor() for _ in range(ROWS)], session.get_inputs()
    feeds = {i.name: np.zeros((ROWS, *i.shape[1:]), "f") for i in inputs if "state" in i.name}
    for step in range(steps):
        seen, infos = [space.sample() for _ in actors], [None] * ROWS
        rewards = generator.normal(size=ROWS).astype("f") * (step > 0)
        if isinstance(space, spaces.Dict):
            feeds |= {f"obs.{key}": np.stack([obs[key] for obs in seen]) for key in space}
        else:
            feeds["obs"] = np.stack(seen)
        if any(entry.name == "reward" for entry in inputs):
            feeds["reward"] = rewards
        if mask_size:
            feeds["action_mask"] = generator.random((ROWS, mask_size)) < 0.6
            infos = [{"action_mask": mask} for mask in feeds["action_mask"]]
        action, *states = session.run(None, feeds)
        feeds |= {f"state_in_{number}": state for number, state in enumerate(states)}
        expected = [a.act(*own) for a, *own in zip(actors, seen, rewards, infos, strict=True)]
        np.testing.assert_allclose(action, expected, atol=2e-3)
        played += list(action)
    assert len(np.unique(played, axis=0)) > 1
    return np.array(played)


def test_a_dict_with_an_image_and_a_mask_and_multi_discrete_actions(start, tmp_path):
    observations = spaces.Dict(
        view=spaces.Box(0, 255, (20, 24, 3), np.uint8),
        mode=spaces.Discrete(3, start=2),
        place=spaces.Box(-5, 5, (2,), np.float64),
        action_mask=spaces.Box(0, 1, (7,), np.int8),
    )
    actions = spaces.MultiDiscrete([3, 4], start=[-1, 10])

    def allow_some(obs):
        obs["action_mask"][[0, 3]] = 1
        return obs

    own = {"env_to_module": [built_in.ImagePreprocessing(size=16, scale=True)]}
    algo = start(PPO, lambda: AnySpaces(observations, actions, allow_some), **own)
    policy, session = exported(algo, tmp_path)
    assert [output.name for output in session.get_outputs()] == ["action"]
    compare(policy, session)
    feeds = {f"obs.{key}": np.asarray(leaf)[None] for key, leaf in observations.sample().items()}
    feeds["obs.action_mask"] = np.array([[0, 0, 1, 0, 1, 0, 0]], np.int8)
    assert session.run(None, feeds)[0].tolist() == [[1, 11]]


@pytest.mark.parametrize("cell", ["use_lstm", "use_gru"])
def test_memory_a_filter_stacking_and_scaled_actions(start, tmp_path, monkeypatch, cell):
    model = {cell: True, "lstm_cell_size": 8, "lstm_use_prev_action": True}
    algo = start(
        PPO,
        lambda: AnySpaces(spaces.Box(990, 1010, (3,)), spaces.Box(10, 20, (2,))),
        model_config=model | {"lstm_use_prev_reward": cell == "use_lstm"},
        env_to_module=[built_in.MeanStdFilter(), built_in.FrameStacking(3)],
    )
    played = compare(*exported(algo, tmp_path))
    assert 10 <= played.min() < played.max() <= 20
    if cell == "use_gru":  # The manual's block, here because an export takes seconds.
        page = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8")
        monkeypatch.chdir(tmp_path / "out")
        exec(page.split("```py\n")[1].split("```")[0], names := {"obs": np.full(3, 1000, "f")})
        assert names["action"].shape == (1, 2)


def test_each_algorithm_with_a_mask_in_info(build, tmp_path):
    policy, session = exported(build(lambda: Masked("info")), tmp_path)
    assert [entry.name for entry in session.get_inputs()] == ["obs.info", "action_mask"]
    compare(policy, session, mask_size=policy.action_space.n)


class Louder(built_in.ClipObservations):
    def __call__(self, batch, context):
        return 2 * batch


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Dial, {"env_to_module": [built_in.ObservationLambda(abs)]}, "ObservationLambda"),
        (Dial, {"module_to_env": [built_in.ActionLambda(abs)]}, "ActionLambda"),
        (Dial, {"env_to_module": [Louder()]}, "Louder"),
        (Trio, {"joint": [SumOfOthers()]}, "SumOfOthers"),
        (Dial, {"policies": {"default_policy": PolicySpec(act="random")}}, "scripted"),
    ],
)
def test_what_cannot_be_exported_is_named(start, tmp_path, env, settings, words):
    (path := tmp_path / "policy.onnx").write_text("older")
    with pytest.raises(ConfigError, match=words):
        start(PPO, env, **settings).get_policy().export_onnx(path)
    assert path.read_text() == "older"


def test_a_graph_that_differs_from_its_policy_is_not_written(start, tmp_path, monkeypatch):
    from rondo.interop.connector_ops import TWINS

    monkeypatch.setitem(TWINS, built_in.ClipObservations, lambda own, batch, extras: -batch)
    policy = start(PPO, Dial, env_to_module=[built_in.ClipObservations()]).get_policy()
    with pytest.raises(ConfigError, match="differs"):
        policy.export_onnx(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
