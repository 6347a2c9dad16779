"""Reads a file as JSON, TOML or YAML, whichever its content is."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from gpuwarden.audit.syntax.json_text import FILLER, parse_json
from gpuwarden.audit.syntax.toml_text import parse_toml
from gpuwarden.host.files import open_regular
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.text import as_text
from gpuwarden.policy.document import SIZE_LIMIT, Node, parse_documents

_JSON_START = re.compile(FILLER + r"(?:\{|\[" + FILLER + r"[{\]])")
_TOML_START = re.compile(FILLER + r"""(?:\[|[-\w."' \t]++=)""")
_YAML_START = re.compile(FILLER + r"(?:-|\w++:)")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


class Parsed(NamedTuple):
    documents: list[Node]
    is_toml: bool = False


def read_file(path: str, allow_pipe: bool) -> Parsed:
    name = as_text(path)
    try:
        with open(path, "rb") if allow_pipe else open_regular(path) as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise UserError(f"Cannot read {name}: {reason(error)}.") from error
    if len(data) > SIZE_LIMIT:
        raise UserError(f"{name} is larger than the 1 MiB that an audited file may have.")
    return _parse(_decode(data, name), name)


def _decode(data: bytes, name: str) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A comment in another encoding is no reason to refuse the file.
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    text = re.sub(r"\r\n?", "\n", text)
    if match := _NOT_TEXT.search(text):
        raise UserError(
            f"{name}:{_line(match)}: this is not text (it holds U+{ord(match[0]):04X})."
        )
    return text


def _parse(text: str, name: str) -> Parsed:
    if _JSON_START.match(text):
        try:
            return Parsed([parse_json(text, name)])
        except UserError:
            if not name.endswith((".yaml", ".yml")):  # YAML's flow style starts as JSON does
                raise
    elif _TOML_START.match(text):
        return Parsed([parse_toml(text, name)], is_toml=True)
    try:
        documents = parse_documents(text.encode(), Path(name))
    except UserError:
        # Only from here on does the name help: with a broken first line, or nothing but comments.
        if name.endswith(".json") and not _YAML_START.match(text):
            return Parsed([parse_json(text, name)])
        if not name.endswith(".toml"):
            raise
        documents = []
    if name.endswith(".toml") and not any(isinstance(d.value, dict) for d in documents):
        return Parsed([parse_toml(text, name)], is_toml=True)
    if not documents:
        raise UserError(f"{name}:1: the file is empty, or holds only comments.")
    return Parsed(documents)


def _line(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1
