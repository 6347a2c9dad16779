// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Controls of a client: the driver's version, and which GPUs there are.
#include "driver.h"

#define ID_SLOTS 32
#define NO_ID 0xffffffff
#define UUID_IN_BINARY 2

enum { IN_SYSTEM_MEMORY = 1, IN_VIDEO_MEMORY, IN_REGISTERS };

u8 gpu_bus(int gpu)
{
	return 0x21 + gpu;
}

u32 gpu_id(int gpu)
{
	return gpu_bus(gpu) << 8;
}

static int gpu_with_id(u32 id)
{
	int gpu;

	for (gpu = 0; gpu < gpu_count; gpu++)
		if (gpu_id(gpu) == id)
			return gpu;
	return NO_GPU;
}

void gpu_uuid(int gpu, u8 uuid[16])
{
	memcpy(uuid, "stand-in-gpu-00", 15);
	uuid[15] = '0' + gpu;
}

// Returns the length written.
u32 write_uuid(int gpu, u32 flags, u8 *to)
{
	u8 uuid[16];

	if (flags & UUID_IN_BINARY) {
		gpu_uuid(gpu, to);
		return sizeof(uuid);
	}
	gpu_uuid(gpu, uuid);
	return sprintf(to, "GPU-%pUb", uuid) + 1;
}

struct build_version {
	u32 size;
	void __user *texts[3];
	u32 changelists[2];
};

// Asked twice: for the size of the strings, then for the strings.
static u32 get_build_version(struct request *request)
{
	struct build_version *block = request->block;
	u32 i, size = strlen(driver_version()) + 1, status = NV_OK;

	if (!block->texts[0] || !block->texts[1] || !block->texts[2]) {
		block->size = size;
		return NV_OK;
	}
	if (block->size < size)
		return INVALID_ARGUMENT;
	for (i = 0; i < ARRAY_SIZE(block->texts); i++)
		status = status ?: os_memcpy_to_user(block->texts[i], driver_version(), size);
	return status;
}

static u32 get_build_version_v2(struct request *request)
{
	memset(request->block, 0, request->size);
	strscpy(request->block, driver_version(), 256);
	return NV_OK;
}

static u32 get_attached_ids(struct request *request)
{
	u32 *ids = request->block;
	int gpu;

	for (gpu = 0; gpu < ID_SLOTS; gpu++)
		ids[gpu] = gpu < gpu_count ? gpu_id(gpu) : NO_ID;
	return NV_OK;
}

// The second list is of excluded GPUs.
static u32 get_probed_ids(struct request *request)
{
	memset32((u32 *)request->block + ID_SLOTS, NO_ID, ID_SLOTS);
	return get_attached_ids(request);
}

struct active_devices {
	u32 count;
	struct { u32 id, gpu_instance, compute_instance; } devices[256];
};

static u32 get_active_devices(struct request *request)
{
	struct active_devices *block = request->block;
	int gpu;

	block->count = gpu_count;
	for (gpu = 0; gpu < gpu_count; gpu++) {
		block->devices[gpu].id = gpu_id(gpu);
		block->devices[gpu].gpu_instance = block->devices[gpu].compute_instance = NO_ID;
	}
	return NV_OK;
}

struct id_info_start { u32 id, flags, device_instance, subdevice_instance; };
struct id_info_end { u32 sli_status, board, gpu_instance, numa_node; };

// The first version has a pointer between the two halves.
static u32 get_id_info(struct request *request)
{
	struct id_info_start *start = request->block;
	struct id_info_end *end = request->block + request->size - sizeof(*end);
	int gpu = gpu_with_id(start->id);

	if (gpu == NO_GPU)
		return INVALID_ARGUMENT;
	*start = (struct id_info_start){ .id = start->id, .device_instance = gpu };
	*end = (struct id_info_end){ .board = start->id, .gpu_instance = gpu, .numa_node = NUMA_NO_NODE };
	return NV_OK;
}

struct pci_info {
	u32 id, domain;
	u16 bus, slot;
};

static u32 get_pci_info(struct request *request)
{
	struct pci_info *block = request->block;
	int gpu = gpu_with_id(block->id);

	if (gpu == NO_GPU)
		return INVALID_ARGUMENT;
	*block = (struct pci_info){ .id = block->id, .bus = gpu_bus(gpu) };
	return NV_OK;
}

struct uuid_from_id {
	u32 id, flags;
	u8 uuid[256];
	u32 length;
};

static u32 get_uuid_from_id(struct request *request)
{
	struct uuid_from_id *block = request->block;
	int gpu = gpu_with_id(block->id);

	if (gpu == NO_GPU)
		return OBJECT_NOT_FOUND;
	block->length = write_uuid(gpu, block->flags, block->uuid);
	return NV_OK;
}

struct placement { u32 handle, flags, type; };

static u32 get_address_space(struct request *request)
{
	struct placement *block = request->block;
	struct object *object = find_object(request->object->client->handle, block->handle);

	if (!object)
		return OBJECT_NOT_FOUND;
	if (object->content.class == SYSTEM_MEMORY || object->content.class == CALLERS_PAGES)
		block->type = IN_SYSTEM_MEMORY;
	else
		block->type = object->content.class == VIDEO_MEMORY ? IN_VIDEO_MEMORY : IN_REGISTERS;
	return NV_OK;
}

static u32 get_fabric_status(struct request *request)
{
	*(u32 *)request->block = 1; // there is no fabric to wait for
	return NV_OK;
}

const struct control system_controls[] = {
	{ 0x101, sizeof(struct build_version), get_build_version },
	{ 0x136, 4, get_fabric_status },
	{ 0x13a }, // peer-to-peer capabilities
	{ 0x13e, 776, get_build_version_v2 },
	{ 0x1f0 }, // features
	{ 0x201, 4 * ID_SLOTS, get_attached_ids },
	{ 0x202, 40, get_id_info },
	{ 0x205, 32, get_id_info },
	{ 0x214, 8 * ID_SLOTS, get_probed_ids },
	{ 0x215 }, // attach GPUs
	{ 0x216 }, // detach GPUs
	{ 0x21b, sizeof(struct pci_info), get_pci_info },
	{ 0x275, sizeof(struct uuid_from_id), get_uuid_from_id },
	{ 0x279 }, // drain state
	{ 0x27b }, // memory operations
	{ 0x288, sizeof(struct active_devices), get_active_devices },
	{ 0xa04 }, // boost groups
	{ 0xd01, sizeof(struct placement), get_address_space },
	{},
};
