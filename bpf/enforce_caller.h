// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The facts about whoever makes a call: its container, role and credentials.
#pragma once
#include "process.h"
#include "verdicts.h"

// Pinned programs outlive the monitor, whose process id then goes to another.
INLINE bool is_monitor(void)
{
	return bpf_get_current_pid_tgid() >> 32 == settings.own_pid &&
	       READ(READ(current_task(), group_leader), start_boottime) < enforcement.loaded_ns;
}

INLINE bool is_guarded(const struct lineage *lineage)
{
	if (lineage && lineage->followed)
		return true;
	if (settings.scope == SCOPE_TREE || is_monitor())
		return false;
	return settings.scope == SCOPE_NODE || in_watched_cgroup();
}

// The outermost cgroup counts: a workload may own those below its container's.
GLOBAL int container_by_cgroup(void)
{
	NO_UNROLL
	for (int level = 0; level < CGROUP_LEVELS; level++) {
		u64 id = bpf_get_current_ancestor_cgroup_id(level);

		if (!id)
			break;

		u32 *container = bpf_map_lookup_elem(&containers, &id);

		if (container)
			return *container;
	}
	return CONTAINER_NONE;
}

GLOBAL int describe_caller(struct facts *facts)
{
	struct lineage *lineage = task_state(&lineages, bpf_get_current_task_btf());
	u64 start_id = lineage ? lineage->start_id : 0;
	u32 role = lineage ? lineage->role : ROLE_NONE;
	u32 *described = bpf_map_lookup_elem(&containers, &start_id);
	u32 container = described ? *described : container_by_cgroup();

	if (!facts)
		return 0;
	if (!described && container != CONTAINER_NONE && role == ROLE_NONE)
		role = ROLE_WORKLOAD;
	if (container == CONTAINER_NONE && start_id && role != ROLE_NONE)
		container = CONTAINER_UNDESCRIBED;
	facts->answers[ASK_CONTAINER] = container;
	facts->answers[ASK_ROLE] = role;
	facts->answers[ASK_ADMIN] = is_admin(READ(current_task(), cred));
	facts->answers[ASK_UID] = bpf_get_current_uid_gid();
	return 0;
}

INLINE u32 device_answer(struct driver_node node)
{
	return node.node << 16 | (node.node == NODE_GPU ? node.minor : 0);
}

GLOBAL int judge_open(u32 device)
{
	struct facts facts = { .answers[ASK_DEVICE] = device };

	if (!has_rules(SUBJECT_OPEN) || !is_guarded(task_state(&lineages, bpf_get_current_task_btf())))
		return 0;
	describe_caller(&facts);
	return decide(&facts, SUBJECT_OPEN);
}
