"""Typed access to a parsed file. A value of the wrong type is an error that names its line."""

from gpuwarden.policy.document import Node

PATH_MAX = 4096


def line_of(node: Node) -> int:
    return int((node.key_place or node.place).rpartition(":")[2])


def member(node: Node | None, *keys: str) -> Node | None:
    """Reads as Go's decoders do: a key's case is ignored, the last wins, and null is absent."""
    what = "this"
    for key in keys:
        if node is None:
            return None
        matches = [v for k, v in node.mapping(what).items() if k.casefold() == key.casefold()]
        node = matches[-1] if matches and matches[-1].value is not None else None
        what = f"'{key}'"
    return node


def required(node: Node, key: str, what: str) -> Node:
    if child := member(node, key):
        return child
    raise node.error(f"{what} has no '{key}'.")


def elements(node: Node | None, what: str) -> list[Node]:
    if node is None:
        return []
    if not isinstance(node.value, list):
        raise node.error(f"{what} must be a list.")
    return node.value


def string(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or "\0" in node.value:
        raise node.error(f"{what} must be text.")
    return node.value


def file_path(node: Node, what: str) -> str:
    if len(path := string(node, what)) >= PATH_MAX:
        raise node.error(f"{what} is longer than any that Linux accepts.")
    return path


def boolean(node: Node, what: str) -> bool:
    if not isinstance(node.value, bool):
        raise node.error(f"{what} must be true or false, without quotes.")
    return node.value
