"""Finds the hooks in a CDI spec, an OCI config or a hooks.d file."""

import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from gpuwarden.audit.report import Place, Report
from gpuwarden.audit.syntax.nodes import elements, file_path, line_of, member, required, string
from gpuwarden.model.records import Stage
from gpuwarden.policy.document import Node, suggestion

Kind = Literal["cdi", "oci", "hooks.d"]
STAGES = get_args(Stage)
_STAGE_KEYS = {stage.casefold() for stage in STAGES}
_SUBCOMMAND = re.compile(r"[a-z][-a-z]{0,63}")


class Hook(NamedTuple):
    kind: Kind
    stage: str
    path: str
    label: str
    has_env: bool
    line: int
    path_line: int


def find_hooks(root: Node, file: str, report: Report) -> list[Hook]:
    if isinstance(root.value, list) and root.value and all(map(_is_cdi_hook, root.value)):
        return [_cdi_hook(entry) for entry in root.value]
    keys = {key.casefold() for key in root.value} if isinstance(root.value, dict) else set()
    hooks = member(root, "hooks") if keys else None
    if "hookname" in keys:
        return [_cdi_hook(root)]
    if keys & {"cdiversion", "containeredits"} or ("devices" in keys and "ociversion" not in keys):
        return list(_cdi_hooks(root))
    if "ociversion" in keys or (hooks and isinstance(hooks.value, dict)):
        return list(_oci_hooks(hooks, file, report)) if hooks else []
    if "hooks" in keys:
        return [_cdi_hook(entry) for entry in elements(hooks, "'hooks'")]
    if "hook" in keys:
        return list(_hooks_d_hooks(root))
    if keys & _STAGE_KEYS:
        return list(_oci_hooks(root, file, report))
    raise root.error("this is not a CDI spec, a toolkit config, an OCI config or a hooks.d file.")


def _is_cdi_hook(node: Node) -> bool:
    return isinstance(node.value, dict) and member(node, "hookName") is not None


def _cdi_hooks(root: Node) -> Iterator[Hook]:
    for owner in (root, *elements(member(root, "devices"), "'devices'")):
        for entry in elements(member(owner, "containerEdits", "hooks"), "'hooks'"):
            yield _cdi_hook(entry)


def _cdi_hook(entry: Node) -> Hook:
    return _hook("cdi", _stage(required(entry, "hookName", "this hook"), STAGES), entry)


def _oci_hooks(hooks: Node, file: str, report: Report) -> Iterator[Hook]:
    for key, node in hooks.mapping("'hooks'").items():
        if key.casefold() not in _STAGE_KEYS:
            report.note(
                f"{Place(file, line_of(node))}: '{key}' is no stage, so no runtime runs it."
            )
    for stage in STAGES:
        for entry in elements(member(hooks, stage), f"'{stage}'"):
            yield _hook("oci", stage, entry)


def _hooks_d_hooks(root: Node) -> Iterator[Hook]:
    entry = required(root, "hook", "this file")
    if isinstance(entry.value, str):  # schema 0.1.0 has a bare path, and no env
        entry = Node({"path": entry}, entry.place)
    for stage in elements(member(root, "stage") or required(root, "stages", "this file"), "stages"):
        yield _hook("hooks.d", _stage(stage, (*STAGES, "precreate")), entry)


def _stage(node: Node, stages: tuple[str, ...]) -> str:
    name = string(node, "a stage")
    if name not in stages:
        raise node.error(f"'{name[:40]}' is not a hook stage{suggestion(name[:40], stages)}")
    return name


def _hook(kind: Kind, stage: str, entry: Node) -> Hook:
    path_node = required(entry, "path", "this hook")
    path = file_path(path_node, "a hook's path")
    if not path.strip():
        raise path_node.error("this hook's path is empty.")
    env = member(entry, "env")
    variables = [string(item, "an entry of 'env'") for item in elements(env, "'env'")]
    # Engines write config.json with `omitempty`, so an empty list from elsewhere never gets there.
    has_env = env is not None if kind == "oci" else bool(variables)
    arguments = [item.value for item in elements(member(entry, "args"), "'args'")]
    verb = next((word for word in arguments[1:] if word != "hook"), None)
    label = os.path.basename(path)
    label += f" {verb}" if isinstance(verb, str) and _SUBCOMMAND.fullmatch(verb) else ""
    return Hook(kind, stage, path, label, has_env, line_of(entry), line_of(path_node))
