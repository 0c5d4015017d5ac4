"""`PPOBuilder`, `DQNBuilder` and so on: the base classes of the built-in algorithms' configs.

To editors and type checkers each has its algorithm's settings, as `typed.pyi` spells them out;
`python docs/generate_builders.py` writes that file. At run time each is just `AlgorithmConfig`.
"""

from rondo.config.builder import AlgorithmConfig


def __getattr__(name: str) -> type[AlgorithmConfig]:
    if not name.endswith("Builder"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return AlgorithmConfig
