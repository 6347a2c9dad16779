// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The classes that the stand-in knows, and what it takes to make an object of each.
#include "driver.h"

enum gate { ANYONE, ADMIN, PROFILING, KERNEL };
enum { HEAP_BY_SIZE = 2, HEAP_FREE = 3, HEAP_INFO = 5, HEAP_TILED = 6, HEAP_IN_RANGE = 14, HEAP_OWN_PAGES = 27 };

#define HEAP_FLAG_VIRTUAL 0x80000
#define HEAP_PLACE(attributes) ((attributes) >> 25 & 3)

static const struct known_class {
	u32 class;
	enum gate gate;
	u32 size; // of its parameters, in 535
	unsigned int grew_in, later_size;
} classes[] = {
	{ ROOT_CLIENT, ANYONE, 4 },
	{ DEVICE, ANYONE, 56 },
	{ SUBDEVICE, ANYONE, 4 },
	{ BINARY_API, ANYONE, 4 },
	{ PRIVILEGED_BINARY_API, ADMIN, 4 },
	{ VA_SPACE, ANYONE, 48, 580, 56 },
	{ 0xa06c, ANYONE, 20 }, // channel group
	{ 0x9067, ANYONE, 12 }, // context share
	// Channels
	{ 0xc36f, ANYONE, 360, 570, 368 }, { 0xc46f, ANYONE, 360, 570, 368 },
	{ 0xc56f, ANYONE, 360, 570, 368 }, { 0xc86f, ANYONE, 360, 570, 368 },
	// Compute, copy engines and doorbell pages
	{ 0xc5c0, ANYONE, 16 }, { 0xc6c0, ANYONE, 16 }, { 0xc7c0, ANYONE, 16 },
	{ 0xc9c0, ANYONE, 16 }, { 0xcbc0, ANYONE, 16 },
	{ 0xc5b5, ANYONE, 8 }, { 0xc6b5, ANYONE, 8 }, { 0xc7b5, ANYONE, 8 }, { 0xc8b5, ANYONE, 8 },
	{ 0xc361, ANYONE }, { 0xc461, ANYONE }, { 0xc561, ANYONE },
	// Memory
	{ SYSTEM_MEMORY, ANYONE, 120, 545, 128 },
	{ VIDEO_MEMORY, ANYONE, 120, 545, 128 },
	{ VIRTUAL_MEMORY, ANYONE, 120, 545, 128 },
	{ 0x90ce, ANYONE, 120, 545, 128 }, // tied to no GPU
	{ 0x70, ANYONE, 24 },              // an address range
	{ CALLERS_PAGES, ANYONE, 40 },
	{ REGISTER_APERTURE, ANYONE },
	// Memory named by physical address
	{ 0x81, ADMIN, 152 }, { 0x82, ADMIN, 152 }, { 0x83, ADMIN, 152 }, { 0xc2, ADMIN, 24 },
	{ DEBUGGER, ANYONE, 12 },
	{ PROFILER, PROFILING, 8 }, { 0xb1cc, PROFILING, 4 }, { 0x90cc, PROFILING },
	{ 0x05, ANYONE, 24 }, { 0x79, ANYONE, 24 }, // events
	{ 0xde, ANYONE, 4, 545, 8 },                // a page of readings
	{ 0x208f, ANYONE },                         // diagnostics
	{ 0x503c, ANYONE, 4 },                      // third-party P2P
	{ 0x900e, ANYONE },                         // MPS
	{ 0xc369, KERNEL },                         // fault buffer
};

static const struct known_class *find_class(u32 class)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(classes); i++)
		if (classes[i].class == class)
			return &classes[i];
	return NULL;
}

static bool passes(enum gate gate)
{
	if (gate == PROFILING)
		return !profiling_admin_only || capable(CAP_SYS_ADMIN);
	return gate == ANYONE || (gate == ADMIN && capable(CAP_SYS_ADMIN));
}

static u32 attach_debugger(struct object *client, u32 *parameters)
{
	struct object *target = find_object(parameters[1] ?: client->handle, parameters[2]);

	if (!target)
		return INVALID_OBJECT_PARENT;
	return has_right(client, target, RIGHT_TO_DEBUG) ? NV_OK : INSUFFICIENT_PERMISSIONS;
}

// Acts on the parameters of the few classes whose parameters matter to the books.
static u32 construct(struct object *parent, struct content *content, u32 *parameters)
{
	switch (content->class) {
	case DEVICE:
		content->gpu = parameters[0];
		return parameters[0] < gpu_count ? NV_OK : INVALID_ARGUMENT;
	case DEBUGGER:
		return attach_debugger(parent->client, parameters);
	case PROFILER: // with no target it watches the whole GPU
		if (parameters[0] && !find_object(parameters[0], parameters[1] ?: parameters[0]))
			return INVALID_OBJECT_HANDLE;
	}
	return NV_OK;
}

static u32 add_child(struct opened *caller, struct new_object *new, enum gate gate, u32 *parameters)
{
	struct content content = { new->class };
	struct object *parent;
	u32 status = reach_object(caller, new->client, new->parent, &parent);

	if (status)
		return status;
	if (!passes(gate))
		return INSUFFICIENT_PERMISSIONS;
	if (new->class != DEVICE)
		content.gpu = parent->content.gpu;
	if (parameters)
		status = construct(parent, &content, parameters);
	return status ?: add_object(parent, &new->handle, content);
}

// More lenient than RM, to keep tests short: parameters are optional, and any parent will do.
u32 allocate(struct opened *caller, struct new_object *new, void __user *address)
{
	const struct known_class *known;
	void *parameters;
	u32 size, status;

	if (new->class <= 1)
		new->class = ROOT_CLIENT;
	known = find_class(new->class);
	if (!known)
		return INVALID_CLASS;
	// The class says how much is read. The size that the caller states plays no part.
	size = known->grew_in && driver_branch() >= known->grew_in ? known->later_size : known->size;
	size = address ? size : 0;
	status = fetch(&parameters, size ? address : NULL, size);
	if (!status && new->class == ROOT_CLIENT) {
		status = add_client(caller, &new->handle);
		if (parameters)
			*(u32 *)parameters = new->handle;
	} else if (!status) {
		status = add_child(caller, new, known->gate, parameters);
	}
	if (!status && size)
		status = os_memcpy_to_user(address, parameters, size);
	kvfree(parameters);
	return status;
}

static u32 allocate_from_heap(struct opened *caller, struct heap_call *call, u32 *handle, u32 class)
{
	struct new_object new = { call->client, call->parent, *handle, class };
	u32 status = allocate(caller, &new, NULL);

	*handle = new.handle;
	return status;
}

u32 use_heap(struct opened *caller, struct heap_call *call)
{
	struct object *parent;
	u32 class;

	call->total = call->free = GPU_MEMORY;
	switch (call->function) {
	case HEAP_BY_SIZE:
		class = HEAP_PLACE(call->by_size.attributes) ? SYSTEM_MEMORY : VIDEO_MEMORY;
		if (call->by_size.flags & HEAP_FLAG_VIRTUAL)
			class = VIRTUAL_MEMORY;
		if (class == VIDEO_MEMORY && call->by_size.size > GPU_MEMORY)
			return NO_MEMORY;
		call->by_size.limit = call->by_size.size - 1;
		return allocate_from_heap(caller, call, &call->by_size.handle, class);
	case HEAP_TILED:
	case HEAP_IN_RANGE: // their handle is in the same place
		return allocate_from_heap(caller, call, &call->by_size.handle, VIDEO_MEMORY);
	case HEAP_OWN_PAGES:
		return allocate_from_heap(caller, call, &call->own_pages.handle, CALLERS_PAGES);
	case HEAP_FREE:
		return free_object(caller, call->client, call->release.handle);
	case HEAP_INFO:
		return reach_object(caller, call->client, call->parent, &parent);
	}
	return INVALID_ARGUMENT;
}
