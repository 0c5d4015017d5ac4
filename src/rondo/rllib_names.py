"""The former home of `rondo.foreign_names`, for the modules that still import it."""

from rondo.compat.rllib import ALIASES, IDIOMS  # noqa: I001
from rondo.foreign_names import (
    ForeignAttributeError as RLlibAttributeError, advice_on, advice_on_value, advising,
    in_rondos_names, is_foreign as is_rllibs, method,
)  # fmt: skip

TUNER, CHECKPOINT = IDIOMS["tuner"], IDIOMS["checkpoint"]
__all__ = [
    "ALIASES", "CHECKPOINT", "TUNER", "RLlibAttributeError", "advice_on", "advice_on_value",
    "advising", "in_rondos_names", "is_rllibs", "method",
]  # fmt: skip
