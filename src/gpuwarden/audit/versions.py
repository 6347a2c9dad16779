"""Version numbers as upstream projects and distributions spell them."""

import re
from dataclasses import dataclass, field

# Only rc, alpha and beta come before a release: 1.1.12-0ubuntu3 and 1.1.12+ds1 are 1.1.12.
_VERSION = re.compile(
    r"v?(?:[0-9]:)?([0-9]{1,6}(?:\.[0-9]{1,6}){1,3})"
    r"(?:[-~.]?(alpha|beta|rc)[-.]?([0-9]{0,6}))?(?:[-+~_.][-+~.\w]{0,64})?",
    re.ASCII | re.IGNORECASE,
)
_STAGES = ("alpha", "beta", "rc", "")


@dataclass(frozen=True, order=True)
class Version:
    numbers: tuple[int, ...]
    stage: tuple[int, int]
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


def parse_version(text: str) -> Version | None:
    match = _VERSION.fullmatch(text)
    if not match:
        return None
    numbers = (*map(int, match[1].split(".")), 0, 0)[:4]
    return Version(numbers, (_STAGES.index((match[2] or "").lower()), int(match[3] or 0)), text)


def known_version(text: str) -> Version:
    """For the package's own data, where a bad version is a bug."""
    if version := parse_version(text):
        return version
    raise ValueError(f"not a version: {text}")
