"""The garbage collector rests while Rondo loads, and is left as the user had it."""

import gc

import pytest

from rondo import ConfigError, registry


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_put_back_even_after_a_failed_import(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with registry.collector_paused():
            assert not gc.isenabled()
        with pytest.raises(ConfigError, match="Cannot import"):
            registry.load("rondo.missing:name")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
