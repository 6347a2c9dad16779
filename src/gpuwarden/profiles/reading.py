"""Reads profiles from YAML, and refuses what it does not understand."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gpuwarden.driver.abi import GENERIC, abi_for, known_versions
from gpuwarden.model.errors import UserError, reason
from gpuwarden.policy.document import Node, read_documents, suggestion
from gpuwarden.profiles.images import Profiles, short_name
from gpuwarden.profiles.patterns import Patterns
from gpuwarden.profiles.profile import (
    FORMAT_VERSION,
    HOOK_ACTIONS,
    SHA256,
    Driver,
    Hook,
    Hooks,
    Modules,
    Profile,
    merge,
)
from gpuwarden.profiles.roles import ROLES

DEFAULT = Path(__file__).parent / "default.yaml"
_REQUIRED = ("version", "profile", "images")
_SECTIONS = ("driver", "hooks", "modules", "kernels")
_NUMERIC = re.compile(r"(escape|class|control|uvm) +0x([0-9a-f]{1,8})", re.IGNORECASE | re.ASCII)


def load_profiles(paths: Iterable[Path]) -> Profiles:
    profiles = merge([profile for file in profile_files(paths) for profile in read_profiles(file)])
    owners: dict[str, Profile] = {}
    for profile in profiles:
        for image in sorted(profile.images):
            if (other := owners.setdefault(image, profile)) is not profile:
                raise UserError(
                    f"The profiles '{other.name}' and '{profile.name}' both select '{image}'; "
                    "take it out of one, or give them the same images to merge them."
                )
    return Profiles(profiles)


def profile_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in _files_in(path)]


def read_profiles(path: Path) -> list[Profile]:
    profiles = [profile_in(document) for document in read_documents(path, "profile")]
    if not profiles:
        raise UserError(f"{path} holds no profile.")
    return profiles


def profile_in(document: Node) -> Profile:
    # First, since a later format may have other keys.
    version = document.mapping("a profile").get("version")
    if version and str(version.value) != str(FORMAT_VERSION):
        raise version.error(f"this release reads profiles of 'version: {FORMAT_VERSION}' only.")
    keys = document.mapping("a profile", (*_REQUIRED, *_SECTIONS))
    for key in _REQUIRED:
        if key not in keys:
            raise document.error(f"this profile lacks the key '{key}'.")
    images = frozenset(map(short_name, _texts(keys["images"], "an image")))
    if not images:
        raise keys["images"].error("'images' must name at least one image, or '*'.")
    for section in _SECTIONS:
        if section in keys and keys[section].value is None:
            nothing = "[]" if section == "kernels" else "{}"
            raise keys[section].key_error(
                f"'{section}' is empty; write {nothing} to allow nothing, or remove the key to "
                "leave it unjudged."
            )
    return Profile(
        keys["profile"].text("the profile's name"),
        images,
        _driver(keys["driver"]) if "driver" in keys else None,
        _hooks(keys["hooks"]) if "hooks" in keys else None,
        _modules(keys["modules"]) if "modules" in keys else None,
        Patterns(_texts(keys["kernels"], "a kernel")) if "kernels" in keys else None,
    )


def _files_in(path: Path) -> list[Path]:
    if os.fspath(path) == "default":
        return [DEFAULT]
    try:
        if not path.is_dir():
            path.stat()
            return [path]
        files = sorted(path.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read the profile {path}: {reason(error)}.") from error
    files = [f for f in files if f.suffix.lower() in (".yaml", ".yml") and f.name[0] != "."]
    if not files:
        raise UserError(f"The folder {path} holds no profile that ends in .yaml or .yml.")
    return files


def _items(node: Node | None) -> list[Node]:
    return [] if node is None or node.value is None else node.items()


def _texts(node: Node | None, what: str) -> list[str]:
    """Unlike Node.text, keeps the spaces at a name's ends."""
    texts = []
    for item in _items(node):
        if not isinstance(item.value, str):
            raise item.error(f"{what} must be text; put it in quotes.")
        texts.append(item.value)
    return texts


def _driver(node: Node) -> Driver:
    keys = node.mapping("'driver'", ("roles", "operations"))
    return Driver(
        frozenset(item.choice("role", ROLES) for item in _items(keys.get("roles"))),
        frozenset(map(_operation, _items(keys.get("operations")))),
    )


def _operation(node: Node) -> str:
    text = node.text("an operation")
    if numeric := _NUMERIC.fullmatch(text):
        return f"{numeric[1].lower()} {int(numeric[2], 16):#x}"
    if any(text in _names(version) for version in (GENERIC, *known_versions())):
        return text
    hint = suggestion(text[:200], _names(GENERIC))
    if hint == ".":
        hint = "; give NVIDIA's name, or a number such as 'control 0x20800145'."
    raise node.error(f"no driver has an operation '{text}'{hint}")


@cache
def _names(version: str) -> frozenset[str]:
    table = abi_for(version).table
    sections = (table.escapes, table.classes, table.controls, table.uvm)
    return frozenset(known.name for part in sections for known in part.values() if known.name)


def _hooks(node: Node) -> Hooks:
    hooks = {}
    for path, entry in node.mapping("'hooks'").items():
        if path in ("runs", "actions"):
            raise entry.key_error(f"'{path}' belongs under a hook's path.")
        keys = {} if entry.value is None else entry.mapping("a hook", ("runs", "actions"))
        actions = (item.choice("action", HOOK_ACTIONS) for item in _items(keys.get("actions")))
        hooks[path] = Hook(Patterns(_texts(keys.get("runs"), "a program")), frozenset(actions))
    return hooks


def _modules(node: Node) -> Modules:
    keys = node.mapping("'modules'", ("files", "jit", "sha256"))
    return Modules(
        Patterns(_texts(keys.get("files"), "a file")),
        Patterns(_texts(keys.get("jit"), "a kernel")),
        frozenset(map(_hash, _items(keys.get("sha256")))),
    )


def _hash(node: Node) -> str:
    text = node.value.lower() if isinstance(node.value, str) else ""
    if not SHA256.fullmatch(text):
        raise node.error("a sha256 has 64 hex digits; put it in quotes if it has no letter.")
    return text
