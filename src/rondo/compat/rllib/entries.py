"""The kinds of row in the tables of RLlib's names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rondo.foreign_names import Kind

NO_EFFECT: dict[str, Any] = {}  # What an adapter returns for a setting that changes nothing.
OVERRIDE_LOSS = (
    "Subclass the learner, override `loss`, and pass it to `.learners(learner_class=...)`"
)


@dataclass(frozen=True)
class Entry:
    """A row of the tables: some of RLlib's names, and what Rondo does with them.

    `advice` is the Rondo line to write. With no `adapter`, the name is refused with it.

    A setting's adapter turns its value into Rondo's settings, or returns None to refuse that value.
    A method's is called in its place.
    """

    kind: Kind
    # Separated by spaces. "APPO:tau" is a setting that only other algorithms have, and the name of
    # an import may be a pattern, such as "*Trainer".
    names: str
    advice: str
    adapter: Callable[..., Any] | None = None
    accepted: str = "yes"  # For the migration page: when the adapter applies.
    renamed_to: str = ""
    applies: Callable[[Any], bool] = lambda value: False  # The values that a "value" entry covers.


def renamed(names: str, to: str, method: str) -> Entry:
    """Another name for a setting of Rondo's."""
    return Entry("setting", names, f"`.{method}({to}=...)`", lambda v: {to: v}, renamed_to=to)


def converted(names: str, advice: str, adapter: Callable[[Any], Any], when: str = "yes") -> Entry:
    """A setting whose value `adapter` turns into Rondo's settings."""
    return Entry("setting", names, advice, adapter, when)


def only(names: str, values: list[Any], advice: str) -> Entry:
    """A setting that is accepted only with the values that describe what Rondo does anyway."""
    shown = " or ".join(f"`{value!r}`" for value in values)
    return converted(names, advice, lambda value: {} if value in values else None, f"as {shown}")


def needless(names: str, reason: str) -> Entry:
    """A setting that is accepted with a warning: it changes no result, and Rondo ignores it."""
    return converted(names, reason, lambda value: NO_EFFECT, "with a warning")


def refused(names: str, advice: str) -> Entry:
    """A setting with no counterpart."""
    return Entry("setting", names, advice)


def odd_value(name: str, shown: str, applies: Callable[[Any], bool], advice: str) -> Entry:
    """Values that only RLlib accepts, for a setting that both libraries have."""
    return Entry("value", name, advice, accepted=shown, applies=applies)
