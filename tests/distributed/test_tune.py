"""Rondo under Ray Tune. A trial takes seconds to start, so there are few."""

import gymnasium
import numpy as np
import pytest

import rondo
from rondo import Algorithm, AlgorithmConfig
from tests.distributed.helpers import Fragile, fragile, run_runners_inline
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import train

pytestmark = pytest.mark.ray
RETURN = "env_runners/episode_return_mean"


@pytest.fixture
def tune(cluster, monkeypatch):
    from ray import tune

    monkeypatch.setenv("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    return tune


def trainable(*arguments, **options):
    return rondo.tune.trainable(*arguments, trusted=True, **options)


def run_config(tune, folder, stop, **options):
    saving = tune.CheckpointConfig(checkpoint_frequency=1)
    return tune.RunConfig(
        "study", str(folder), stop=stop, verbose=0, checkpoint_config=saving, **options
    )


@pytest.mark.long
def test_a_trial_goes_on_from_s3_under_its_param_space(tune, s3, s3_server, monkeypatch):  # noqa: F811
    from pyarrow.fs import S3FileSystem

    # The cluster's workers are older than the server, so its address travels in the filesystem.
    keys = {"access_key": "dummy", "secret_key": "dummy", "region": "us-east-1"}
    store, bucket = S3FileSystem(endpoint_override=s3_server, **keys), s3.removeprefix("s3://")
    run_runners_inline(monkeypatch)
    with fragile(num_env_runners=2, lr=0.01, metrics_num_episodes_for_smoothing=4).build() as algo:
        train(algo, 2)
        url, weights = algo.save(f"{s3}/start"), algo.get_weights()
    config = AlgorithmConfig.from_checkpoint(url, trusted=True).training(lr=0.0)
    config.env_runners(num_env_runners=1, env_runner_backend="ray", num_cpus_per_env_runner=3)
    config.environment(env_config={"pay": 5.0})

    (trial,) = tune.Tuner(
        trainable(restore_from=tune.Checkpoint(f"{bucket}/start", store)),
        param_space=config,
        run_config=run_config(tune, bucket, {"training_iteration": 4}, storage_filesystem=store),
    ).fit()

    metrics = trial.metrics
    assert metrics["num_env_steps_sampled_lifetime"] == 160
    assert metrics["iterations_since_restore"] == 2
    assert metrics["fault_tolerance"]["num_healthy_workers"] == 1
    assert metrics["env_runners"]["episode_return_mean"] == 25
    assert trial.checkpoint.filesystem.type_name == "s3"
    with Algorithm.from_checkpoint(trial.checkpoint, trusted=True) as algo:
        assert algo.iteration == 4
        algo.get_policy().save(tune.Checkpoint(f"{bucket}/policy", store))
    policy = rondo.Policy.from_checkpoint(f"{s3}/policy")
    assert policy.policy_id == "default_policy"
    np.testing.assert_equal(policy.get_weights(), weights["default_policy"])


@pytest.mark.parametrize(
    ("settings", "bundles"),
    [
        ({}, [{"CPU": 1}]),
        ({"num_env_runners": 2, "evaluation_num_env_runners": 1}, [{"CPU": 4}]),
        (
            {"num_env_runners": 2, "num_gpus_per_env_runner": 0.5, "env_runner_backend": "ray"},
            [{"CPU": 1}, *[{"CPU": 1, "GPU": 0.5}] * 2],
        ),
        ({"num_learners": 2, "device": "cuda"}, [{"CPU": 2, "GPU": 2}]),
        ({"num_gpus_per_learner": 0.25}, [{"CPU": 1, "GPU": 0.25}]),
        ({"num_gpus": 0}, [{"CPU": 1}]),
    ],
)
def test_a_trial_reserves_what_its_workers_need(tune, settings, bundles):
    assert trainable().default_resource_request({"env": Fragile, **settings}).bundles == bundles


def test_a_trial_cannot_reserve_for_runners_that_are_yet_to_be_chosen(tune):
    with pytest.raises(rondo.ConfigError, match="reserves a trial's CPUs before"):
        trainable().default_resource_request({"env": Fragile, "num_env_runners": "auto"})


def test_a_trial_too_large_for_any_one_node_says_so(tune, monkeypatch, caplog):
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {"CPU": 4}}] * 2)
    trainable().default_resource_request({"env": Fragile, "num_env_runners": 5})
    assert "needs 6 CPU on one node, and the largest has 4" in caplog.text


def test_a_reused_trial_keeps_the_policies_that_a_callback_adds(tune, tmp_path):
    def add_a_rival(algorithm):
        algorithm.add_policy("rival", train=False)

    space = fragile(callbacks_on_algorithm_init=add_a_rival).to_dict()
    trial = trainable()(space)
    trial.step()
    weights = trial.algorithm.get_weights()
    trial.save_checkpoint(str(tmp_path / "saved"))
    trial.reset_config(space | {"lr": 0.125})
    trial.load_checkpoint(str(tmp_path / "saved"))
    np.testing.assert_equal(trial.algorithm.get_weights(), weights)
    assert trial.algorithm.config.lr == 0.125
    trial.stop()


def test_the_algorithm_class_is_refused_with_the_line_to_write(tune):
    with pytest.raises(rondo.ConfigError, match=r"rondo\.tune\.trainable\(\)"):
        tune.Tuner(rondo.PPO, param_space=fragile())
    with fragile().build() as algo, pytest.raises(rondo.ConfigError, match="restore_from"):
        tune.Tuner(algo)
    with pytest.raises(rondo.ConfigError, match="search space"):
        fragile().training(lr=tune.loguniform(1e-4, 1e-2))


def test_asha_stops_poor_trials_and_a_restored_tuner_finishes_a_failed_one(tune, tmp_path):
    curse = tmp_path / "curse"
    curse.touch()

    def fail_the_last_trial(algorithm):
        if (algorithm.config.env_config["pay"], algorithm.iteration) == (4, 3) and curse.exists():
            curse.unlink()
            raise RuntimeError("the power went out")

    rondo.register_env("named", Fragile)
    space = fragile(callbacks_on_train_result=fail_the_last_trial).to_dict()
    space |= {"env": "named", "env_config": {"pay": tune.grid_search([3.0, 1.0, 4.0])}}
    asha = tune.schedulers.ASHAScheduler(max_t=5, grace_period=2, reduction_factor=2)
    tune.Tuner(
        trainable(),
        param_space=space,
        tune_config=tune.TuneConfig(
            metric=RETURN, mode="max", scheduler=asha, max_concurrent_trials=1, reuse_actors=True
        ),
        run_config=run_config(tune, tmp_path, None),
    ).fit()
    restored = tune.Tuner.restore(
        str(tmp_path / "study"), trainable(), param_space=space, resume_errored=True
    ).fit()

    assert not restored.errors
    metrics = {trial.config["env_config"]["pay"]: trial.metrics for trial in restored}
    assert [metrics[pay]["training_iteration"] for pay in (3.0, 1.0, 4.0)] == [5, 2, 5]
    assert metrics[4.0]["iterations_since_restore"] == 3
    for pay, own in metrics.items():  # A trial in a reused actor starts from nothing.
        assert own["num_env_steps_sampled_lifetime"] == 40 * own["training_iteration"]
        assert own["env_runners"]["episode_return_mean"] == 5 * pay


@pytest.mark.long
def test_population_based_training_reconfigures_a_running_algorithm(tune, tmp_path, request):
    def describe_the_trial(algorithm, result):
        result["own_iterations"] = algorithm.lived = getattr(algorithm, "lived", 0) + 1
        result["knows_the_id"] = "OnlyHere-v0" in gymnasium.registry

    gymnasium.register("OnlyHere-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    request.addfinalizer(lambda: gymnasium.registry.pop("OnlyHere-v0"))
    config = fragile(callbacks_on_train_result=describe_the_trial, lr=1e-3)
    pbt = tune.schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        quantile_fraction=0.5,
        hyperparam_mutations={"lr": lambda: 0.125, "num_sgd_iter": [3]},
        resample_probability=1.0,
        synch=True,
    )
    results = tune.Tuner(
        rondo.tune.PPO,
        param_space=config.to_dict() | {"env_config": {"pay": tune.grid_search([1.0, 9.0])}},
        tune_config=tune.TuneConfig(
            metric=RETURN, mode="max", scheduler=pbt, reuse_actors=True, max_concurrent_trials=2
        ),
        run_config=run_config(tune, tmp_path, {"training_iteration": 3}),
    ).fit()

    by_rate = {trial.metrics["learners"]["default_policy"]["lr"]: trial for trial in results}
    assert by_rate.keys() == {1e-3, 0.125}
    assert by_rate[0.125].metrics["env_runners"]["episode_return_mean"] == 45
    assert by_rate[0.125].metrics["own_iterations"] == 3
    assert all(trial.metrics["knows_the_id"] for trial in results)  # Only this program has it.
    assert rondo.Policy.from_checkpoint(by_rate[0.125].checkpoint).config.lr == 0.125
    with Algorithm.from_checkpoint(
        by_rate[0.125].checkpoint.path, {"callbacks_on_train_result": None}, trusted=True
    ) as algo:
        assert (algo.config.lr, algo.config.env_config) == (0.125, {"pay": 9.0})
        assert algo.config.num_epochs == 3


@pytest.mark.parametrize("restored", [False, True])
def test_population_based_training_mutates_rllibs_names(tune, tmp_path, restored, caplog):
    from ray.tune.schedulers.pbt import _explore, _fill_config

    mutations = {
        "lambda": lambda: 0.9,
        "num_sgd_iter": lambda: 2,
        "sgd_minibatch_size": lambda: 10,
        "train_batch_size_per_learner": lambda: 20,
    }
    space = fragile().to_dict()
    for name, mutation in mutations.items():  # As the scheduler does for names that are absent.
        _fill_config(space, name, mutation)
    with fragile().build() as algo:
        start = algo.save(tmp_path / "start") if restored else None
    trial = trainable(restore_from=start)(space)
    assert trial.step()["num_env_steps_sampled_lifetime"] == 20
    running = trial.algorithm
    assert (running.config.lambda_, running.config.minibatch_size) == (0.9, 10)

    trial.save_checkpoint(str(tmp_path / "saved"))
    trial.reset_config(_explore(space, mutations, 0.0, (2.0,), None)[0])
    trial.load_checkpoint(str(tmp_path / "saved"))
    assert trial.step()["num_env_steps_sampled_lifetime"] == 60
    assert trial.algorithm is running
    config = running.config
    assert (config.lambda_, config.num_epochs, config.minibatch_size) == (1.0, 4, 20)
    assert "lambda_ cannot be over 1" in caplog.text
    trial.stop()


def test_a_trial_starts_from_a_url(tune, s3):  # noqa: F811
    with fragile().build() as algo:
        train(algo, 2)
        url = algo.save(f"{s3}/start")
    trial = trainable(restore_from=url)({})
    assert trial.step()["training_iteration"] == 3
    trial.cleanup()
