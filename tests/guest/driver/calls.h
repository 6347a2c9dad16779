// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The arguments of escapes, written by hand so that a mistake in gpuwarden's tables fails a test.
// Each comment gives NVIDIA's name. Pointers are 64 bits wide for 32-bit callers too.
#pragma once
#include <linux/build_bug.h>
#include <linux/types.h>

enum {
	ALLOC_MEMORY = 0x27,
	ALLOC_OBJECT = 0x28,
	FREE = 0x29,
	CONTROL = 0x2a,
	ALLOC = 0x2b,
	DUP_OBJECT = 0x34,
	SHARE = 0x35,
	VID_HEAP_CONTROL = 0x4a,
	MAP_MEMORY = 0x4e,
	UNMAP_MEMORY = 0x4f,
	MAP_MEMORY_DMA = 0x57,
	UNMAP_MEMORY_DMA = 0x58,
	UPDATE_DEVICE_MAPPING_INFO = 0x5e,
	CARD_INFO = 0xc8,
	REGISTER_FD = 0xc9,
	ALLOC_OS_EVENT = 0xce,
	FREE_OS_EVENT = 0xcf,
	CHECK_VERSION_STR = 0xd2,
	XFER = 0xd3,
	ATTACH_GPUS_TO_FD = 0xd4,
	SYS_PARAMS = 0xd6,
	NUMA_INFO = 0xd7,
	WAIT_OPEN_COMPLETE = 0xda,
};

// How every way to allocate, but the heap's, begins.
struct new_object { u32 client, parent, handle, class; };

struct alloc_object_call { // NVOS05
	struct new_object new;
	u32 status;
};

struct alloc_call { // NVOS21
	struct new_object new;
	void __user *parameters;
	u32 size, status;
};

struct alloc_with_rights_call { // NVOS64
	struct new_object new;
	void __user *parameters, *rights;
	u32 size, flags, status;
};

struct alloc_memory_call { // NVOS02, and an fd
	struct new_object new;
	u32 flags;
	u64 address, limit;
	u32 status, padding;
	int fd;
};

struct heap_call { // NVOS32
	u32 client, parent, function, va_space;
	u16 heap_number;
	u32 status;
	u64 total, free;
	union {
		struct {
			u32 owner, handle, type, flags, attributes, unused[7];
			u64 size, alignment, offset, limit;
		} by_size;
		struct { u32 handle; } own_pages;
		struct { u32 owner, handle; } release;
		u8 room[144];
	};
};

struct free_call { u32 client, parent, handle, status; }; // NVOS00

struct control_call { // NVOS54
	u32 client, object, command, flags;
	void __user *parameters;
	u32 size, status;
};

struct dup_call { u32 client, parent, handle, source_client, source, flags, status; }; // NVOS55

struct policy { // RS_SHARE_POLICY
	u32 target, rights;
	u16 type;
	u8 action;
};

struct share_call { // NVOS57
	u32 client, object;
	struct policy policy;
	u32 status;
};

struct map_call { // NVOS33, and an fd
	u32 client, device, memory;
	u64 offset, length, address;
	u32 status, flags;
	int fd;
};

struct card_info { // nv_ioctl_card_info_t
	u8 valid;
	struct {
		u32 domain;
		u8 bus, slot, function;
		u16 vendor, device;
	} pci;
	u32 gpu_id;
	u16 interrupt;
	u64 registers, registers_size, memory, memory_size;
	u32 minor;
	u8 name[10];
};

struct version_call { // nv_ioctl_rm_api_version_t
	u32 command, reply;
	char version[64];
};

struct xfer_call { // nv_ioctl_xfer_t
	u32 escape, size;
	void __user *argument;
};

static_assert(sizeof(struct alloc_with_rights_call) == 48 && sizeof(struct alloc_memory_call) == 56);
static_assert(sizeof(struct heap_call) == 184 && offsetof(struct heap_call, by_size.size) == 88);
static_assert(sizeof(struct map_call) == 56 && sizeof(struct card_info) == 72);
