"""The code that reaches the GPU."""

from gpuwarden.model.events.base import Event


class ModuleLoaded(Event, kw_only=True, tag="gpu.module_load"):
    function: str = ""
    library: str = ""
    sha256: str | None = None
    reason: str | None = None
    read_after_call: bool = False
    format: str | None = None
    size: int | None = None
    path: str | None = None
    kernels: list[str] | None = None


TYPES = (ModuleLoaded,)
