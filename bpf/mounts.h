// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Finds the mount that a call attached. Resolving the call's names again would be the very race
// that the toolkit's bugs are made of, and even a security hook gets a bind's source only as a name.
#pragma once
#include "changes.h"

#define MS_REMOUNT 0x20
#define MS_BIND 0x1000
#define MS_MOVE 0x2000
#define MS_REC 0x4000
#define MS_PROPAGATION 0x1e0000
#define MS_MAGIC 0xc0ed
#define TREE_DEPTH 40

// From Linux 6.8 a namespace's mounts are a tree ordered by id. Before, they are a list by age.
#define MOUNTS_ARE_A_TREE FIELD_EXISTS(struct mount, mnt_node)

INLINE struct mount *listed_mount(struct list_head *link)
{
	return (void *)link - FIELD_OFFSET(struct mount, mnt_list);
}

// Fills in the newest mount of the current namespace, and their number.
GLOBAL int survey_mounts(struct mount_survey *survey)
{
	struct mnt_namespace *namespace = current_mounts();

	if (!survey)
		return 0;
	if (!MOUNTS_ARE_A_TREE) {
		struct mnt_namespace___listed *listed = (void *)namespace;

		survey->newest = (u64)listed_mount(READ(listed, list.prev));
		survey->count = READ(listed, mounts);
		return 0;
	}

	struct rb_node *node = READ(namespace, mounts.rb_node), *right;

	NO_UNROLL
	for (int i = 0; i < TREE_DEPTH && (right = READ(node, rb_right)); i++)
		node = right;

	struct mount *newest = (void *)node - FIELD_OFFSET(struct mount, mnt_node);

	survey->newest = (u64)newest;
	survey->newest_id = READ(newest, mnt_id_unique);
	survey->count = READ(namespace, nr_mounts);
	return 0;
}

// A recursive bind attaches a whole tree, whose top is wanted.
INLINE struct mount *top_of_new_tree(struct mount *mount, const struct mount_survey *before)
{
	struct mount *first_listed = NULL;

	if (!MOUNTS_ARE_A_TREE)
		first_listed = listed_mount(READ((struct mount *)before->newest, mnt_list.next));
	NO_UNROLL
	for (int i = 0; i < TREE_DEPTH; i++) {
		struct mount *parent = READ(mount, mnt_parent);

		if (MOUNTS_ARE_A_TREE ? READ(parent, mnt_id_unique) <= before->newest_id : mount == first_listed)
			return mount;
		mount = parent;
	}
	return NULL;
}

// NULL unless the newest mount is surely this call's: others may have mounted at the same time.
INLINE struct mount *newly_attached(const struct mount_survey *before, u64 flags, bool in_host_namespace)
{
	struct mount_survey after = {};

	survey_mounts(&after);

	struct mount *mount = (void *)after.newest;

	if (MOUNTS_ARE_A_TREE ? after.newest_id <= before->newest_id : after.newest == before->newest)
		return NULL;
	if (flags & MS_REC)
		mount = top_of_new_tree(mount, before);
	if (!mount)
		return NULL;

	struct mount *master = READ(mount, mnt_master);
	bool propagated_here = master && READ(master, mnt_mountpoint) == READ(mount, mnt_mountpoint) &&
			       READ(mount, mnt.mnt_root) != READ(mount, mnt_mountpoint);
	bool others_can_mount_here = in_host_namespace || READ(mount, mnt_group_id);

	if (propagated_here || (others_can_mount_here && after.count != before->count + 1))
		return NULL;
	return mount;
}

INLINE bool may_matter(const struct lineage *lineage)
{
	return lineage && (lineage->role == ROLE_HOOK || lineage->role == ROLE_RUNTIME_CHILD);
}

INLINE void mount_entered(struct task_struct *task, struct lineage *lineage)
{
	struct scratch *scratch = may_matter(lineage) ? create_task_state(&scratches, task) : NULL;

	if (scratch)
		survey_mounts(&scratch->mounts_before);
}

// Called after a mount, move_mount or umount that succeeded.
GLOBAL int mount_ended(struct call_details *call, u64 flags)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	struct scratch *scratch = task_state(&scratches, task);
	struct start *start = may_matter(lineage) ? start_of(lineage) : NULL;
	struct mount *mount = NULL;

	if (!call || !start)
		return 0;

	bool in_host_namespace = (u64)current_mounts() == start->host_mounts;

	if (call->operation == OP_MOUNT) {
		if (flags >> 16 == MS_MAGIC)
			flags &= 0xffff;
		// In the kernel's order: a bind ignores the propagation flags beside it.
		if (flags & MS_REMOUNT || (!(flags & MS_BIND) && flags & MS_PROPAGATION))
			return 0;
		call->operation = flags & MS_BIND ? OP_BIND : flags & MS_MOVE ? OP_MOVE : OP_MOUNT;
		if (call->operation != OP_MOVE && scratch)
			mount = newly_attached(&scratch->mounts_before, flags, in_host_namespace);
	} else if (call->operation == OP_MOVE_MOUNT) {
		char first = 0;
		struct file *file = file_of_descriptor(task, call->source_directory);

		bpf_probe_read_user(&first, 1, call->source_name);
		if (file && !first)
			mount = mount_of(READ(file, f_path.mnt));
		else
			call->operation = OP_MOVE;
	}

	struct mount *parent = READ(mount, mnt_parent);
	struct dentry *point = READ(mount, mnt_mountpoint), *source = READ(mount, mnt.mnt_root);

	if (!is_hook(lineage)) { // crun's first step is to bind the rootfs onto itself
		if (mount && point == source)
			rootfs_found(task, lineage, parent, point);
		return 0;
	}

	u32 verdict = ENFORCING ? stop_hook(lineage, judge_mount((u64)mount, call->operation)) : 0;
	struct text_record *record = in_scope(lineage) ? begin_text(task, RECORD_CHANGE, lineage) : NULL;

	if (record) {
		record->number = verdict;
		record->flags = in_host_namespace ? FLAG_HOST_NAMESPACE : 0;
		append_object(record, SLOT_TARGET, (u64)parent, (u64)point, &start->rootfs);
		append_object(record, SLOT_SOURCE, 0, (u64)source, &start->rootfs);
	}
	if (!submit_change(record, call, &start->rootfs))
		start->has_lost_mount = true;
	return 0;
}
