"""Shortens kernels' names to what stays the same across shapes, types and GPUs."""

import re

from gpuwarden.profiles.patterns import literal

SHORTEST_STEM = 5  # characters; a pattern with fewer would accept too much
_LENGTH = re.compile(r"L?([1-9][0-9]{0,3})")
_GENERATION = re.compile(
    r"(?<![a-z0-9])(?:maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell|sm_?[0-9]{2,3}a?)"
    r"(?![a-z0-9])"
)
_NUMBER = re.compile(r"[0-9]")


def plain_name(name: str) -> str:
    """A C++ kernel's qualified name, without its types. Any other name as it is."""
    if not name.startswith("_Z"):
        return name
    nested = name.startswith("_ZN")
    parts, position = [], 2 + nested
    while (nested or position == 2) and (length := _LENGTH.match(name, position)):
        position = length.end() + int(length[1])
        part = name[length.end() : position]
        # An anonymous namespace's name changes with each build.
        if not part.startswith(("_GLOBAL__N", "_INTERNAL_")):
            parts.append(part)
    return "::".join(parts) if parts and position <= len(name) else name


def family(name: str) -> str:
    """The pattern that a profile learns for a kernel."""
    plain = plain_name(name)
    namespace, separator, _ = plain.partition("::")
    if separator and namespace:
        return f"{literal(namespace)}::*"
    pattern = _GENERATION.sub("*", literal(plain))
    if number := _NUMBER.search(pattern):
        pattern = pattern[: number.start()] + "*"
    return pattern if len(pattern.replace("*", "")) >= SHORTEST_STEM else literal(plain)
