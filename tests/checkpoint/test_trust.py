"""Without `trusted=True`, a checkpoint has nothing imported or called."""

import shutil
import sys

import pytest

import rondo
from rondo import Algorithm, AlgorithmConfig, CheckpointError, Policy, PolicySpec, RondoError
from rondo.connectors import ObservationLambda
from tests.checkpoint.helpers import Dial, edit, plays, points, saved_run
from tests.support import PPO

CANARY = """
import gymnasium
from tests.checkpoint.helpers import Dial

gymnasium.register("Canary-v0", Dial)

def thing(*args, **kwargs):
    return Dial()
"""
NAME, CODE = "canary:thing", {"$code": "canary:thing"}
CALLS = []


def record(*args, **kwargs):
    CALLS.append(args)


class Recorder:
    __init__ = record


def double(batch):
    return 2 * batch


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    own = {"policies": ["p"], "policy_mapping": {"*": "p"}}
    return saved_run(tmp_path_factory.mktemp("original"), **own)


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    """A checkpoint, and a harmless module `canary` that could be imported."""
    (tmp_path / "canary.py").write_text(CANARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield shutil.copytree(original, tmp_path / "copy")
    sys.modules.pop("canary", None)
    sys.modules["gymnasium"].registry.pop("Canary-v0", None)
    CALLS.clear()


def spec(**fields):
    return {"policies": {"p": fields}}


EDITS = {
    "env-name": {"env": NAME},
    "env-id": {"env": "canary:Canary-v0"},
    "env-code": {"env": CODE},
    "env-function": {"env": f"{__name__}:record"},
    "env-other-class": {"env": {"$code": f"{__name__}:Recorder"}},
    "env-config": {"env_config": {"extra": CODE}},
    "made": {"env_config": {"extra": {"$make": f"{__name__}:Recorder", "with": {}}}},
    "hook-function": {"callbacks_on_algorithm_init": {"$code": f"{__name__}:record"}},
    "hook-string": {"callbacks_on_algorithm_init": f"{__name__}:record"},
    "callback-string": {"callbacks_class": [NAME]},
    "encoder-string": {"encoder": NAME},
    "learner-string": {"learner_class": NAME},
    "connector-string": {"env_to_module": [NAME]},
    "lambda": {"learner": [{"$make": "rondo.connectors:ObservationLambda", "with": {"fn": CODE}}]},
    "mapping-string": {"policy_mapping": None, "policy_mapping_fn": NAME},
    "evaluation-env": {"evaluation_config": {"env": NAME}},
    "evaluation-mapping": {"evaluation_config": {"policy_mapping_fn": NAME}},
    "evaluation-dotted": {"evaluation_config.env": NAME},
    "script-string": spec(act=NAME),
    "spec-config": spec(config={"encoder": NAME}),
    "spec-whole-config": spec(config={"algorithm": "PPO", "encoder": NAME}),
    "spec-overrides": spec(checkpoint="gone", overrides={"encoder": NAME}),
    "spec-connectors": spec(checkpoint="gone", overrides={"env_to_module": [NAME]}),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_config_runs_nothing(folder, name):
    edit(folder, "config", lambda config: config.update(EDITS[name]))
    with pytest.raises(RondoError):
        Algorithm.from_checkpoint(folder)
    assert "canary" not in sys.modules
    assert not CALLS


@pytest.mark.parametrize(
    "vouching",
    [spec(checkpoint="gone", trusted=True), spec(checkpoint="gone") | {"policies.p.trusted": True}],
    ids=["plain", "dotted"],
)
def test_a_checkpoint_cannot_vouch_for_itself(folder, vouching):
    edit(folder, "config", lambda config: config.update(vouching))
    edit(folder, "policies", lambda entries: entries[0]["settings"].update(encoder=CODE))
    with pytest.raises(RondoError):
        Algorithm.from_checkpoint(folder)
    assert "canary" not in sys.modules


@pytest.mark.parametrize(
    "change",
    [
        lambda entry: entry["settings"].update(encoder=CODE),
        lambda entry: entry["settings"].update(encoder=NAME),
        lambda entry: entry["env_to_module"][0].update(connector={"$make": NAME, "with": {}}),
        lambda entry: entry["env_to_module"][0].update(connector=NAME),
        lambda entry: entry.update(observation_space={"$make": NAME, "with": {}}),
        lambda entry: entry["state"].update(network={"$make": NAME, "with": {}}),
    ],
)
def test_an_edited_policy_runs_nothing(folder, change):
    edit(folder, "policies", lambda entries: change(entries[0]))
    with pytest.raises(RondoError):
        Policy.from_checkpoint(folder)
    with pytest.raises(RondoError):
        PPO.config(Dial, policies={"default_policy": PolicySpec(checkpoint=folder)}).build()
    assert "canary" not in sys.modules


@pytest.mark.parametrize("env", [NAME, "canary:Canary-v0"])
def test_trust_or_an_override_lets_it_load(folder, env):
    edit(folder, "config", lambda config: config.update(env=env))
    with pytest.raises(CheckpointError, match="trusted=True"):
        AlgorithmConfig.from_checkpoint(folder)
    Policy.from_checkpoint(folder).act(points()[0])
    Algorithm.from_checkpoint(folder, {"env": Dial}).stop()
    assert "canary" not in sys.modules
    with Algorithm.from_checkpoint(folder, trusted=True) as algo:
        assert algo.train()["training_iteration"] == 2
    assert "canary" in sys.modules


def test_a_registered_name_needs_no_trust(tmp_path, monkeypatch):
    monkeypatch.setattr(rondo.registry, "registered_envs", {})
    rondo.register_env("dial", lambda config: Dial(**config))
    with Algorithm.from_checkpoint(saved_run(tmp_path, "dial")) as algo:
        assert (algo.config.env, algo.iteration) == ("dial", 1)


@pytest.mark.parametrize("function", [double, lambda batch: 2 * batch], ids=["named", "nameless"])
def test_a_function_is_trusted_or_given_again(start, tmp_path, function):
    given = {"env_to_module": [ObservationLambda(function)]}
    algo = start(PPO, Dial, **given)
    expected, path = plays(algo.get_policy(), points()), algo.save(tmp_path)
    for reader in Algorithm, Policy:
        with pytest.raises(CheckpointError, match=r"overrides=\{'env_to_module'"):
            reader.from_checkpoint(path)
    for arguments in [{"overrides": given}] + [{"trusted": True}] * (function is double):
        assert plays(Policy.from_checkpoint(path, **arguments), points()) == expected
        own = {"default_policy": PolicySpec(checkpoint=path, **arguments)}
        assert plays(start(PPO, Dial, policies=own).get_policy(), points()) == expected
        with Algorithm.from_checkpoint(path, **arguments) as resumed:
            assert plays(resumed.get_policy(), points()) == expected


def test_a_users_own_spec_may_name_code_in_its_overrides(start, tmp_path):
    own = PolicySpec(
        checkpoint=saved_run(tmp_path / "source"),
        overrides={"learner_class": "rondo.algorithms:PPOLearner"},
    )
    assert start(PPO, Dial, policies={"default_policy": own}).train()["training_iteration"] == 1
