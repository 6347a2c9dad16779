"""Finds the other clients that a call names, and the rights that it gives away."""

from typing import NamedTuple

from gpuwarden.driver.call import Call
from gpuwarden.driver.numbers import Class, Control, Escape, Uvm
from gpuwarden.driver.structs import Fields
from gpuwarden.model.events.driver import Access, Audience, Grant, Right

IMPORTS = (Control.IMPORT_OBJECT, Control.IMPORT_OBJECTS)
EXPORTS = (Control.EXPORT_OBJECT, Control.EXPORT_OBJECTS)

# What a call does to the other client, and the fields that name that client and its object.
_Naming = tuple[Access, str, str]
_IN_ESCAPES: dict[int | None, _Naming] = {
    Escape.DUP_OBJECT: ("duplicate", "hClientSrc", "hObjectSrc")
}
_IN_UVM: dict[int | None, _Naming] = {
    Uvm.REGISTER_GPU_VASPACE: ("map", "hClient", "hVaSpace"),
    Uvm.REGISTER_CHANNEL: ("channels", "hClient", "hChannel"),
    Uvm.UNREGISTER_CHANNEL: ("channels", "hClient", "hChannel"),
    Uvm.MAP_EXTERNAL_ALLOCATION: ("map", "hClient", "hMemory"),
    Uvm.ALLOC_DEVICE_P2P: ("map", "hClient", "hMemory"),
    Uvm.REGISTER_GPU: ("map", "hClient", "hSmcPartRef"),
}
_IN_CLASSES: dict[int | None, _Naming] = {
    Class.DEVICE: ("map", "hClientShare", ""),  # shares that client's address space
    Class.FABRIC_LINEAR_MEMORY: ("map", "hExportClient", "hExportHandle"),
    Class.DEBUGGER: ("debug", "hAppClient", "hClass3dObject"),
    Class.DEVICE_PROFILER: ("profile", "hClientTarget", "hContextTarget"),
}
_IN_CONTROLS: dict[int | None, _Naming] = {
    Control.EXEC_REG_OPS: ("registers", "hClientTarget", "hChannelTarget"),
    Control.EXEC_REG_OPS_VGPU: ("registers", "hClientTarget", "hChannelTarget"),
    Control.EXEC_REG_OPS_NOPTRS: ("registers", "hClientTarget", "hChannelTarget"),
    Control.MIGRATABLE_OPS: ("registers", "hClientTarget", "hChannelTarget"),
    Control.DISABLE_CHANNELS: ("channels", "hClientList", "hChannelList"),
    Control.DISABLE_CHANNELS_FOR_KEY_ROTATION: ("channels", "hClientList", "hChannelList"),
    Control.ZCULL_MODE: ("channels", "hShareClient", "hShareChannel"),
    Control.SETUP_BIND: ("channels", "hClient", "hChannel"),
    Control.ZCULL_BIND: ("channels", "hClient", "hChannel"),
    Control.PM_BIND: ("channels", "hClient", "hChannel"),
    Control.PREEMPTION_BIND: ("channels", "hClient", "hChannel"),
}
NAMING = (_IN_ESCAPES, _IN_UVM, _IN_CLASSES, _IN_CONTROLS)
NAMING_NUMBERS = frozenset((*_IN_ESCAPES, *_IN_UVM))  # no other argument names a second client

_AUDIENCES: dict[int, Audience] = {
    1: "everyone",
    2: "user",
    3: "client",
    4: "process",
    5: "partition",
    6: "gpu",
    7: "fabric_manager",
}
_RIGHTS: dict[int, Right] = {1: "duplicate", 2: "nice", 4: "debug", 8: "perfmon"}
_REVOKE_OR_REQUIRE = 0x3  # both only narrow what others may do


class Reference(NamedTuple):
    access: Access
    client: int
    handle: int


def references_in(call: Call) -> list[Reference]:
    if call.block:
        fields = call.block
        naming = _IN_CLASSES.get(call.event.class_id) or _IN_CONTROLS.get(call.event.control_id)
    else:
        fields = call.params
        naming = _IN_ESCAPES.get(call.escape) or _IN_UVM.get(call.uvm)
    if naming is None:
        grant = call.event.grant
        grantee = grant and grant.audience == "client" and fields["sharePolicy"]["target"]
        return [Reference("grant", grantee, 0)] if grantee else []
    access, client_field, handle_field = naming
    clients, handles = fields.get(client_field, 0), fields.get(handle_field)
    if isinstance(clients, list):
        # The sensor's copy may end before the list of handles does.
        handles = [*(handles or ()), *[0] * len(clients)]
        pairs = zip(clients[: fields.get("numChannels")], handles, strict=False)
        return [Reference(access, client, handle) for client, handle in pairs if client]
    return [Reference(access, clients, handles or 0)] if clients else []


def grant_in(call: Call) -> Grant | None:
    policy: Fields | None = (call.block or call.params).get("sharePolicy")
    if not policy or policy.get("action", _REVOKE_OR_REQUIRE) & _REVOKE_OR_REQUIRE:
        return None
    limbs = policy["accessMask"]["limbs"]
    rights = [right for bit, right in _RIGHTS.items() if limbs & bit]
    audience = _AUDIENCES.get(policy["type"])
    return Grant(audience=audience, rights=rights) if audience and rights else None
