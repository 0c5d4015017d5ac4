"""RLlib's names that Rondo does not share, and what becomes of each.

Lower layers reach this package through `rondo.foreign_names`. The manual's migration page and the
typed builders are made from its tables: after a change, run `python docs/generate_migration.py`
and `python docs/generate_builders.py`.
"""

from rondo.compat.rllib.advice import TABLE, advice_on, advice_on_value, method, names_of
from rondo.compat.rllib.idioms import IDIOMS
from rondo.compat.rllib.translation import ALIASES, is_converted, translate

__all__ = [
    "ALIASES", "IDIOMS", "TABLE", "advice_on", "advice_on_value", "is_converted", "method",
    "names_of", "translate",
]  # fmt: skip
