"""The driver's numbers that mean something to this layer. They are the same in every table."""

from typing import Final


class Escape:
    ALLOC_MEMORY: Final = 0x27
    ALLOC_OBJECT: Final = 0x28
    FREE: Final = 0x29
    CONTROL: Final = 0x2A
    ALLOC: Final = 0x2B
    DUP_OBJECT: Final = 0x34
    SHARE: Final = 0x35
    I2C_ACCESS: Final = 0x39
    IDLE_CHANNELS: Final = 0x41
    VID_HEAP_CONTROL: Final = 0x4A
    ACCESS_REGISTRY: Final = 0x4D
    MAP_MEMORY: Final = 0x4E
    UNMAP_MEMORY: Final = 0x4F
    ALLOC_CONTEXT_DMA: Final = 0x54
    MAP_MEMORY_DMA: Final = 0x57
    UNMAP_MEMORY_DMA: Final = 0x58
    BIND_CONTEXT_DMA: Final = 0x59
    UPDATE_MAPPING: Final = 0x5E
    CARD_INFO: Final = 0xC8
    REGISTER_FD: Final = 0xC9
    STATUS_CODE: Final = 0xD1
    NUMA_INFO: Final = 0xD7
    SET_NUMA_STATUS: Final = 0xD8
    EXPORT_TO_DMABUF: Final = 0xD9

    ALLOCATIONS: Final = (ALLOC, ALLOC_MEMORY, ALLOC_OBJECT)


class Uvm:
    REGISTER_GPU_VASPACE: Final = 25
    REGISTER_CHANNEL: Final = 27
    UNREGISTER_CHANNEL: Final = 28
    MAP_EXTERNAL_ALLOCATION: Final = 33
    REGISTER_GPU: Final = 37
    READ_PROCESS_MEMORY: Final = 62
    WRITE_PROCESS_MEMORY: Final = 63
    ALLOC_DEVICE_P2P: Final = 78
    INITIALIZE: Final = 0x30000001
    DEINITIALIZE: Final = 0x30000002


class Class:
    SYSTEM_MEMORY: Final = 0x3E
    REGISTER_MEMORY: Final = 0x3F
    VIDEO_MEMORY: Final = 0x40
    CLIENT: Final = 0x41
    EXTENDED_MEMORY: Final = 0x42
    PINNED_MEMORY: Final = 0x71
    DEVICE: Final = 0x80
    FABRIC_EXPORT: Final = 0xE0
    FABRIC_LINEAR_MEMORY: Final = 0xF3
    FABRIC_IMPORT: Final = 0xF9
    FABRIC_IMPORTED_REF: Final = 0xFB
    BINARY_API: Final = 0x2081
    ADMIN_BINARY_API: Final = 0x2082
    VIRTUAL_MEMORY: Final = 0x50A0
    DEBUGGER: Final = 0x83DE
    DEVICELESS_MEMORY: Final = 0x90CE
    CHANNEL_GROUP: Final = 0xA06C
    DEVICE_PROFILER: Final = 0xB2CC
    GPU_INSTANCE: Final = 0xC637
    COMPUTE_INSTANCE: Final = 0xC638

    CLIENTS: Final = (0x0, 0x1, CLIENT)  # the driver rewrites the first two


class Family:
    """An engine class's low byte, which holds on GPUs both older and newer than the tables."""

    GRAPHICS: Final = 0x97
    COMPUTE: Final = 0xC0


class Control:
    GET_ID_INFO: Final = 0x202
    GET_ID_INFO_V2: Final = 0x205
    SET_INHERITED_SHARE_POLICY: Final = 0xD04
    SHARE_OBJECT: Final = 0xD06
    EXPORT_OBJECT: Final = 0x3D05
    IMPORT_OBJECT: Final = 0x3D06
    EXPORT_OBJECTS: Final = 0x3D0B
    IMPORT_OBJECTS: Final = 0x3D0C
    EXEC_REG_OPS: Final = 0x20800122
    GET_GID_INFO: Final = 0x2080014A
    SET_PARTITIONS: Final = 0x20800174
    EXEC_REG_OPS_VGPU: Final = 0x20800178
    EXEC_REG_OPS_NOPTRS: Final = 0x2080019D
    MIGRATABLE_OPS: Final = 0x208001A6
    DISABLE_CHANNELS: Final = 0x2080110B
    DISABLE_CHANNELS_FOR_KEY_ROTATION: Final = 0x2080111A
    ZCULL_MODE: Final = 0x20801205
    ZCULL_BIND: Final = 0x20801208
    PM_BIND: Final = 0x20801209
    PREEMPTION_BIND: Final = 0x20801211
    SETUP_BIND: Final = 0x2080123A
    DEBUG_READ_MEMORY: Final = 0x83DE0315
    DEBUG_WRITE_MEMORY: Final = 0x83DE0316
    CREATE_EXEC_PARTITIONS: Final = 0xC6370101
    DELETE_EXEC_PARTITIONS: Final = 0xC6370102


class Status:
    INSUFFICIENT_PERMISSIONS: Final = 0x1B
    INVALID_CLIENT: Final = 0x23
    INVALID_OBJECT_HANDLE: Final = 0x33
    NOT_SUPPORTED: Final = 0x56
    OBJECT_NOT_FOUND: Final = 0x57
    NOTHING_TO_DO: Final = 0x10006
