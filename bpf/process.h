// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Tells Python who a process is, once, ahead of its first record. Other records carry only a pid.
#pragma once
#include "paths.h"

// Process id to the cgroup and uid it was announced with. An eviction costs one repeated announcement.
TABLE(announced, LRU_HASH, 16384, u32, u64);
#define STALE 0
TABLE(libcuda_users, LRU_HASH, 16384, u32, u8); // by process id

// What the driver asks before it allows an admin's operation.
INLINE bool is_admin(struct cred *credentials)
{
	u32 first_capabilities = 0;

	bpf_probe_read_kernel(&first_capabilities, sizeof(first_capabilities), &credentials->cap_effective);
	return first_capabilities >> CAP_SYS_ADMIN & 1 && !READ(READ(credentials, user_ns), level);
}

GLOBAL int announce_process(struct scratch *scratch)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_struct *plain = current_task();

	if (!scratch)
		return false;

	struct text_record *record = start_text(scratch, RECORD_PROCESS, task_state(&lineages, task));
	struct task_struct *leader = READ(plain, group_leader);
	struct file *executable = READ(READ(plain, mm), exe_file);

	record->number = (u64)is_admin(READ(plain, cred)) << 32 | (u32)bpf_get_current_uid_gid();
	record->related_pid = visible_pid((u64)READ(leader, real_parent));
	append_string(record, TEXT_COMM, (u64)leader + FIELD_OFFSET(struct task_struct, comm), KERNEL_MEMORY);
	append_cgroup(record, (u64)READ(READ(plain, cgroups), dfl_cgrp));
	append_path(record, SLOT_TARGET, path_of_file(executable), NULL);
	return submit_text(record, UNHURRIED);
}

// Scratch space for the current task's next record. NULL, with the loss counted, if there is
// none or the process could not be announced: a record must not be pinned on a pid's last owner.
INLINE struct scratch *begin_record(struct task_struct *task)
{
	struct scratch *scratch = create_task_state(&scratches, task);
	u32 pid = task->tgid;
	u64 state = bpf_get_current_cgroup_id() ^ bpf_get_current_uid_gid() << 32;

	if (!scratch)
		return NULL;

	u64 *announced_as = bpf_map_lookup_elem(&announced, &pid);

	if (announced_as && *announced_as == state)
		return scratch;
	if (!announce_process(scratch))
		return NULL;
	bpf_map_update_elem(&announced, &pid, &state, BPF_ANY);
	return scratch;
}

INLINE struct text_record *begin_text(struct task_struct *task, enum record_kind kind,
				      const struct lineage *lineage)
{
	struct scratch *scratch = begin_record(task);

	return scratch ? start_text(scratch, kind, lineage) : NULL;
}

// Has a process's exit reported, even if it makes no record before then.
INLINE void expect_exit(struct task_struct *task)
{
	bpf_map_update_elem(&announced, &(u32){ task->tgid }, &(u64){ STALE }, BPF_ANY);
}

INLINE void process_replaced(struct task_struct *task)
{
	u32 pid = task->tgid;
	u64 *announced_as = bpf_map_lookup_elem(&announced, &pid);

	if (announced_as)
		*announced_as = STALE;
}

INLINE void process_exited(struct task_struct *task)
{
	u32 pid = task->tgid;
	struct header record;

	// Several threads can see that none is left; only one of them wins the deletion.
	if (bpf_map_delete_elem(&announced, &pid))
		return;
	fill_header(&record, RECORD_PROCESS_EXIT);
	submit(&record, sizeof(record), UNHURRIED);
}
