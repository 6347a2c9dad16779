"""One line of words for an Xid, a report of UVM or a burst of faults."""

from gpuwarden.model.events.faults import FaultBurst, UvmReported, XidReported
from gpuwarden.model.text import counted


def describe_fault_event(event: XidReported | UvmReported | FaultBurst) -> str:
    if isinstance(event, XidReported):
        meaning = f" ({event.meaning})" if event.meaning else ""
        place = " ".join(filter(None, (event.host, event.pci))) or "a GPU"
        return f"Xid {event.xid}{meaning} on {place}" + (f": {event.text}" if event.text else "")
    if isinstance(event, FaultBurst):
        ordered = sorted(event.addresses, key=lambda address: (len(address), address))
        span = f", from {ordered[0]} to {ordered[-1]}" if ordered else ""
        processes = counted(event.processes, "process", "processes")
        return f"{counted(event.faults, 'fault')} of {processes}{span}"
    if event.report == "fatal_fault":
        more = f", and {event.count - 1:,} more" if event.count > 1 else ""
        processor = (event.processor or "").upper()
        return f"fatal {processor} fault: {event.access} at {event.address}, {event.reason}{more}"
    return _activity(event)


def _activity(event: UvmReported) -> str:
    counts = {
        "GPU fault": event.gpu_faults,
        "CPU fault": event.cpu_faults,
        "migration": event.migrations,
        "eviction": event.evictions,
        "thrashing page": event.thrashing,
        "throttle": event.throttles,
        "dropped event": event.dropped,
    }
    moved = {
        "to the GPU": event.bytes_to_gpu,
        "to the CPU": event.bytes_to_cpu,
        "between GPUs": event.bytes_between_gpus,
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    parts += [f"{counted(size, 'byte')} {way}" for way, size in moved.items() if size]
    return f"{', '.join(parts)} in {event.seconds} s"
