// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Controls of a device, subdevice or channel. They describe a small, invented GPU of Turing's kind.
#include "driver.h"

#define GPCS 2
#define TPCS_PER_GPC 3
#define SMS_PER_TPC 2
#define TPCS (GPCS * TPCS_PER_GPC)
#define SMS (TPCS * SMS_PER_TPC)
#define MEMORY_KB (GPU_MEMORY >> 10)
#define LONGEST_LIST 256

// Many controls ask for a list of these. An index that a table lacks is answered with zero.
struct fact { u32 index, value; };

static const u32 memory_facts[] = {
	[0x04] = 4,         // partitions
	[0x05] = 256 << 10, // BAR1, in KB
	[0x07] = MEMORY_KB, [0x08] = MEMORY_KB, [0x09] = MEMORY_KB, [0x0a] = MEMORY_KB,
	[0x0b] = 128,       // bus width
	[0x16] = MEMORY_KB, // free
	[0x19] = 2,         // FBPs
	[0x1a] = 3,         // their mask
	[0x1b] = 1 << 20,   // L2 cache
	[0x20] = MEMORY_KB, // usable
	[0x22] = 4,         // L2 controllers
	[0x23] = 16,        // their slices
};

static const u32 graphics_facts[] = {
	[0x07] = GPCS,
	[0x08] = SMS * 32, // stack scaling factor
	[0x09] = TPCS,
	[0x0a] = 128,      // register banks
	[0x0b] = 512,      // registers in each
	[0x0c] = 0x705,    // sm_75
	[0x0d] = 32,       // warps in an SM
	[0x0e] = 32,       // threads in a warp
	[0x11] = 32,       // granularity of requests to video memory
	[0x12] = 32,       // and to the host's
	[0x13] = 8,
	[0x14] = GPCS,
	[0x15] = 2,        // FBPs
	[0x17] = TPCS_PER_GPC,
	[0x1d] = SMS * 64, // cores
	[0x20] = SMS_PER_TPC,
	[0x2a] = TPCS_PER_GPC,
	[0x2c] = 64, [0x2d] = 2, [0x2e] = 64, // subcontexts
};

static const u32 classes[] = { DEVICE, SUBDEVICE, VA_SPACE, DEBUGGER, VIRTUAL_MEMORY, 0x9067, 0xa06c,
			       0xc361, 0xc461, 0xc46f, 0xc5b5, 0xc5c0 };
static const u32 engines[] = { 1, 9, 10 }; // graphics, and two for copies

static int gpu_of(struct request *request)
{
	return request->object->content.gpu;
}

static void look_up(struct fact *asked, u32 count, const u32 *facts, u32 known)
{
	for (; count; count--, asked++)
		asked->value = asked->index < known ? facts[asked->index] : 0;
}

// A count, and then the list, whose capacity differs between versions.
static u32 answer_inline(struct request *request, const u32 *facts, u32 known)
{
	u32 *count = request->block;

	if (*count > (request->size - sizeof(*count)) / sizeof(struct fact))
		return INVALID_ARGUMENT;
	look_up((struct fact *)(count + 1), *count, facts, known);
	return NV_OK;
}

struct list_elsewhere {
	u32 count;
	void __user *items;
};

// A second level of nesting, which RM also fetches with os_memcpy_from_user.
static u32 answer_elsewhere(struct request *request, const u32 *facts, u32 known)
{
	struct list_elsewhere *list = request->block;
	u32 status, size = list->count * sizeof(struct fact);
	void *asked;

	if (list->count > LONGEST_LIST)
		return INVALID_ARGUMENT;
	status = fetch(&asked, list->items, size);
	if (!status) {
		look_up(asked, list->count, facts, known);
		status = os_memcpy_to_user(list->items, asked, size);
	}
	kvfree(asked);
	return status;
}

static u32 list_inline(struct request *request, const u32 *items, u32 size)
{
	u32 *count = request->block;

	*count = size / sizeof(*items);
	memcpy(count + 1, items, size);
	return NV_OK;
}

static u32 list_elsewhere(struct request *request, const u32 *items, u32 size)
{
	struct list_elsewhere *list = request->block;

	list->count = size / sizeof(*items);
	return list->items ? os_memcpy_to_user(list->items, items, size) : NV_OK;
}

static u32 get_classes(struct request *request)
{
	return list_elsewhere(request, classes, sizeof(classes));
}

static u32 get_classes_v2(struct request *request)
{
	return list_inline(request, classes, sizeof(classes));
}

static u32 get_engines(struct request *request)
{
	return list_elsewhere(request, engines, sizeof(engines));
}

static u32 get_engines_v2(struct request *request)
{
	return list_inline(request, engines, sizeof(engines));
}

static u32 get_memory_facts(struct request *request)
{
	return answer_elsewhere(request, memory_facts, ARRAY_SIZE(memory_facts));
}

static u32 get_memory_facts_v2(struct request *request)
{
	return answer_inline(request, memory_facts, ARRAY_SIZE(memory_facts));
}

static u32 get_graphics_facts(struct request *request)
{
	return answer_elsewhere(request, graphics_facts, ARRAY_SIZE(graphics_facts));
}

static u32 get_gpu_facts(struct request *request)
{
	static const u32 facts[] = { [0x1f] = 1 }; // it can reach the host's memory

	return answer_inline(request, facts, ARRAY_SIZE(facts));
}

static u32 get_bus_facts(struct request *request)
{
	const u32 facts[] = { [0x00] = 3 /* PCI Express */, [0x0f] = gpu_bus(gpu_of(request)) };

	return answer_inline(request, facts, ARRAY_SIZE(facts));
}

static u32 count_subdevices(struct request *request)
{
	*(u32 *)request->block = 1;
	return NV_OK;
}

static u32 get_name(struct request *request)
{
	strscpy(request->block + 4, GPU_NAME, 64);
	return NV_OK;
}

static u32 get_short_name(struct request *request)
{
	strscpy(request->block, "STANDIN", 64);
	return NV_OK;
}

struct gid_info {
	u32 index, flags, length;
	u8 data[256];
};

static u32 get_uuid(struct request *request)
{
	struct gid_info *block = request->block;

	block->length = write_uuid(gpu_of(request), block->flags, block->data);
	return NV_OK;
}

struct architecture { u32 architecture, implementation, revision, subrevision; };

static u32 get_architecture(struct request *request)
{
	*(struct architecture *)request->block = (struct architecture){ 0x160, 4, 0xa1 };
	return NV_OK;
}

struct pci_ids { u32 device, subsystem, revision, extended_device; };

static u32 get_pci_ids(struct request *request)
{
	*(struct pci_ids *)request->block =
		(struct pci_ids){ PCI_DEVICE << 16 | PCI_VENDOR, PCI_VENDOR, 0xa1, PCI_DEVICE };
	return NV_OK;
}

// These three have no public layout. CUDA's runtimes 11 and 12 give up if they come back empty.
static u32 get_clock_domains(struct request *request)
{
	((u32 *)request->block)[0] = 0x03fc007f;
	return NV_OK;
}

static u32 get_clock_kinds(struct request *request)
{
	((u32 *)request->block)[1] = 0xd;
	return NV_OK;
}

static u32 get_clock_rates(struct request *request)
{
	static const u32 rates[] = { 0, 2, 1, 1, 1, 100, 4, 16, 1, 100 };

	memcpy(request->block, rates, sizeof(rates));
	return NV_OK;
}

struct masks { u32 route[4], first, second; };

static u32 get_gpc_mask(struct request *request)
{
	((struct masks *)request->block)->first = BIT(GPCS) - 1;
	return NV_OK;
}

static u32 get_tpc_mask(struct request *request)
{
	struct masks *block = request->block;

	block->second = block->first < GPCS ? BIT(TPCS_PER_GPC) - 1 : 0;
	return NV_OK;
}

// 512 entries, whose width differs between versions, then the two counts and a route.
static u32 get_sm_order(struct request *request)
{
	u16 *words = request->block;
	u32 sm, width = request->size / sizeof(*words) / 512;

	for (sm = 0; sm < SMS; sm++) {
		u16 tpc = sm / SMS_PER_TPC, gpc = tpc % GPCS;
		u16 entry[] = { gpc, tpc / GPCS, sm % SMS_PER_TPC, tpc, gpc };

		memcpy(words + sm * width, entry, sizeof(entry));
	}
	words[512 * width] = SMS;
	words[512 * width + 1] = TPCS;
	return NV_OK;
}

// Two bytes for each of 32 or 64 engines, and then a mask of those that exist.
static u32 get_copy_engines(struct request *request)
{
	enum { OF_GRAPHICS = 0x01, READS_HOST = 0x04, WRITES_HOST = 0x08, REACHES_HOST = 0x20 };
	u8 *bytes = request->block;

	memset(bytes, 0, request->size);
	bytes[0] = OF_GRAPHICS | REACHES_HOST;
	bytes[2] = READS_HOST | WRITES_HOST | REACHES_HOST;
	bytes[request->size < 136 ? 64 : 128] = 0x3;
	return NV_OK;
}

// libcuda sends this once it has waited a second for a channel. Nothing here runs a channel's work.
static u32 service_interrupts(struct request *request)
{
	return GPU_IS_LOST;
}

const struct control gpu_controls[] = {
	{ 0x800201, sizeof(struct list_elsewhere), get_classes },
	{ 0x800280, 4, count_subdevices },
	{ 0x800289 }, // virtualisation mode
	{ 0x800288 }, // persistence mode
	{ 0x800292, 4 + sizeof(classes), get_classes_v2 },
	{ 0x801307 }, // capabilities of the memory
	{ 0x801402 }, // and of the host interface
	{ 0x80170d }, // ids of channels
	{ 0x801909 }, // limit the clocks while CUDA runs
	{ 0x20800102, 4, get_gpu_facts },
	{ 0x20800110, 68, get_name },
	{ 0x20800111, 64, get_short_name },
	{ 0x20800119 }, // simulation
	{ 0x20800123, sizeof(struct list_elsewhere), get_engines },
	{ 0x20800131 }, // compute mode
	{ 0x20800145 }, // reserve the GPU for compute
	{ 0x20800146 }, // and release it
	{ 0x2080014a, sizeof(struct gid_info), get_uuid },
	{ 0x20800170, 4 + sizeof(engines), get_engines_v2 },
	{ 0x2080018d }, // processes
	{ 0x2080019f }, // shapes of MIG instances
	{ 0x20800406 }, // the GPU's clock against the CPU's
	{ 0x2080110b }, // disable channels
	{ 0x20801201, sizeof(struct list_elsewhere), get_graphics_facts },
	{ 0x20801210 }, // preemption mode
	{ 0x20801218 }, // size of a context's buffer
	{ 0x2080121b, 6168, get_sm_order },
	{ 0x20801227 }, // capabilities of the graphics engine
	{ 0x2080122a, sizeof(struct masks), get_gpc_mask },
	{ 0x2080122b, sizeof(struct masks), get_tpc_mask },
	{ 0x20801301, sizeof(struct list_elsewhere), get_memory_facts },
	{ 0x20801303, 4, get_memory_facts_v2 },
	{ 0x20801701, sizeof(struct architecture), get_architecture },
	{ 0x20801702, 0, service_interrupts },
	{ 0x20801801, sizeof(struct pci_ids), get_pci_ids },
	{ 0x20801803 }, // BARs
	{ 0x20801823, 4, get_bus_facts },
	{ 0x2080182a }, // PCIe atomics
	{ 0x2080182b }, // chip-to-chip links
	{ 0x2080200a }, // boost
	{ 0x20802209 }, // the state of the watchdog
	{ 0x2080220c }, // release it
	{ 0x20802210 }, // disable it
	{ 0x20802a0a, 68, get_copy_engines },
	{ 0x20803002 }, // NVLink
	{ 0x20803601 }, // firmware features
	{ 0x20803801 }, // floor sweeping
	{ 0x20809001, 8, get_clock_domains },
	{ 0x20809009, 8, get_clock_kinds },
	{ 0x20809064, 40, get_clock_rates },
	{ 0xa06c0101 }, // schedule a channel group
	{ 0xa06c0103 }, // its time slice
	{ 0xa06c0105 }, // preempt it
	{ 0x906f0101 }, // the engine of an object in a channel
	{ 0xc36f0101 }, // the same, in older drivers
	{ 0xc36f0108 }, // a channel's token
	{},
};
