"""The part of a source that a page is about."""

from dataclasses import dataclass
from datetime import datetime

from gpuwarden.model.identity import Container
from gpuwarden.outputs.describe import pod_name


@dataclass(frozen=True)
class Selection:
    container: str | None = None  # the start of an id, an image, a pod or NAMESPACE/POD
    since: datetime | None = None
    until: datetime | None = None

    def has_container(self, container: Container | None) -> bool:
        if self.container is None:
            return True
        return container is not None and (
            container.id.startswith(self.container)
            or self.container in (container.image, container.pod, pod_name(container))
        )

    def has_time(self, time: datetime | None) -> bool:
        """What has no time cannot be ruled out."""
        if time is None:
            return True
        return (not self.since or self.since <= time) and (not self.until or time < self.until)
