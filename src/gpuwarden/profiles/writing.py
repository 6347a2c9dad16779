"""Writes profiles as YAML for a person to review: sorted, one item a line, so diffs stay small."""

import re
from collections.abc import Iterable, Iterator, Mapping

from gpuwarden.outputs.escape import printable
from gpuwarden.profiles.profile import FORMAT_VERSION, HOOK_ACTIONS, Profile
from gpuwarden.profiles.roles import ROLES

KEY_LIMIT = 1000  # YAML wants a longer key announced
_PLAIN = re.compile(r"[A-Za-z/_][\w/.+*-]*(?:(?:::| 0x)[\w*]+)?", re.ASCII)
_OTHER_TYPES = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


def to_yaml(profiles: list[Profile], remarks: Mapping[str, str]) -> str:
    """`remarks` become comments beside the hashes that they are about."""
    ordered = sorted(profiles, key=lambda profile: sorted(profile.images))
    return "---\n".join("".join(f"{line}\n" for line in _lines(p, remarks)) for p in ordered)


def _lines(profile: Profile, remarks: Mapping[str, str]) -> Iterator[str]:
    yield f"version: {FORMAT_VERSION}"
    yield f"profile: {_scalar(profile.name)}"
    yield from _list("images", sorted(profile.images))
    if driver := profile.driver:
        roles = [role for role in ROLES if role in driver.roles]
        operations = sorted(driver.operations)
        yield from _mapping(
            "driver", [*_list("roles", roles, ROLES), *_list("operations", operations)]
        )
    if profile.hooks is not None:
        entries: list[str] = []
        for path, hook in sorted(profile.hooks.items()):
            actions = [action for action in HOOK_ACTIONS if action in hook.actions]
            body = [*_list("runs", hook.runs.shortest()), *_list("actions", actions)]
            entries += _mapping(_scalar(path), body)
        yield from _mapping("hooks", entries)
    if modules := profile.modules:
        body = [
            *_list("files", modules.files.shortest()),
            *_list("jit", modules.jit.shortest()),
            *_list("sha256", sorted(modules.sha256), remarks),
        ]
        yield from _mapping("modules", body)
    if profile.kernels is not None:
        yield from list(_list("kernels", profile.kernels.shortest())) or ["kernels: []"]


def _mapping(key: str, body: list[str]) -> Iterator[str]:
    if len(key) > KEY_LIMIT:
        yield f"? {key}"
        key = ""
    yield f"{key}:" if body else f"{key}: {{}}"
    yield from (f"  {line}" for line in body)


def _list(key: str, items: Iterable[str], remarks: Mapping[str, str] = {}) -> Iterator[str]:
    for index, item in enumerate(items):
        if not index:
            yield f"{key}:"
        remark = f"  # {printable(remarks[item])}" if remarks.get(item) else ""
        yield f"  - {_scalar(item)}{remark}"


def _scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text[0] != "_" and text.lower() not in _OTHER_TYPES:
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'
