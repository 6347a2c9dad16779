// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What all layers share: settings, per-task state and scope.
#pragma once
#include "kernel.h"
#include "records.h"

const volatile struct settings settings SEC(".rodata.settings") = {};

struct mount_survey {
	u64 newest, newest_id;
	u64 count;
};

// What is known of a thread that makes ioctls. Calls in quick succession share one look-up.
struct ioctl_caller {
	u64 credentials, cgroups, valid_until;
	u64 account;
	u32 pid;
	bool is_announced, is_of_runtime, has_libcuda;
};

// Records are built in per-task memory, because uprobes and, on recent kernels, syscall
// tracepoints can be preempted. A task's own probes never nest.
struct scratch {
	u64 given_address, argument_address, block_address, kernel_block;
	u64 identity; // what the process was last seen as: see `announced`
	struct ioctl_caller caller;
	u64 fold_table, second_began;
	u32 calls_this_second, calls_last_second, fold_misses;
	struct mount_survey mounts_before;
	bool ioctl_pending, change_pending;
	union {
		struct text_record text;
		struct ioctl_record ioctl;
		struct image_chunk chunk;
	};
};

#define TASK_STORAGE(name, stored)                           \
	struct {                                             \
		MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE); \
		MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);    \
		MAP_TYPE(key, int);                          \
		MAP_TYPE(value, stored);                     \
	} name SEC(".maps")

#define TABLE(name, kind, entries, key_type, value_type) \
	struct {                                         \
		MAP_NUMBER(type, BPF_MAP_TYPE_##kind);   \
		MAP_NUMBER(max_entries, entries);        \
		MAP_TYPE(key, key_type);                 \
		MAP_TYPE(value, value_type);             \
	} name SEC(".maps")

#define RING(name, bytes)                               \
	struct {                                        \
		MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF); \
		MAP_NUMBER(max_entries, bytes);         \
	} name SEC(".maps")

TASK_STORAGE(lineages, struct lineage);
TASK_STORAGE(scratches, struct scratch);
TABLE(losses, ARRAY, LOSS_COUNT, u32, u64);
TABLE(watched_cgroup, ARRAY, 1, u32, u64); // its id

INLINE void count_losses(u32 cause, u64 lost)
{
	u64 *count = bpf_map_lookup_elem(&losses, &cause);

	if (count)
		__sync_fetch_and_add(count, lost);
}

INLINE void count_loss(u32 cause)
{
	count_losses(cause, 1);
}

INLINE void *task_state(void *map, struct task_struct *task)
{
	return bpf_task_storage_get(map, task, NULL, 0);
}

INLINE void *create_task_state(void *map, struct task_struct *task)
{
	void *state = bpf_task_storage_get(map, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!state)
		count_loss(LOSS_NO_MEMORY);
	return state;
}

#define CGROUP_LEVELS 64

// A cgroup array would be simpler, but sleepable programs may not use one.
GLOBAL int in_watched_cgroup(void)
{
	u64 *watched = bpf_map_lookup_elem(&watched_cgroup, &(u32){ 0 });

	NO_UNROLL
	for (int level = 0; level < CGROUP_LEVELS && watched; level++) {
		u64 id = bpf_get_current_ancestor_cgroup_id(level);

		if (!id)
			break;
		if (id == *watched)
			return true;
	}
	return false;
}

INLINE bool in_scope(const struct lineage *lineage)
{
	if (lineage && lineage->followed)
		return true;
	if (settings.scope == SCOPE_TREE || bpf_get_current_pid_tgid() >> 32 == settings.own_pid)
		return false;
	return settings.scope == SCOPE_NODE || in_watched_cgroup();
}

#define PID_NAMESPACE_LEVELS 33

// The process id at one level, or 0 if that is not the monitor's.
GLOBAL int pid_at_level(u64 pid_address, u64 level)
{
	struct upid *number = (void *)pid_address + FIELD_OFFSET(struct pid, numbers) + level * sizeof(struct upid);

	if (level > READ((struct pid *)pid_address, level))
		return -1;
	return READ(READ(number, ns), ns.inum) == settings.pid_namespace ? READ(number, nr) : 0;
}

// A task's process id as the monitor's /proc knows it.
GLOBAL int visible_pid(u64 task_address)
{
	struct task_struct *task = (void *)task_address;

	if (!settings.pid_namespace)
		return READ(task, tgid);

	struct pid *pid = READ(READ(task, group_leader), thread_pid);

	NO_UNROLL
	for (u32 level = 0; level < PID_NAMESPACE_LEVELS; level++) {
		int number = pid_at_level((u64)pid, level);

		if (number)
			return number > 0 ? number : 0;
	}
	return 0;
}

INLINE void fill_header(struct header *header, enum record_kind kind)
{
	u64 task = bpf_get_current_task();

	header->time_ns = bpf_ktime_get_boot_ns();
	header->pid = settings.pid_namespace ? visible_pid(task) : bpf_get_current_pid_tgid() >> 32;
	header->kind = kind;
	header->lane = header->place = 0;
}

// The low bits keep apart two tasks that ask in the same nanosecond.
INLINE u64 unique_number(void)
{
	return bpf_ktime_get_boot_ns() << 12 | (bpf_get_current_pid_tgid() & 0xfff);
}

INLINE struct file *file_of_descriptor(struct task_struct *task, u32 descriptor)
{
	struct fdtable *table = task->files->fdt;
	struct file *file = NULL;

	if (descriptor < table->max_fds)
		bpf_probe_read_kernel(&file, sizeof(file), table->fd + descriptor);
	return file;
}
