// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Recognises the driver's open files, whatever their path or descriptor.
#pragma once
#include "enforce_caller.h"

#define NVIDIA_MAJOR 195
#define NVIDIA_CONTROL_MINOR 255
#define NVIDIA_MODESET_MINOR 254

TABLE(stand_ins, HASH, 512, u32, struct driver_node); // by the kernel's dev_t
// From an open file's address, which must not leave the kernel, to a number that may.
TABLE(file_numbers, LRU_HASH, 65536, u64, u64);

// UVM's major is handed out when it loads, which is often moments before its first call.
INLINE bool belongs_to_uvm(struct file *file)
{
	char name[12] = {};

	if (FIELD_EXISTS(struct module, name))
		bpf_probe_read_kernel(name, sizeof(name),
				      (void *)READ(READ(file, f_op), owner) + FIELD_OFFSET(struct module, name));
	return STARTS_WITH(name, "nvidia_uvm\0");
}

INLINE bool identify_node(struct file *file, struct driver_node *found)
{
	struct inode *inode = READ(file, f_inode);

	if ((READ(inode, i_mode) & S_IFMT) != S_IFCHR)
		return false;

	u32 device = READ(inode, i_rdev);

	found->minor = device & ((1 << MINOR_BITS) - 1);
	if (device >> MINOR_BITS == NVIDIA_MAJOR) {
		found->node = found->minor == NVIDIA_CONTROL_MINOR ? NODE_CONTROL : NODE_GPU;
		return found->minor != NVIDIA_MODESET_MINOR;
	}

	struct driver_node *listed = bpf_map_lookup_elem(&stand_ins, &device);

	found->node = found->minor ? NODE_UVM_TOOLS : NODE_UVM;
	if (listed)
		*found = *listed;
	return listed || belongs_to_uvm(file);
}

INLINE u64 renumber_file(struct file *file)
{
	u64 number = unique_number();

	bpf_map_update_elem(&file_numbers, &file, &number, BPF_ANY);
	return number;
}

INLINE u64 number_of_file(struct file *file)
{
	u64 *known = bpf_map_lookup_elem(&file_numbers, &file);

	return known ? *known : renumber_file(file);
}

INLINE void report_open(struct task_struct *task, struct open_record *record)
{
	bool may_send = begin_record_on(task, RECORD_DRIVER_OPEN);

	fill_header(&record->header, RECORD_DRIVER_OPEN);
	if (may_send && submit(record, sizeof(*record), UNHURRIED))
		return;
	if (choose_lane(RECORD_DRIVER_OPEN) == LANE_OVER_BUDGET)
		notice_flood(task, account_of(account_number(task_state(&lineages, task))), record->header.time_ns);
}

INLINE void driver_opened(struct task_struct *task, struct file *file)
{
	struct open_record record;

	// An O_PATH open, as runtimes make for bind mounts, never reaches the driver.
	if (!identify_node(file, &record.node) || READ(file, f_flags) & O_PATH)
		return;
	record.file = renumber_file(file);
	record.verdict = ENFORCING ? killed_for(judge_open(device_answer(record.node))) : 0;
	report_open(task, &record);
}

// The last reference can go in any task, so scope is that of the file.
INLINE void driver_closed(struct file *file)
{
	u64 *number = bpf_map_lookup_elem(&file_numbers, &file);

	if (!number)
		return;

	struct open_record record = { .file = *number };

	bpf_map_delete_elem(&file_numbers, &file);
	fill_header(&record.header, RECORD_DRIVER_CLOSE);
	submit(&record, sizeof(record), UNHURRIED);
}
