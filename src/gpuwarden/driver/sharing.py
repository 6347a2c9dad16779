"""Follows objects from one client to another: duplicates, exports, imports and grants."""

from typing import Any

from gpuwarden.driver.call import Call
from gpuwarden.driver.decoder import Decoder
from gpuwarden.driver.files import Exported, OpenFiles
from gpuwarden.driver.graph import Client, ObjectGraph
from gpuwarden.driver.numbers import Class, Control, Escape
from gpuwarden.driver.references import EXPORTS, IMPORTS
from gpuwarden.driver.structs import Fields
from gpuwarden.model.events.driver import MemoryShared, Party

_UNKNOWN = Exported(None, None)
_FABRIC_OPERATIONS: dict[int | None, str] = {
    Class.FABRIC_EXPORT: "export",
    Class.FABRIC_IMPORT: "import",
    Class.FABRIC_IMPORTED_REF: "import",
}


class Sharing:
    def __init__(self, graph: ObjectGraph, files: OpenFiles) -> None:
        self._graph = graph
        self._files = files

    def apply(self, call: Call, decoder: Decoder) -> MemoryShared | None:
        """Takes a call that succeeded. Its one event names the first of its objects."""
        event = call.event
        how: dict[str, Any]
        if event.control_id in EXPORTS:
            handle, how = self._exported(call), {"operation": "export", "via": "fd"}
        elif event.control_id in IMPORTS:
            handle, how = self._imported(call), {"operation": "import", "via": "fd"}
        elif call.escape == Escape.DUP_OBJECT:
            handle, how = self._duplicated(call), {"operation": "duplicate"}
        elif call.escape == Escape.EXPORT_TO_DMABUF:
            handle = next(iter(call.params.get("handles", ())), 0)
            how = {"operation": "export", "via": "dma_buf"}
        elif event.grant and event.grant.audience != "process":
            handle = call.block.get("hObject", call.handle)
            how = {"operation": "grant", "grant": event.grant}
        elif event.class_id in _FABRIC_OPERATIONS:
            handle = call.at_exit().get("hObjectNew", 0)
            how = {"operation": _FABRIC_OPERATIONS[event.class_id], "via": "fabric"}
        else:
            return None
        shared = self._graph.find(call.client_handle, handle)
        return MemoryShared(
            time=event.time,
            process=event.process,
            container=event.container,
            gpu=(shared and shared.device.gpu) or event.gpu,
            client=call.client_handle,
            handle=handle or None,
            class_=decoder.class_name(shared.class_id) if shared else None,
            size=shared.size if shared else None,
            peer=event.target or (Party() if how.get("via") == "fabric" else None),
            **how,
        )

    def _duplicated(self, call: Call) -> int:
        source = self._describe(call.params.get("hClientSrc", 0), call.params.get("hObjectSrc", 0))
        handle: int = call.at_exit().get("hObject", 0)
        if call.client:
            self._add_copy(call.client, handle, call.handle, source)
        return handle

    def _exported(self, call: Call) -> int:
        handles = _objects_in(call, call.block)[1]
        file = call.record.named_file
        if file is not None:
            exports = [self._describe(call.client_handle, handle) for handle in handles]
            # Exporting through another's client does not make the memory the caller's.
            owner = (call.client and call.client.owner) or call.actor
            self._files.fill(file, owner, call.client_handle, exports)
        return handles[0] if handles else 0

    def _imported(self, call: Call) -> int:
        parent, handles = _objects_in(call, call.block_at_exit())
        contents = self._files.contents(call.record.named_file)
        sources = contents.exports if contents else []
        # The count lies beyond the sensor's copy, so what follows the last handle may be junk.
        for handle, source in zip(handles, sources or [_UNKNOWN], strict=False):
            if call.client and (handle == handles[0] or handle not in call.client.objects):
                self._add_copy(call.client, handle, parent, source)
        return handles[0] if handles else 0

    def _describe(self, client_handle: int, handle: int) -> Exported:
        found = self._graph.find(client_handle, handle)
        return Exported(found.class_id, found.size) if found else _UNKNOWN

    def _add_copy(self, client: Client, handle: int, parent: int, source: Exported) -> None:
        if copy := self._graph.add_object(client, handle, parent, source.class_id):
            copy.size = source.size


def _objects_in(call: Call, block: Fields) -> tuple[int, list[int]]:
    """The parent and the handles that an export or an import names."""
    if call.event.control_id in (Control.EXPORT_OBJECT, Control.IMPORT_OBJECT):
        single = block.get("object", {}).get("data", {}).get("rmObject", {})
        parent, handles = single.get("hParent", 0), [single.get("hObject", 0)]
    else:
        parent, handles = block.get("hParent", 0), block.get("objects", [])
    return parent, [handle for handle in handles if handle]
