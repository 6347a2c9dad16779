// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Tells Python who a process is, once, ahead of its first record. Other records carry only a pid.
#pragma once
#include "text.h"

// Process id to the cgroup and uid it was announced with. An eviction costs one repeated announcement.
TABLE(announced, LRU_HASH, 16384, u32, u64);
#define STALE 0

GLOBAL int announce_process(struct scratch *scratch)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_struct *plain = (void *)bpf_get_current_task();

	if (!scratch)
		return false;

	struct text_record *record = start_text(scratch, RECORD_PROCESS, task_state(&lineages, task));
	struct task_struct *leader = READ(plain, group_leader);
	struct file *executable = READ(READ(plain, mm), exe_file);

	record->number = (u32)bpf_get_current_uid_gid();
	record->related_pid = visible_pid((u64)READ(leader, real_parent));
	append_string(record, TEXT_COMM, (u64)leader + FIELD_OFFSET(struct task_struct, comm), KERNEL_MEMORY);
	append_cgroup(record, (u64)READ(READ(plain, cgroups), dfl_cgrp));
	append_path(record, path_of_file(executable), NULL);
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
