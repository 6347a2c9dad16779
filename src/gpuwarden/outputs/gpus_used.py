"""The GPUs that a process or a container works on."""

from gpuwarden.model.events import Event
from gpuwarden.model.identity import Gpu
from gpuwarden.outputs.words import gpu_name

GPU_LIMIT = 64


class GpusUsed:
    def __init__(self) -> None:
        self._seen: dict[Gpu, None] = {}

    def add(self, event: Event) -> None:
        # libcuda opens and questions every GPU, also those that it will not use.
        if event.gpu and event.kind.startswith("gpu.") and len(self._seen) < GPU_LIMIT:
            self._seen[event.gpu] = None

    def names(self) -> dict[str, str | None]:
        """Each brief name, with its UUID. An event may have known only the one or the other."""
        minors = {gpu.uuid: gpu.minor for gpu in self._seen if gpu.uuid and gpu.minor is not None}
        names: dict[str, str | None] = {}
        for gpu in self._seen:
            minor = minors.get(gpu.uuid or "", gpu.minor)
            name = gpu_name(
                Gpu(minor, gpu.uuid, gpu.gpu_instance, gpu.compute_instance), brief=True
            )
            names[name] = gpu.uuid or names.get(name)
        return names
