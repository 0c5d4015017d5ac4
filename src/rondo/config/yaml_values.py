"""From YAML nodes to plain data, with the line of every entry."""

import math
import re
import reprlib
import warnings
from dataclasses import dataclass
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from rondo.config.serialisation import BASE64
from rondo.config.yaml_syntax import (
    ODD_SPACES,
    SMART_QUOTES,
    TAGGED,
    Fault,
    compose,
    is_json,
    line_of,
)

MOST_DIGITS = 1000
WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}

# The first line of the files that Rondo writes. Format 1 had no header, and wrote the text "no"
# without quotes. Before format 3, there were no normalisers.
HEADER = "# Rondo settings, format 3\n"
# The keys by which a file of format 1 is recognised.
_ALWAYS_WRITTEN = {
    "add_default_connectors_to_learner_pipeline",
    "algorithm",
    "callbacks_on_episode_step",
    "env_runner_backend",
    "metrics_num_episodes_for_smoothing",
}

_JSON_CONSTANTS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DASHES = "\u2010-\u2014\u2212"
# YAML would take these for text, which an env would get as it is.
_MISTYPED = {
    f"^[{SMART_QUOTES}]": "has curly quotes. Use straight ones",
    f"^[{ODD_SPACES}]|[{ODD_SPACES}]$|[:-][{ODD_SPACES}]|[{ODD_SPACES}]#": (
        "has a non-breaking or invisible space. Use plain spaces"
    ),
    rf"^([\d.]+[eE])?[{_DASHES}][\d.][\d.eE{_DASHES}-]*$": "has a dash for a minus sign. Use -",
    r"^(//|/\*)\s": "is not a comment. A comment starts with #",
}

KeyPath = tuple[Any, ...]  # Keys of dicts and positions in lists, from the root down.


@dataclass(frozen=True)
class Ambiguous:
    """A `no`, which is text or false; or a `1e5`, which is a float or a count."""

    as_yaml: str | float
    as_meant: bool | int
    line: int
    is_quoted: bool = False


class Document:
    """Parsed YAML or JSON: `plain` is its value, and `lines` has each entry's line by key path."""

    def __init__(self, text: str) -> None:
        self._is_json = is_json(text)
        header = re.search(r"# Rondo settings, format (\d)", text)
        # JSON has tabs only between its tokens, where YAML may refuse them.
        root, self._constructor = compose(text.replace("\t", " ") if self._is_json else text)
        pairs = root.value if isinstance(root, MappingNode) else ()
        names = {key.value for key, _ in pairs if isinstance(key, ScalarNode)}
        self._has_header = header is not None
        self.is_format_1 = not header and names >= _ALWAYS_WRITTEN
        self.is_older = self.is_format_1 or (header is not None and header[1] == "2")
        self.lines: dict[KeyPath, int] = {(): line_of(root) if root else 1}
        self.plain = None if root is None else self._value(root, ())

    def _value(self, node: Node, path: KeyPath) -> Any:
        if isinstance(node, MappingNode) and _kind(node) == "map":
            entries = {}
            for key, (line, entry) in self._entries(node).items():
                self.lines[*path, key] = line
                entries[key] = self._value(entry, (*path, key))
            return entries
        if isinstance(node, SequenceNode) and _kind(node) == "seq":
            self.lines |= {(*path, at): line_of(item) for at, item in enumerate(node.value)}
            return [self._value(item, (*path, at)) for at, item in enumerate(node.value)]
        value = self._literal(node)
        if not isinstance(node, ScalarNode) or node.style == TAGGED:
            return value
        if value == "None" and not (node.style and self._has_header):
            return None  # People write None where YAML wants null.
        if isinstance(value, str) and value.lower() in WORDS:
            return Ambiguous(value, WORDS[value.lower()], line_of(node), node.style is not None)
        if self._is_json and node.style is None:
            value = _JSON_CONSTANTS.get(value, value)
        # Python writes no whole float this small with an exponent, so written floats stay floats.
        is_count = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
        if is_count and "e" in node.value.lower():
            return Ambiguous(value, int(value), line_of(node))
        return value

    def _entries(self, node: Node) -> dict[Any, tuple[int, Node]]:
        """Each key's line and value. ruamel lets a duplicate pass if the mapping also merges."""
        written: dict[Any, tuple[int, Node]] = {}
        merged: dict[Any, tuple[int, Node]] = {}
        for key_node, value in node.value:
            line, merges = line_of(key_node), _kind(key_node) == "merge"
            key = ... if merges else self._key(key_node)
            if key in written:
                name = "<<" if merges else reprlib.repr(key)
                raise Fault(
                    line, f"duplicate key {name}: line {written[key][0]} has it too. Keep one."
                )
            written[key] = line, value
        if ... in written:
            line, value = written.pop(...)
            for source in reversed(value.value if isinstance(value, SequenceNode) else [value]):
                if not isinstance(source, MappingNode):
                    raise Fault(line, "<< merges a mapping, or a list of them, as in `<<: *base`.")
                merged |= self._entries(source)
        return merged | written

    def _key(self, node: Node) -> Any:
        if isinstance(node, MappingNode):
            raise Fault(
                line_of(node), "a mapping cannot be a key. If it is text, put it in quotes."
            )
        if isinstance(node, SequenceNode):
            return tuple(map(self._key, node.value))
        return self._literal(node)

    def _literal(self, node: Node) -> Any:
        kind, is_scalar = _kind(node), isinstance(node, ScalarNode)
        if is_scalar and kind in ("str", "value"):
            return self._text(node)
        if is_scalar and kind in ("int", "float") and len(node.value) > MOST_DIGITS:
            raise Fault(line_of(node), f"a number may have at most {MOST_DIGITS:,} digits.")
        try:
            with warnings.catch_warnings(action="ignore"):  # About `3e-4` under `%YAML 1.1`.
                return self._constructor.construct_document(node)
        except Exception as error:
            shown = reprlib.repr(node.value) if is_scalar else "this"
            cause = getattr(error, "problem", None) or error
            raise Fault(
                line_of(node),
                f"cannot read {shown} as a YAML {kind} ({cause}). If it is text, put it in quotes.",
            ) from None

    def _text(self, node: Any) -> str:
        text: str = node.value
        if text.startswith(BASE64) and text.isascii():
            return text
        if node.style is None and not self.is_format_1:
            for sign, cause in _MISTYPED.items():
                if re.search(sign, text):
                    raise Fault(
                        line_of(node),
                        f"{reprlib.repr(text)} {cause}; or, to keep it, put it in straight quotes.",
                    )
        # JSON escapes a character past U+FFFF as two halves, which ruamel leaves apart.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix("tag:yaml.org,2002:")
