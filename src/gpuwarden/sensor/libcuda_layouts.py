"""Python's side of bpf/probes.h and bpf/launches.h."""

from enum import IntEnum

from gpuwarden.host.libcuda_calls import Action
from gpuwarden.model.records import Traffic
from gpuwarden.sensor.layouts import Layout

FUNCTION_BITS = 10

PROBE = Layout("probe", {"number": "I", "action": "B", "argument": "B", "unit": "B", "unused": "B"})
KERNEL_KEY = Layout("kernel_key", {"handle": "Q", "process": "Q"})
ALIAS = Layout(
    "alias_record",
    {
        "header.time_ns": "Q",
        "header.pid": "I",
        "header.kind": "I",
        "header.lane": "4x",
        "header.place": "4x",
        "handle": "Q",
        "same_as": "Q",
    },
)
TRAFFIC = Layout(
    "traffic",
    {f"{tally}.{part}": "Q" for tally in Traffic.__struct_fields__ for part in ("calls", "bytes")}
    | {"graphs": "Q", "unnamed": "Q", "work": "I", "kernels": "I"},
)

LAYOUTS = (PROBE, KERNEL_KEY, ALIAS, TRAFFIC)
ENUMS: dict[str, tuple[str, type[IntEnum]]] = {"action": ("ACTION_", Action)}
