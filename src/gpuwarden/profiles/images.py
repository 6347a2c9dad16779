"""Finds the profile for an image."""

from functools import lru_cache

from gpuwarden.profiles.patterns import matches, specificity
from gpuwarden.profiles.profile import NO_IMAGE, Profile

# Docker leaves these out of a name, and containerd and Podman spell them out.
_IMPLIED = ("docker.io/library/", "docker.io/")


def short_name(image: str) -> str:
    return next((image.removeprefix(p) for p in _IMPLIED if image.startswith(p)), image)


def repository(image: str) -> str:
    """The name without its tag or digest. A bare id stays whole."""
    if image.startswith("sha256:"):
        return image
    path, slash, last = short_name(image).partition("@")[0].rpartition("/")
    return path + slash + last.partition(":")[0]


class Profiles:
    def __init__(self, profiles: list[Profile]) -> None:
        self.all = profiles
        selectors = [(short_name(image), p) for p in profiles for image in p.images]
        self._selectors = sorted(
            selectors, key=lambda pair: (specificity(pair[0]), pair[0]), reverse=True
        )
        self.select = lru_cache(maxsize=1024)(self._select)

    def _select(self, image: str | None) -> Profile | None:
        """The most specific pattern wins, whatever the order of the files."""
        names = {NO_IMAGE}
        if image:
            whole = short_name(image)
            tagged, at, digest = whole.partition("@")
            names = {whole, tagged, repository(image), repository(image) + at + digest}
        for pattern, profile in self._selectors:
            if any(matches(name, pattern) for name in names):
                return profile
        return None
