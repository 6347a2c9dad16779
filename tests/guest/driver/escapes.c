// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Dispatches escapes by number and size, and serves those that need no file of their own.
#include <linux/file.h>

#include "driver.h"

enum { VERSION_RELAXED = '1', VERSION_QUERY = '2' };

static int list_cards(struct card_info *cards, u32 size)
{
	int gpu;

	if (size < gpu_count * sizeof(*cards))
		return -EINVAL;
	memset(cards, 0, size);
	for (gpu = 0; gpu < gpu_count; gpu++)
		cards[gpu] = (struct card_info){
			.valid = 1,
			.pci = { .bus = gpu_bus(gpu), .vendor = PCI_VENDOR, .device = PCI_DEVICE },
			.gpu_id = gpu_id(gpu),
			.registers_size = 16 << 20,
			.memory_size = 256 << 20,
			.minor = minors[gpu],
		};
	return 0;
}

static int check_version(struct version_call *call)
{
	const char *own = driver_version();
	size_t compared = call->command == VERSION_RELAXED ? strcspn(own, ".") : sizeof(call->version);
	bool agrees = call->command == VERSION_QUERY || !strncmp(call->version, own, compared);

	call->reply = 1;
	if (call->command == VERSION_QUERY || !agrees)
		strscpy(call->version, own, sizeof(call->version));
	return agrees ? 0 : -EINVAL;
}

static int register_fd(struct opened *caller, int fd)
{
	struct file *file = get_driver_file(fd);
	struct opened *control = file ? file->private_data : NULL;

	// Files that held each other would never close.
	if (control && control != caller && control->minor == CONTROL_MINOR && !control->control &&
	    !caller->control) {
		caller->control = file;
		return 0;
	}
	if (file)
		fput(file);
	return -EINVAL;
}

// A mapping is prepared on another file, whose mmap then completes it.
static u32 let_file_map(int fd)
{
	struct file *file = get_driver_file(fd);

	if (!file)
		return INVALID_ARGUMENT;
	((struct opened *)file->private_data)->may_map = true;
	fput(file);
	return NV_OK;
}

static u32 map_memory(struct opened *caller, struct map_call *call)
{
	struct object *memory;
	u32 status = reach_object(caller, call->client, call->memory, &memory);

	if (status)
		return status;
	if (memory->content.class == REGISTER_APERTURE && !capable(CAP_SYS_ADMIN))
		return INSUFFICIENT_PERMISSIONS;
	call->address = 0xd0000000 + call->offset;
	return let_file_map(call->fd);
}

static u32 alloc_memory(struct opened *caller, struct alloc_memory_call *call)
{
	u32 status = allocate(caller, &call->new, NULL);

	// The fd is optional.
	if (!status && call->new.class == SYSTEM_MEMORY)
		let_file_map(call->fd);
	return status;
}

static u32 share_object(struct opened *caller, struct share_call *call)
{
	struct object *object;

	return reach_object(caller, call->client, call->object, &object) ?: share(object, call->policy);
}

// For calls that change nothing in the books. Each begins with its client.
static u32 check_memory(struct opened *caller, u32 *words, int memory_word)
{
	struct object *memory;

	return reach_object(caller, words[0], words[memory_word], &memory);
}

// Returns the status field after filling it in, or null if the number or the size is wrong.
static u32 *run_rm_escape(struct opened *caller, u32 escape, void *call, u32 size)
{
	struct alloc_with_rights_call *long_alloc = call;
	struct alloc_call *alloc = call;
	struct free_call *release = call;
	u32 *words = call;

#define ANSWER(field, status) ((field) = (status), &(field))
#define SERVE(number, type, status_)                       \
	if (escape == number && size == sizeof(struct type)) \
		return ANSWER(((struct type *)call)->status, status_)
	SERVE(ALLOC, alloc_call, allocate(caller, call, alloc->parameters));
	SERVE(ALLOC, alloc_with_rights_call, allocate(caller, call, long_alloc->parameters));
	SERVE(ALLOC_OBJECT, alloc_object_call, allocate(caller, call, NULL));
	SERVE(ALLOC_MEMORY, alloc_memory_call, alloc_memory(caller, call));
	SERVE(VID_HEAP_CONTROL, heap_call, use_heap(caller, call));
	SERVE(FREE, free_call, free_object(caller, release->client, release->handle));
	SERVE(CONTROL, control_call, run_control(caller, call));
	SERVE(DUP_OBJECT, dup_call, duplicate(caller, call));
	SERVE(SHARE, share_call, share_object(caller, call));
	SERVE(MAP_MEMORY, map_call, map_memory(caller, call));

	if (escape == UNMAP_MEMORY && size == 32)
		return ANSWER(words[6], check_memory(caller, words, 2));
	if (escape == UPDATE_DEVICE_MAPPING_INFO && size == 40)
		return ANSWER(words[8], check_memory(caller, words, 2));
	// These two grew, and kept their status in the last eight bytes.
	if ((escape == MAP_MEMORY_DMA && size == (driver_branch() < 580 ? 56 : 64)) ||
	    (escape == UNMAP_MEMORY_DMA && size == (driver_branch() < 550 ? 40 : 48)))
		return ANSWER(words[size / 4 - 2], check_memory(caller, words, 3));
	return NULL;
}

static int run_os_escape(struct opened *caller, u32 escape, void *call, u32 size)
{
	u32 *words = call;

	if (escape == CARD_INFO)
		return list_cards(call, size);
	if (escape == CHECK_VERSION_STR && size == sizeof(struct version_call))
		return check_version(call);
	if (escape == REGISTER_FD && size == 4)
		return register_fd(caller, words[0]);
	if (escape == NUMA_INFO && size == 560) {
		memset(call, 0, size);
		words[0] = NUMA_NO_NODE;
	} else if ((escape == ALLOC_OS_EVENT || escape == FREE_OS_EVENT) && size == 16) {
		words[3] = NV_OK;
	} else if (escape == WAIT_OPEN_COMPLETE && size == 8) {
		memset(call, 0, size);
	} else if (!(escape == SYS_PARAMS && size == 8) && escape != ATTACH_GPUS_TO_FD) {
		return -EINVAL;
	}
	return 0;
}

// The class or control that a well-formed call names.
static u32 target_of(u32 escape, void *call)
{
	if (escape == CONTROL)
		return ((struct control_call *)call)->command;
	if (escape == ALLOC || escape == ALLOC_OBJECT || escape == ALLOC_MEMORY)
		return ((struct new_object *)call)->class;
	return 0;
}

int run_escape(struct opened *caller, u32 escape, void *call, u32 size)
{
	u32 *status;

	if (escape >= CARD_INFO)
		return run_os_escape(caller, escape, call, size);
	status = run_rm_escape(caller, escape, call, size);
	if (!status)
		return -EINVAL;
	journal(false, escape, target_of(escape, call), *status);
	return 0;
}
