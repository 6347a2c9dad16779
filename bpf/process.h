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

GLOBAL int begin_announcement(struct scratch *scratch, u32 topic)
{
	struct task_struct *task = current_task();
	u32 lane = choose_lane(topic | ANNOUNCING);

	if (!scratch || !has_lane(lane)) {
		if (topic != RECORD_IOCTL && topic < TOPIC_FIRMWARE_ADMIN) // a call is counted when it ends
			count_refusal(lane);
		return false;
	}

	struct text_record *record = &scratch->text;
	struct task_struct *leader = READ(task, group_leader);

	clear_text(scratch, RECORD_PROCESS, task_state(&lineages, bpf_get_current_task_btf()), lane);
	record->number = (u64)is_admin(READ(task, cred)) << 32 | (u32)bpf_get_current_uid_gid();
	record->related_pid = visible_pid((u64)READ(leader, real_parent));
	append_string(record, TEXT_COMM, (u64)leader + FIELD_OFFSET(struct task_struct, comm), KERNEL_MEMORY);
	append_cgroup(record, (u64)READ(READ(task, cgroups), dfl_cgrp));
	return true;
}

// Comes after is_announced(). `topic` is that of the record which is to follow.
GLOBAL int announce_process(struct scratch *scratch, u32 topic)
{
	if (!scratch || !begin_announcement(scratch, topic))
		return false;
	append_path(&scratch->text, SLOT_TARGET, path_of_file(READ(READ(current_task(), mm), exe_file)), NULL);
	if (!submit_text(&scratch->text, UNHURRIED))
		return false;
	bpf_map_update_elem(&announced, &(u32){ bpf_get_current_pid_tgid() >> 32 }, &(u64){ scratch->identity }, BPF_ANY);
	return true;
}

GLOBAL int is_announced(struct scratch *scratch)
{
	u64 *announced_as = bpf_map_lookup_elem(&announced, &(u32){ bpf_get_current_pid_tgid() >> 32 });

	if (!scratch)
		return false;
	scratch->identity = bpf_get_current_cgroup_id() ^ bpf_get_current_uid_gid() << 32;
	return announced_as && *announced_as == scratch->identity;
}

// Scratch space for the current task's next record. NULL, with the loss counted, if there is
// none or the process could not be announced: a record must not be pinned on a pid's last owner.
INLINE struct scratch *begin_record_on(struct task_struct *task, u32 topic)
{
	struct scratch *scratch = create_task_state(&scratches, task);

	return scratch && (is_announced(scratch) || announce_process(scratch, topic)) ? scratch : NULL;
}

// For a record that matters even when its container is over budget.
INLINE struct scratch *begin_record(struct task_struct *task)
{
	return begin_record_on(task, RECORD_PROCESS);
}

INLINE struct text_record *begin_text(struct task_struct *task, enum record_kind kind,
				      const struct lineage *lineage)
{
	struct scratch *scratch = begin_record_on(task, kind);

	return scratch ? start_text(scratch, kind, lineage) : NULL;
}

// Tells Python once a second whose records are being left out. It may overwrite the scratch record.
INLINE void notice_flood(struct task_struct *task, struct account *account, u64 now)
{
	struct header record;

	if (!account || debt(account->flood_noticed_at + SECOND, now) > 0)
		return;
	account->flood_noticed_at = now;
	if (!begin_record_on(task, RECORD_FLOOD))
		return;
	fill_header(&record, RECORD_FLOOD);
	submit(&record, sizeof(record), UNHURRIED);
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
