"""HTTP, for a served policy and for simulators that call in. It needs the `serve` extra."""

import importlib.util

from rondo.errors import ConfigError

for _package in "fastapi", "uvicorn":
    if not importlib.util.find_spec(_package):
        raise ConfigError(
            f"Listening for requests needs {_package}: pip install '.[serve]' in a clone of Rondo"
        )
