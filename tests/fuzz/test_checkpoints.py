"""Whatever a checkpoint holds under sound checksums, it opens or there is a RondoError."""

import json
import shutil
from contextlib import redirect_stdout, suppress
from io import StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rondo
from rondo import Algorithm, AlgorithmConfig, Policy, RondoError
from rondo.cli.saved import inspect
from tests.checkpoint.helpers import MANIFEST, file_of, reseal
from tests.fixtures.make_format_1 import ENV, FOLDER, NEURAL, make_env
from tests.fuzz.mutating import examples, mutated, trees

pytestmark = pytest.mark.filterwarnings("ignore")
RUN = FOLDER / "run"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def refuse(*arguments, **options):
        pytest.fail("A checkpoint of a run with no processes started one.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rondo.registry, "registered_envs", {ENV: make_env})
        patch.setattr("multiprocessing.process.BaseProcess.start", refuse)
        yield tmp_path_factory.mktemp("fuzz")


def summary_of(folder):
    with redirect_stdout(StringIO()) as printed:
        inspect(folder)
    return printed.getvalue()


def open_every_way(folder, policy_id="ppo"):
    with suppress(RondoError):
        assert "policies" in summary_of(folder)
    with suppress(RondoError):
        assert Policy.from_checkpoint(folder, policy_id).policy_id == policy_id
    with suppress(RondoError):
        assert AlgorithmConfig.from_checkpoint(folder).to_yaml()
    with suppress(RondoError), Algorithm.from_checkpoint(folder) as algo:
        assert isinstance(algo.iteration, int | float)


def test_the_sample_opens(folder):
    assert "training_iteration: 2" in summary_of(RUN)
    with Algorithm.from_checkpoint(RUN) as algo:
        assert algo.iteration == 2


@examples(15)
@given(trees().map(json.dumps).map(str.encode) | st.binary(max_size=8))
def test_a_manifest_of_nonsense(folder, content):
    (folder / MANIFEST).write_bytes(content)
    for reader in inspect, Policy.from_checkpoint, Algorithm.from_checkpoint:
        with pytest.raises(RondoError, match=MANIFEST):
            reader(folder)


@examples(30)
@given(st.data())
def test_an_edited_manifest(folder, data):
    def change(manifest):
        edited = data.draw(mutated(manifest))
        manifest.clear()
        manifest.update(edited)

    shutil.copytree(RUN, folder, dirs_exist_ok=True)
    reseal(folder, change)
    open_every_way(folder)


@pytest.mark.parametrize("part", ["config", "policies", "training", "replay"])
@examples(8)
@given(data=st.data())
def test_an_edited_part(folder, part, data):
    shutil.copytree(RUN, folder, dirs_exist_ok=True)
    path = file_of(folder, part)
    path.write_text(json.dumps(data.draw(mutated(json.loads(path.read_text())))))
    reseal(folder)
    open_every_way(folder, data.draw(st.sampled_from(sorted(NEURAL))))
