"""Large arrays in settings are written as bytes, and read back."""

import json

import numpy as np
import pytest

from rondo import Algorithm, AlgorithmConfig, ConfigError
from rondo.config import serialisation
from rondo.config.serialisation import from_plain, to_plain
from rondo.connectors import Connector
from tests.checkpoint.helpers import Dial
from tests.support import PPO

PRICES = np.random.default_rng(0).random((70_000, 10))  # More than a config file's 4 MiB.
PRICES[3, 4] = np.nan


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", ">i4", "float64"])
def test_every_type_and_layout_reads_back(dtype):
    array = (np.arange(3000).reshape(30, 100) % 7).astype(dtype).T
    back = from_plain(json.loads(json.dumps(to_plain(array))))
    assert (back == array).all() and back.dtype.name == array.dtype.name and back.flags.writeable


def test_a_config_file_holds_them(tmp_path, caplog):
    extra = {"prices": PRICES, "more": [PRICES[:200] > 0.5], "text": "a base64:" + "A" * 2000}
    path = tmp_path / "config.yaml"
    path.write_text(text := PPO.config(Dial, env_config={"extra": extra}).to_yaml())
    assert len(text) < 1.4 * PRICES.nbytes and not caplog.text
    np.testing.assert_equal(AlgorithmConfig.from_yaml(path).env_config["extra"], extra)
    path.write_text(text.replace("70000", "70001"))
    with pytest.raises(ConfigError, match=r"line \d+: Cannot read .{0,300}cannot reshape"):
        AlgorithmConfig.from_yaml(path)
    path.write_text(text + "#" * 2**22)
    with pytest.raises(ConfigError, match="larger than 4 MiB"):
        AlgorithmConfig.from_yaml(path)


def test_aliases_cannot_multiply_them(tmp_path):
    array = json.dumps(to_plain(PRICES))
    (path := tmp_path / "config.yaml").write_text(f"env_config: {{a: &a {array}, b: [*a, *a]}}")
    with pytest.raises(ConfigError, match="aliases so far expand"):
        AlgorithmConfig.from_yaml(path)


def test_a_checkpoint_and_a_change_hold_them(start, tmp_path):
    algo = start(PPO, Dial, env_config={"extra": PRICES})
    algo.save(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.4 * PRICES.nbytes
    assert algo.restore(tmp_path) == {} == algo.reconfigure({"env_config.extra": PRICES.copy()})
    with Algorithm.from_checkpoint(tmp_path) as restored:
        np.testing.assert_equal(restored.config.env_config["extra"], PRICES)
    algo.reconfigure({"env_config.extra": PRICES + 1})
    logged = json.dumps(algo.train()["changes"])
    assert len(logged) < 2.8 * PRICES.nbytes
    np.testing.assert_equal(
        from_plain(json.loads(logged)), {"env_config.extra": [PRICES, PRICES + 1]}
    )


class Tabled(Connector):
    def __init__(self, table):
        self.table = table

    def get_config(self):
        return {"table": self.table}

    def __call__(self, batch, context):
        return batch


def test_arrays_that_were_saved_as_lists_are_no_change(start, tmp_path, monkeypatch):
    table = PRICES[:200]
    algo = start(PPO, Dial, env_config={"extra": table}, env_to_module=[Tabled(table)])
    with monkeypatch.context() as patch:
        patch.setattr(serialisation, "_MOST_LISTED", 10**9)
        algo.save(tmp_path)
    assert algo.restore(tmp_path) == {}
