// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The driver layer: copies the payload of each ioctl on an NVIDIA device, at entry and at exit.
#pragma once
#include "process.h"

#define NVIDIA_MAJOR 195
#define NVIDIA_CONTROL_MINOR 255
#define NVIDIA_MODESET_MINOR 254

#define ESCAPE_CONTROL 0x2a
#define ESCAPE_ALLOC 0x2b
#define ESCAPE_XFER 0xd3
#define ARGUMENT_END 32

// Devices whose numbers are not fixed: nvidia-uvm and stand-ins. The key is the kernel's dev_t.
TABLE(devices, HASH, 512, u32, struct driver_node);
// Sizes that a call does not state, from the ABI table in use.
TABLE(class_sizes, HASH, 1024, u32, u32);
TABLE(uvm_sizes, HASH, 256, u32, u32);

struct xfer {
	u32 escape, size;
	u64 argument;
};

// The start that NVOS21, NVOS64 and NVOS54 share.
struct envelope {
	u32 handles[3];
	u32 class; // of an allocation
	u64 block;
	u32 block_size; // of a control
};

INLINE bool identify_node(struct file *file, struct driver_node *found)
{
	struct inode *inode = READ(file, f_inode);

	if ((READ(inode, i_mode) & S_IFMT) != S_IFCHR)
		return false;

	u32 device = READ(inode, i_rdev);

	if (device >> MINOR_BITS == NVIDIA_MAJOR) {
		found->minor = device & ((1 << MINOR_BITS) - 1);
		found->node = found->minor == NVIDIA_CONTROL_MINOR ? NODE_CONTROL : NODE_GPU;
		return found->minor != NVIDIA_MODESET_MINOR;
	}

	struct driver_node *listed = bpf_map_lookup_elem(&devices, &device);

	if (listed)
		*found = *listed;
	return listed;
}

INLINE void driver_opened(struct task_struct *task, struct file *file)
{
	struct open_record record;

	// An O_PATH open, as runtimes make for bind mounts, never reaches the driver.
	if (!identify_node(file, &record.node) || READ(file, f_flags) & O_PATH || !begin_record(task))
		return;
	fill_header(&record.header, RECORD_DRIVER_OPEN);
	submit(&record, sizeof(record), UNHURRIED);
}

INLINE u32 listed_size(void *table, u32 key)
{
	u32 *size = bpf_map_lookup_elem(table, &key);

	return size ? *size : 0;
}

// Copies user memory into the record, and sets `flag` if all of it could be read.
INLINE void copy_payload(struct ioctl_record *record, u64 at, u64 address, u64 length, u32 flag)
{
	if (!length)
		return;
	OPAQUE(at);
	OPAQUE(length);
	if (at > 2 * ARGUMENT_LIMIT + BLOCK_LIMIT || length > BLOCK_LIMIT)
		return;
	if (!bpf_probe_read_user(record->data + at, length, address))
		record->flags |= flag;
}

// The driver reads only the low byte and the size of a request, and lets any escape be wrapped.
INLINE void locate_escape(struct scratch *scratch)
{
	struct ioctl_record *record = &scratch->ioctl;
	struct xfer xfer;

	record->number = record->request & 0xff;
	record->size = record->request >> 16 & 0x3fff;
	if (record->number != ESCAPE_XFER || record->size != sizeof(xfer) ||
	    bpf_probe_read_user(&xfer, sizeof(xfer), scratch->argument_address))
		return;
	record->number = xfer.escape;
	record->size = xfer.size;
	record->flags |= IOCTL_WRAPPED;
	scratch->argument_address = xfer.argument;
}

INLINE void locate_block(struct scratch *scratch)
{
	struct ioctl_record *record = &scratch->ioctl;
	struct envelope *envelope = (void *)record->data;
	u32 size;

	if (record->size < sizeof(*envelope) || !envelope->block)
		return;
	if (record->number == ESCAPE_CONTROL)
		size = envelope->block_size;
	else if (record->number == ESCAPE_ALLOC)
		size = listed_size(&class_sizes, envelope->class); // libcuda declares a size of 0
	else
		return;
	scratch->block_address = envelope->block;
	record->block_length = size < BLOCK_LIMIT ? size : BLOCK_LIMIT;
}

// Fills the record's description of the call, and copies the payload to its place for the entry.
GLOBAL int capture_input(struct scratch *scratch)
{
	if (!scratch)
		return 0;

	struct ioctl_record *record = &scratch->ioctl;
	bool is_escape = record->node.node == NODE_CONTROL || record->node.node == NODE_GPU;

	scratch->argument_address = scratch->given_address;
	record->block_length = 0;
	record->flags = 0;
	if (is_escape) {
		locate_escape(scratch);
	} else {
		record->number = record->request;
		record->size = listed_size(&uvm_sizes, record->request);
	}
	record->argument_length = record->size < ARGUMENT_LIMIT ? record->size : ARGUMENT_LIMIT;
	copy_payload(record, 0, scratch->argument_address, record->argument_length, IOCTL_ARGUMENT_BEFORE);
	if (record->size > ARGUMENT_LIMIT) { // the status is among its last fields
		record->block_length = ARGUMENT_END;
		scratch->block_address = scratch->argument_address + record->size - ARGUMENT_END;
	} else if (is_escape && record->flags & IOCTL_ARGUMENT_BEFORE) {
		locate_block(scratch);
	}
	copy_payload(record, record->argument_length, scratch->block_address, record->block_length,
		     IOCTL_BLOCK_BEFORE);
	return 0;
}

INLINE void ioctl_entered(struct task_struct *task, u32 descriptor, u32 request, u64 argument)
{
	struct driver_node node;

	if (!identify_node(file_of_descriptor(task, descriptor), &node))
		return;

	struct scratch *scratch = begin_record(task);

	if (!scratch)
		return;
	fill_header(&scratch->ioctl.header, RECORD_IOCTL);
	scratch->ioctl.node = node;
	scratch->ioctl.request = request;
	scratch->given_address = argument;
	scratch->ioctl_pending = true;
	capture_input(scratch);
}

// Also called for a task that dies inside the call, with `returned` false.
INLINE void ioctl_ended(struct task_struct *task, bool returned, long result)
{
	struct scratch *scratch = task_state(&scratches, task);

	if (!scratch || !scratch->ioctl_pending)
		return;
	scratch->ioctl_pending = false;

	struct ioctl_record *record = &scratch->ioctl;

	// A page that was not resident at entry is now, if the driver read it. What is found there
	// locates the rest of the payload, but is no record of the input.
	if (returned && record->argument_length && !(record->flags & IOCTL_ARGUMENT_BEFORE)) {
		capture_input(scratch);
		record->flags &= IOCTL_WRAPPED;
	}

	u64 half = record->argument_length + record->block_length;

	record->result = result;
	if (returned) {
		record->flags |= IOCTL_RETURNED;
		copy_payload(record, half, scratch->argument_address, record->argument_length,
			     IOCTL_ARGUMENT_AFTER);
		copy_payload(record, half + record->argument_length, scratch->block_address,
			     record->block_length, IOCTL_BLOCK_AFTER);
	}
	OPAQUE(half);
	if (half <= ARGUMENT_LIMIT + BLOCK_LIMIT)
		submit(record, offsetof(struct ioctl_record, data) + 2 * half, UNHURRIED);
}
