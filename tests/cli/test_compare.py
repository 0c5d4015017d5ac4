"""`rondo compare`."""

import json

import pytest

from tests.cli.test_report import write_run


def write_seeds(name, finals, **settings):
    for seed, final in enumerate(finals):
        write_run(f"runs/{name}{seed}", [0, final], seed=seed, **settings)


@pytest.fixture
def compared(run):
    def compared(options=""):
        status, out, errors = run(f"compare runs --json {options}")
        assert status == 0, errors
        found = json.loads(out)
        rows = [(group["label"], group["iqm"], group["verdict"]) for group in found["groups"]]
        return rows, " ".join(found["notes"]), found

    return compared


def test_groups_are_ranked_and_noise_is_told_from_a_difference(run, compared):
    write_seeds("lucky", [9, 10, 11, 10, 12, 8, 10, 120], lr=1)
    write_seeds("close", [90, 99, 108], lr=2)
    write_seeds("best", [95, 100, 105, 98, 102], lr=3)
    write_seeds("few", [20, 30], lr=4)
    rows, notes, found = compared()
    assert rows == [
        ("lr=3", 100, "best"),
        ("lr=2", 99, "within noise"),
        ("lr=4", 25, "too few seeds"),
        ("lr=1", 10.25, "worse"),
    ]
    assert "lead of lr=3 over lr=2 is within noise" in notes and "too few" in notes
    best, _, few, _ = found["groups"]
    assert 90 < best["low"] < 100 < best["high"] < 110 and few["low"] is None
    assert (best["settings"], compared()[2]) == ({"lr": "3"}, found)
    assert "3 lr=4 2 25.0 - too few seeds" in " ".join(run("compare runs")[1].split())


def test_runs_of_other_lengths_are_scored_at_the_same_step(run, compared):
    write_run("runs/long", [1, 2, 3, 100], lr=1)
    write_run("runs/short", [4, 5], lr=2)
    write_run("runs/coarse", [0, 9], {2: {"num_env_steps_sampled_lifetime": 40}}, lr=3)
    rows, notes, found = compared()
    assert [row[:2] for row in rows] == [("lr=2", 5), ("lr=3", 3), ("lr=1", 2)]
    assert (found["env_steps"], "shortest ends (short)" in notes) == (20, True)
    rows, notes, _ = compared("--steps 4e1")
    assert [row[:2] for row in rows] == [("lr=1", 100), ("lr=3", 9)]
    assert "lack of a score at 40 steps: short" in notes
    status, _, errors = run("compare runs --steps 41")
    assert (status, "at most 40" in errors) == (2, True)


def test_evaluations_count_if_every_run_has_them(compared):
    for lr, training, evaluation in (1, 9, 1), (2, 1, 7):
        scored = {1: {"evaluation": {"env_runners": {"episode_return_mean": evaluation}}}}
        write_run(f"runs/{lr}", [training], scored, lr=lr)
    assert compared()[0][0][:2] == ("lr=2", 7)
    write_run("runs/3", [5], lr=3)
    rows, notes, _ = compared()
    assert (rows[0][:2], "Only some runs were evaluated" in notes) == (("lr=1", 9), True)


def test_a_repeated_seed_is_no_evidence_and_another_env_no_rival(compared):
    for name in "abc":
        write_run(f"runs/{name}", [0, 5])
    write_seeds("other", [1, 1, 1], env="Lake")
    rows, notes, found = compared()
    assert (rows[1][2], found["groups"][0]["seeds"]) == ("other env", 1)
    assert "repeating a seed of the group: b; c" in notes and "envs differ, in env" in notes


def test_any_curve_can_be_the_score(run, compared):
    write_run("runs/a", [{"x": 3, "y": -3}], {1: {"wins": 1}}, lr=1)
    write_run("runs/b", [{"x": 2, "y": -2}], {1: {"wins": 8}}, lr=2)
    assert "summed over policies" in compared()[1]
    rows, _, _ = compared("--metric env_runners/module_episode_returns_mean/x")
    assert [row[:2] for row in rows] == [("lr=1", 3), ("lr=2", 2)]
    rows, _, found = compared("--metric wins")
    assert (rows[0][:2], found["metric"]) == (("lr=2", 8), "wins")
    assert "Did you mean 'wins'?" in run("compare runs --metric win")[2]


def test_neither_trackers_nor_a_resume_of_self_play_part_a_seed_from_its_group(compared):
    draw = {"policy_mapping_fn.OpponentDraw": [{"opponents": ["v0", "v1"]}, {"opponents": ["v0"]}]}
    write_run("runs/a", [1], {1: {"changes": draw}}, callbacks_class=[])
    write_run("runs/b", [3], seed=1, callbacks_class=[{"$make": "rondo:WandbLogger", "with": {}}])
    assert compared()[0] == [("PPO", 2, "best")]


def test_control_codes_do_not_reach_the_terminal(run):
    write_run("runs/a", [1], algorithm="\x1b[2J")
    assert r"\x1b[2J" in run("compare runs")[1]


def test_runs_with_no_return_cannot_be_ranked(run):
    write_run("runs/a", [None], {1: {"learners": {"p": {"total_loss": 1}}}})
    status, _, errors = run("compare runs")
    assert (status, "nothing to rank" in errors) == (2, True)
