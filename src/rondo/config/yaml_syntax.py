"""From bytes to a tree of YAML nodes, within limits. JSON is read as YAML, for its line numbers."""

import json
import re
import secrets
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import Node
from ruamel.yaml.reader import ReaderError

from rondo.config.serialisation import BASE64
from rondo.errors import ConfigError

MOST_BYTES = 4 * 2**20
MOST_LEVELS = 64
MOST_ALIASED = 100_000  # Values that all the aliases of a file may stand for.
_CHARACTERS_A_VALUE = 100  # Long text counts as several values.

_ARRAY_TEXT = re.compile(BASE64 + "[A-Za-z0-9+/]{1000,}=*")

TAGGED = "!"  # The style of a node whose type is spelt out, as in `!!str no`.
SMART_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u2060\u3000\ufeff"

_HINTS = {
    "\t": "Replace its tabs with plain spaces.",
    f"[{ODD_SPACES}]": "Replace its non-breaking or invisible spaces with plain spaces.",
    f"[{SMART_QUOTES}]": "Replace its curly quotes with straight ones.",
    r"(^|\s)/[/*]": "A comment starts with #.",
    r"(^|[\s{,])\*\s*:": 'Put "*" in quotes.',
    r'"[A-Za-z]:\\': "Write a Windows path with / or in single quotes.",
}


class Fault(Exception):
    """An error in YAML text, at a line counted from 1. The caller adds the text's source."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class ArrayTexts:
    """Short placeholders for the base64 of large arrays, as ruamel works a character at a time."""

    def __init__(self) -> None:
        self._mark = f"{BASE64}{secrets.token_hex(8)}x"
        self._texts: list[str] = []

    def hide(self, text: str) -> str:
        """The text with a stand-in for each array."""

        def stand_in(match: re.Match[str]) -> str:
            self._texts.append(match[0])
            return f"{self._mark}{len(self._texts) - 1}x"

        return _ARRAY_TEXT.sub(stand_in, text)

    def reveal(self, text: str) -> str:
        """The text with an array for each stand-in."""
        return re.sub(rf"{self._mark}(\d+)x", lambda match: self._texts[int(match[1])], text)


def is_too_large(content: bytes) -> bool:
    """Whether a file is past the limit, towards which its large arrays do not count."""
    return len(re.sub(_ARRAY_TEXT.pattern.encode(), b"", content)) > MOST_BYTES


def line_of(marked: Any) -> int:
    """The line on which a node or an event starts, counted from 1."""
    return int(marked.start_mark.line) + 1


def read_text(path: Path) -> str:
    """A file's text, in whichever Unicode encoding it has."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)  # A pipe or a device has no size to ask for.
            if BASE64.encode() in content and path.expanduser().is_file():
                content += file.read()
            is_whole = not file.read(1)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if not is_whole or is_too_large(content):
        raise ConfigError(
            f"{path} is larger than {MOST_BYTES // 2**20} MiB, the limit for a file of settings. "
            "Keep data in a file of its own, and give the env its path."
        )
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise Fault(
            len(_lines(before)),
            f"not valid YAML: the byte 0x{error.object[error.start]:02x} is not "
            f"{error.encoding.upper()} text. Save the file as UTF-8.",
        ) from None


def is_json(text: str) -> bool:
    """Whether the text is valid JSON."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _lines(text: str) -> list[str]:
    return re.split("\r\n|\r|\n", text)


class _LimitedComposer(Composer):
    """A composer that limits depth and aliases as it reads, before anything is expanded."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = self._aliased = 0
        self.arrays = ArrayTexts()
        self._extents: dict[int, tuple[int, int]] = {}  # Values and levels, by a node's id.

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        self._level += 1
        self._require_shallow(self._level, event)
        node = super().compose_node(parent, index)
        self._level -= 1
        if isinstance(event, AliasEvent):
            self._count_alias(node, event)
        elif isinstance(node.value, str):
            node.value = self.arrays.reveal(node.value)
            node.style = node.style if event.tag is None else TAGGED
            self._extents[id(node)] = 1 + len(node.value) // _CHARACTERS_A_VALUE, 1
        else:
            parts = sum(zip(*node.value, strict=True), ()) if node.id == "mapping" else node.value
            extents = [(0, 0), *(self._extents[id(part)] for part in parts)]
            sizes, levels = zip(*extents, strict=True)
            self._extents[id(node)] = sum(sizes) + 1, max(levels) + 1
        return node

    def _count_alias(self, node: Node, event: Any) -> None:
        if id(node) not in self._extents:
            raise Fault(line_of(event), f"the alias *{event.anchor} is inside what it stands for.")
        size, levels = self._extents[id(node)]
        self._require_shallow(self._level + levels, event)
        self._aliased += size
        if self._aliased > MOST_ALIASED:
            raise Fault(
                line_of(event),
                f"the aliases so far expand to more than {MOST_ALIASED:,} values, the limit.",
            )

    @staticmethod
    def _require_shallow(levels: int, event: Any) -> None:
        if levels > MOST_LEVELS:
            raise Fault(
                line_of(event), f"values are nested past the limit of {MOST_LEVELS} levels."
            )


def compose(text: str) -> tuple[Node | None, Any]:
    """The root of the one document, if there is any, and ruamel's constructor for its scalars."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    text = yaml.composer.arrays.hide(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # YAML allows an anchor to be reused.
            documents = [root for root in yaml.compose_all(text) if root.value != "" or root.style]
    except Fault:
        raise
    except ReaderError as error:
        raise Fault(
            len(_lines(text[: error.position])),
            f"not valid YAML: it has the control character U+{error.character:04X}. Remove it.",
        ) from None
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except Exception as error:  # Such as ruamel's AssertionError for `%YAML 1.3`.
        raise Fault(yaml.reader.line + 1, f"not valid YAML: {error}.") from None
    if len(documents) > 1:
        raise Fault(line_of(documents[1]), "a second document starts here. Keep one to a file.")
    return next(iter(documents), None), yaml.constructor


def _explained(error: Any, text: str) -> Fault:
    line = (error.problem_mark or error.context_mark).line + 1
    began = error.context_mark.line + 1 if error.context_mark else line
    cause = f"not valid YAML: {error.problem}"
    cause += f", {error.context} that starts on line {began}." if began != line else "."
    # A parser often stumbles a line or two after the mistake.
    lines = _lines(text)
    near = "\n".join([*lines[began - 1 : began], *lines[max(0, line - 3) : line]])
    hints = [hint for sign, hint in _HINTS.items() if re.search(sign, near)]
    return Fault(line, " ".join([cause, *hints]))
