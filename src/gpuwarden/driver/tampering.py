"""Finds inputs that differ between a call's entry and its exit.

The driver writes its own copy of the argument back, so a changed input means that what was seen at
entry may not be what the driver read. Headers do not say which fields are inputs; these are those
that decide whose object a call reaches, and how.
"""

from gpuwarden.driver.numbers import Class, Control, Escape, Uvm
from gpuwarden.model.events.driver import DriverIoctl

_ALLOCATION = ("hRoot", "hObjectParent", "hClass", "pAllocParms")
_ESCAPE_INPUTS: dict[int, tuple[str, ...]] = {
    **dict.fromkeys(Escape.ALLOCATIONS, _ALLOCATION),
    Escape.FREE: ("hRoot", "hObjectOld"),
    Escape.CONTROL: ("hClient", "hObject", "cmd", "params", "paramsSize"),
    Escape.DUP_OBJECT: ("hClient", "hParent", "hClientSrc", "hObjectSrc"),
    Escape.SHARE: ("hClient", "hObject", "sharePolicy"),
    Escape.VID_HEAP_CONTROL: ("hRoot", "hObjectParent", "function"),
    Escape.MAP_MEMORY: ("hClient", "hMemory", "offset", "length"),
    Escape.MAP_MEMORY_DMA: ("hClient", "hDma", "hMemory"),
}
_UVM_INPUTS: dict[int, tuple[str, ...]] = {
    Uvm.REGISTER_GPU_VASPACE: ("hClient", "hVaSpace"),
    Uvm.REGISTER_CHANNEL: ("hClient", "hChannel"),
    Uvm.MAP_EXTERNAL_ALLOCATION: ("hClient", "hMemory"),
    Uvm.READ_PROCESS_MEMORY: ("size", "targetVa"),
    Uvm.WRITE_PROCESS_MEMORY: ("size", "targetVa"),
}
_CLASS_INPUTS: dict[int | None, tuple[str, ...]] = {
    Class.DEBUGGER: ("hAppClient", "hClass3dObject"),
    Class.DEVICE_PROFILER: ("hClientTarget", "hContextTarget"),
}
_CONTROL_INPUTS: dict[int | None, tuple[str, ...]] = {
    Control.SET_INHERITED_SHARE_POLICY: ("sharePolicy",),
    Control.SHARE_OBJECT: ("hObject", "sharePolicy"),
    Control.IMPORT_OBJECT: ("fd",),
    Control.IMPORT_OBJECTS: ("fd",),
    Control.EXEC_REG_OPS: ("hClientTarget", "hChannelTarget"),
    Control.DISABLE_CHANNELS: ("hClientList", "hChannelList"),
    Control.DEBUG_READ_MEMORY: ("hMemory", "length", "offset"),
    Control.DEBUG_WRITE_MEMORY: ("hMemory", "length", "offset"),
}


def changed_inputs(event: DriverIoctl, is_uvm: bool) -> list[str]:
    results = event.results or {}
    inputs = (_UVM_INPUTS if is_uvm else _ESCAPE_INPUTS).get(event.number, ())
    if event.class_id in Class.CLIENTS and results.get("hClass", Class.CLIENT) == Class.CLIENT:
        inputs = ()  # a new client's handles are all outputs
    changed = [name for name in inputs if name in results]
    if block := results.get("block"):
        inputs = _CLASS_INPUTS.get(event.class_id) or _CONTROL_INPUTS.get(event.control_id, ())
        changed += [f"block.{name}" for name in inputs if name in block]
    return changed
