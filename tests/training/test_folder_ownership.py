"""`fit` and `rondo resume` delete and overwrite only what `fit` wrote."""

import json
import shutil
from pathlib import Path

import pytest

from rondo import Algorithm, ConfigError
from rondo.cli import app
from tests.checkpoint.helpers import ROOT, Dial, contents
from tests.support import PPO
from tests.training.folders import best_iteration, fit, kept, logged


@pytest.fixture
def algo(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return start(PPO, Dial, checkpoint_interval=1, num_checkpoints_to_keep=2)


def resume(path, iterations, *options):
    app(["resume", path, "--stop-iterations", str(iterations), *options], standalone_mode=False)


@pytest.mark.parametrize("digits", [1, 6])
def test_a_loop_of_your_own_is_no_run(algo, digits):
    for iteration in 1, 2, 3:
        result = algo.train()
        last = algo.save(f"mine/checkpoints/{iteration:0{digits}}")
    Path("mine/config.yaml").write_text("my: settings")
    Path("mine/metrics.jsonl").write_text(json.dumps(result))
    before = contents("mine")
    resume(last, 4)
    with Algorithm.from_checkpoint("mine") as again, pytest.raises(ConfigError, match="left as"):
        fit(again, "mine", 4)
    assert contents("mine") == before
    assert [logged(run) for run in Path("runs").iterdir()] == [[4]]


def test_a_best_folder_of_your_own_is_not_overwritten(algo):
    algo.save("run/best")
    before = contents("run")
    with pytest.raises(ConfigError, match="best"):
        fit(algo, "run", 1)
    assert contents("run") == before


def test_checkpoints_saved_by_hand_in_a_run_are_not_pruned(start, tmp_path):
    def save_second(algorithm):
        if algorithm.iteration == 2:
            algorithm.save(tmp_path / "checkpoints/000002")

    settings = {"checkpoint_interval": 1, "num_checkpoints_to_keep": 1}
    algo = start(PPO, Dial, callbacks_on_train_result=save_second, **settings)
    fit(algo, tmp_path, 3)
    algo.save(tmp_path / "checkpoints/000001")  # A name that fit has used, and given up.
    fit(algo, tmp_path, 5)
    assert kept(tmp_path) == [1, 2, 5]


def test_a_record_cannot_name_what_lies_outside(algo):
    fit(algo, "run", 1)
    algo.save("outside")
    Path("outside/rondo-checkpoint.json").unlink()  # It now looks like what a kill leaves.
    before, record = contents("outside"), Path("run/rondo-run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"written": ["../outside"]}))
    fit(algo, "run", 2)
    assert contents("outside") == before


def test_links_to_an_archive_are_not_followed(algo):
    fit(algo, "run", 2)
    Path("archive").mkdir()
    for name in "checkpoints/000001", "checkpoints/000002", "best", "config.yaml", "metrics.jsonl":
        link = Path("run", name)
        link.symlink_to(link.rename(Path("archive", link.name)).resolve())
    before = contents("archive")
    resume("run", 5, "--set", "env_config.pay=9")
    assert contents("archive") == before
    assert (logged("run"), kept("run"), best_iteration("run")) == ([1, 2, 3, 4, 5], [1, 2, 4, 5], 5)


def test_a_link_to_a_checkpoint_does_not_resume_the_run_behind_it(algo):
    fit(algo, "run", 2)
    Path("fork/checkpoints").mkdir(parents=True)
    for link in "fork/checkpoints/000002", "latest":
        Path(link).symlink_to(Path("run/checkpoints/000002").resolve())
    before = contents("run")
    resume("fork", 3)
    resume("latest", 3)
    assert contents("run") == before
    assert [logged(run) for run in Path("runs").iterdir()] == [[3], [3]]


def test_checkpoints_can_be_on_another_disk_but_not_shared(algo):
    for folder in "disk/checkpoints", "run":
        Path(folder).mkdir(parents=True)
    Path("run/checkpoints").symlink_to(Path("disk/checkpoints").resolve())
    fit(algo, "run", 2)
    Path("run").rename("moved")
    resume("moved", 4)
    assert (logged("moved"), kept("disk")) == ([1, 2, 3, 4], [3, 4])
    assert [path.name for path in Path("disk").iterdir()] == ["checkpoints"]
    shutil.copytree("moved", "copy", symlinks=True)
    with pytest.raises(ConfigError, match=r"another run, .*moved"):
        resume("copy", 6)
    assert kept("disk") == [3, 4]


def test_checkpoints_linked_to_another_run_are_refused(algo):
    fit(algo, "run", 2)
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns("checkpoints"))
    Path("copy/checkpoints").symlink_to(Path("run/checkpoints").resolve())
    before = contents("run")
    with pytest.raises(ConfigError, match="another run"):
        resume("copy", 4)
    assert contents("run") == before


@pytest.mark.parametrize(("has_events", "left"), [(True, [4]), (False, [2, 4])])
def test_a_folder_from_before_the_record_goes_on(tmp_path, has_events, left):
    run = shutil.copytree(ROOT / "tests/fixtures/unmarked-run", tmp_path / "run")
    if not has_events:  # Then a loop of the user's own could have written it.
        next(run.glob("events.*")).unlink()
    resume(str(run), 4)
    assert (logged(run), kept(run)) == ([1, 2, 3, 4], left)
    assert best_iteration(run) == 1  # Every episode returns 5, so nothing beats it.


@pytest.mark.parametrize("lines", [0, 1, 2])
def test_a_folder_from_before_the_record_starts_again_if_it_never_saved(algo, lines):
    source, leave_out = ROOT / "tests/fixtures/unmarked-run", shutil.ignore_patterns
    shutil.copytree(source, "run", ignore=leave_out("best", "rondo-checkpoint.json"))
    log = (source / "metrics.jsonl").read_text().splitlines(keepends=True)
    Path("run/metrics.jsonl").write_text("".join(log[:lines]))
    if lines == 2:  # It saves after each iteration, so someone has deleted its checkpoints.
        with pytest.raises(ConfigError, match="already holds a run"):
            fit(algo, "run", 1)
    else:
        fit(algo, "run", 1)
        assert (logged("run"), kept("run")) == ([1], [1])
