// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Tells a runtime's hooks from its other descendants by how they come to be.
//
//   RUNTIME --fork--> RUNTIME_CHILD --exec--> HOOK                 all but startContainer
//   runc:  RUNTIME_CHILD --exec "init"--> BOOTSTRAP --clone(CLONE_PARENT)--> INIT
//   crun:  RUNTIME_CHILD --pivot_root or chroot--> INIT
//   INIT --exec--> WORKLOAD
//   INIT --fork--> INIT_CHILD --exec--> HOOK                       create- and startContainer
#pragma once
#include "process.h"
#include "verdicts.h"

// One invocation of a runtime, shared by all of its descendants.
struct start {
	u64 host_root;
	u64 host_mounts; // 0 under nvidia-container-cli, which may begin in the container's
	struct directory rootfs;
	u32 has_lost_mount;
	u32 is_stopped; // one of its hooks was denied
};

TABLE(runtimes, HASH, 128, struct file_id, u8);
TABLE(starts, LRU_HASH, 8192, u64, struct start);

INLINE struct start *start_of(const struct lineage *lineage)
{
	return bpf_map_lookup_elem(&starts, &(u64){ lineage->start_id });
}

INLINE struct directory *rootfs_of(const struct lineage *lineage)
{
	struct start *start = lineage ? start_of(lineage) : NULL;

	return start ? &start->rootfs : NULL;
}

INLINE bool is_hook(const struct lineage *lineage)
{
	return lineage && lineage->role == ROLE_HOOK;
}

INLINE u8 role_of_child(u8 parent_role, u64 clone_flags)
{
	if (clone_flags & CLONE_THREAD)
		return parent_role;
	switch (parent_role) {
	case ROLE_RUNTIME:
		return ROLE_RUNTIME_CHILD;
	case ROLE_BOOTSTRAP: // its plain children are helpers such as newuidmap
		return clone_flags & CLONE_PARENT ? ROLE_INIT : ROLE_NONE;
	case ROLE_INIT:
		return clone_flags & CLONE_PARENT ? ROLE_INIT : ROLE_INIT_CHILD;
	default:
		return parent_role;
	}
}

INLINE u8 launcher_kind(struct linux_binprm *program)
{
	struct inode *inode = program->file->f_inode;
	struct file_id id = { inode->i_ino, inode->i_sb->s_dev };
	u8 *kind = bpf_map_lookup_elem(&runtimes, &id);

	return kind ? *kind : LAUNCHER_NONE;
}

// runc starts its init as /proc/self/exe or /proc/self/fd/N, with the one argument "init".
INLINE bool is_runc_init(struct task_struct *task, struct linux_binprm *program)
{
	char name[12] = {}, last[6] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), program->filename);
	bpf_probe_read_user(last, sizeof(last), task->mm->arg_end - sizeof(last));
	return program->argc == 2 && STARTS_WITH(name, "/proc/self/") && STARTS_WITH(last, "\0init\0");
}

// The runtime's own helpers are known by name, which the host's configuration alone chooses.
INLINE u8 role_of_runtime_program(struct linux_binprm *program)
{
	char name[12] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), program->file->f_path.dentry->d_name.name);
	if (STARTS_WITH(name, "criu\0")) // what it restores is the workload
		return ROLE_WORKLOAD;
	if (STARTS_WITH(name, "newuidmap\0") || STARTS_WITH(name, "newgidmap\0"))
		return ROLE_NONE;
	return ROLE_HOOK;
}

INLINE struct lineage *start_began(struct task_struct *task, u8 kind)
{
	struct lineage *lineage = create_task_state(&lineages, task);
	struct start start = {
		.host_root = (u64)READ(current_root(), dentry),
		.host_mounts = kind == LAUNCHER_RUNTIME ? (u64)current_mounts() : 0,
	};
	u64 start_id = unique_number();

	if (!lineage)
		return NULL;
	if (bpf_map_update_elem(&starts, &start_id, &start, BPF_ANY))
		count_loss(LOSS_NO_MEMORY);
	lineage->start_id = start_id;
	lineage->role = ROLE_RUNTIME;
	// Its container will move to a cgroup of its own, which may lie outside the watched one.
	lineage->followed = in_scope(lineage);

	struct scratch *scratch = lineage->followed ? create_task_state(&scratches, task) : NULL;

	if (!scratch)
		return lineage;

	struct text_record *record = start_text(scratch, RECORD_RUNTIME, lineage);

	record->number = kind;
	append_path(record, SLOT_TARGET, current_directory(), NULL);
	append_arguments(record, task);
	submit_text(record, URGENT);
	return lineage;
}

// The runtime itself shows its rootfs before any hook runs, so the kernel needs nothing from Python.
INLINE void rootfs_found(struct task_struct *task, struct lineage *lineage, struct mount *mount,
			 struct dentry *dentry)
{
	struct start *start = start_of(lineage);

	// With the host's root as its rootfs, a container's content cannot be told from the host's.
	if (!start || start->rootfs.dentry || (u64)dentry == start->host_root)
		return;
	start->rootfs = directory_of(dentry);

	struct scratch *scratch = in_scope(lineage) ? create_task_state(&scratches, task) : NULL;

	if (!scratch)
		return;

	struct text_record *record = start_text(scratch, RECORD_ROOTFS, lineage);

	append_object(record, SLOT_TARGET, (u64)mount, (u64)dentry, NULL);
	submit_text(record, UNHURRIED);
}

INLINE bool has_left_host_root(const struct start *start)
{
	return start && (u64)READ(current_root(), dentry) != start->host_root;
}

// Where pivot_root is not possible, the rootfs is moved onto / and entered with chroot.
INLINE bool root_covers_hosts(const struct start *start)
{
	return start && (u64)READ(mount_of(READ(current_root(), mnt)), mnt_mountpoint) == start->host_root &&
	       READ(current_root(), dentry) == READ(READ(current_root(), mnt), mnt_root);
}

// After a pivot_root or chroot. Not every chroot shows a hook's rootfs: one leads to the driver's root.
INLINE void root_switched(struct lineage *lineage, bool pivoted)
{
	struct start *start = start_of(lineage);

	if (lineage->role == ROLE_RUNTIME_CHILD)
		lineage->role = ROLE_INIT;
	else if (is_hook(lineage) && has_left_host_root(start) && !start->rootfs.dentry &&
		 (pivoted || root_covers_hosts(start)))
		start->rootfs = directory_of(READ(current_root(), dentry));
}

INLINE void runtime_child_executed(struct task_struct *task, struct lineage *lineage,
				   struct linux_binprm *program)
{
	struct start *start = start_of(lineage);
	struct path *cwd = current_directory();

	if (is_runc_init(task, program)) {
		lineage->role = ROLE_BOOTSTRAP;
		rootfs_found(task, lineage, mount_of(READ(cwd, mnt)), READ(cwd, dentry));
	} else if (has_left_host_root(start)) { // crun exec
		lineage->role = ROLE_WORKLOAD;
	} else if (launcher_kind(program) != LAUNCHER_RUNTIME) { // not runc's helper for id-mapped mounts
		lineage->role = role_of_runtime_program(program);
		if (start && (u64)current_mounts() != start->host_mounts)
			lineage->stage = STAGE_CREATE_CONTAINER;
	}
}

// Whatever would run inside the container dies before its first instruction. Hooks that clean up do not.
INLINE void hold_back_if_stopped(const struct lineage *lineage)
{
	struct start *start = ENFORCING ? start_of(lineage) : NULL;

	if (start && start->is_stopped && (lineage->role == ROLE_WORKLOAD || lineage->stage != STAGE_RUNTIME))
		bpf_send_signal(SIGKILL);
}

// Returns the task's lineage after an exec, which may be new, or NULL.
INLINE struct lineage *follow_exec(struct task_struct *task, struct lineage *lineage,
				   struct linux_binprm *program)
{
	// Only the host can start a runtime: one that a workload or a hook starts sets no identity.
	if (!lineage || lineage->role == ROLE_NONE) {
		u8 kind = launcher_kind(program);

		if (kind == LAUNCHER_NONE)
			return lineage;
		lineage = start_began(task, kind);
		if (lineage && kind == LAUNCHER_CLI)
			lineage->role = ROLE_HOOK;
		return lineage;
	}
	if (lineage->role == ROLE_RUNTIME_CHILD) {
		runtime_child_executed(task, lineage, program);
	} else if (lineage->role == ROLE_INIT_CHILD) {
		lineage->role = ROLE_HOOK;
		lineage->stage = has_left_host_root(start_of(lineage)) ? STAGE_START_CONTAINER
								       : STAGE_CREATE_CONTAINER;
	} else if (lineage->role == ROLE_INIT) {
		lineage->role = ROLE_WORKLOAD;
	} else {
		return lineage;
	}
	hold_back_if_stopped(lineage);
	return lineage;
}
