"""One line of words for the code that reaches the GPU, and what a process has it do."""

from gpuwarden.model.events import Event, device
from gpuwarden.model.text import counted
from gpuwarden.outputs.words import byte_size, clipped, on_gpu, some

SHOWN_KERNELS = 3
NAME_CHARACTERS = 100
DIRECTIONS = {
    "to_device": "copied to the GPU",
    "to_host": "copied from the GPU",
    "on_device": "copied within GPU memory",
    "fill": "filled",
}


def describe_device_event(event: Event) -> str:
    match event:
        case device.ModuleLoaded():
            return _load(event)
        case device.KernelLaunched():
            return launched_name(event)
        case device.MemoryCopied():
            return f"{byte_size(event.bytes)} {DIRECTIONS.get(event.direction, 'copied')}"
        case device.MemoryScanned():
            sweeps = f", {counted(event.sweeps, 'sweep')}" if event.sweeps else ""
            return (
                f"{byte_size(event.allocated_bytes)} allocated, {byte_size(event.read_bytes)} "
                f"read, {byte_size(event.written_bytes)} written, "
                f"{counted(event.launches, 'launch', 'launches')}{sweeps}"
            )
        case device.ContextCalled():
            return f"{event.function} in {event.library}"
        case device.CodeUnseen():
            return f"a context{on_gpu(event.gpu)}, and no module load was seen"
    return ""


def launched_name(event: device.KernelLaunched) -> str:
    return event.kernel or ("a graph" if event.graph else "an unnamed kernel")


def image_of(load: device.ModuleLoaded) -> str:
    targets = f" for {some(load.targets, 8)}" if load.targets else ""
    size = "" if load.size is None else f", {byte_size(load.size)}"
    return f"{load.format or 'image'}{targets}{size}"


def origin_of(load: device.ModuleLoaded) -> str:
    if load.provenance == "anonymous":
        return "anonymous memory"
    return load.source or load.path or ""


def kernels_of(load: device.ModuleLoaded, limit: int = SHOWN_KERNELS) -> str:
    kernels = load.kernels or []
    names = [clipped(name, NAME_CHARACTERS) for name in kernels[:limit]]
    return some(names, limit, load.kernel_count or len(kernels))


def suspicions_of(load: device.ModuleLoaded) -> list[str]:
    named = [
        f"{suspect.signal} in {clipped(suspect.demangled or suspect.kernel, NAME_CHARACTERS)}"
        for suspect in load.suspects
    ]
    return named or load.signals


def _load(load: device.ModuleLoaded) -> str:
    if load.sha256:
        late = " (read after the call)" if load.read_after_call else ""
        parts = [f"{load.function} {image_of(load)}", f"sha256 {load.sha256}{late}"]
    else:
        parts = [load.function, f"not hashed: {load.reason}"]
    if origin := origin_of(load):
        parts.append(f"from {origin}")
    if load.kernels:
        parts.append(f"kernels: {kernels_of(load)}")
    remarks = [some(suspicions_of(load), SHOWN_KERNELS)]
    remarks.append(f"not parsed in full: {load.parse_error}" if load.parse_error else "")
    remark = "; ".join(filter(None, remarks))
    return ", ".join(parts) + (f"  [{remark}]" if remark else "")
