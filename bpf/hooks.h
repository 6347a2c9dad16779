// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The hooks layer: tells runc's hooks from its other children by lineage, and reports what they do.
//
//   runc (RUNTIME) --fork--> RUNTIME_CHILD --exec--> HOOK            prestart, createRuntime, post*
//                                 '--exec "init"--> BOOTSTRAP
//   BOOTSTRAP --clone(CLONE_PARENT)--> INIT --exec--> WORKLOAD
//                                       '--fork--> INIT_CHILD --exec--> HOOK   create-, startContainer
#pragma once
#include "arch.h"
#include "process.h"

// One invocation of a runtime, shared by all of its descendants.
struct start {
	u64 host_root;
	struct directory rootfs;
};

TABLE(runtimes, HASH, 64, struct file_id, u8);
TABLE(starts, LRU_HASH, 8192, u64, struct start);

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

INLINE struct directory *rootfs_of(const struct lineage *lineage)
{
	u64 start_id = lineage->start_id;
	struct start *start = bpf_map_lookup_elem(&starts, &start_id);

	return start ? &start->rootfs : NULL;
}

INLINE bool is_runtime(struct linux_binprm *program)
{
	struct inode *inode = program->file->f_inode;
	struct file_id id = { inode->i_ino, inode->i_sb->s_dev };

	return bpf_map_lookup_elem(&runtimes, &id);
}

// runc starts its init as /proc/self/exe or /proc/self/fd/N, with the one argument "init".
INLINE bool is_runc_init(struct task_struct *task, struct linux_binprm *program)
{
	char name[12] = {}, last[6] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), program->filename);
	bpf_probe_read_user(last, sizeof(last), task->mm->arg_end - sizeof(last));
	return program->argc == 2 && STARTS_WITH(name, "/proc/self/") && STARTS_WITH(last, "\0init\0");
}

INLINE struct fs_struct *current_fs(void)
{
	return READ((struct task_struct *)bpf_get_current_task(), fs);
}

INLINE struct text_record *describe_cwd(struct task_struct *task, struct lineage *lineage,
					enum record_kind kind)
{
	struct scratch *scratch = in_scope(lineage) ? begin_record(task) : NULL;

	if (!scratch)
		return NULL;

	struct text_record *record = start_text(scratch, kind, lineage);

	append_path(record, (u64)current_fs() + FIELD_OFFSET(struct fs_struct, pwd), NULL);
	return record;
}

INLINE void runtime_started(struct task_struct *task)
{
	struct lineage *lineage = create_task_state(&lineages, task);
	struct start start = { .host_root = (u64)READ(current_fs(), root.dentry) };
	// The low bits keep apart two runtimes that start in the same nanosecond.
	u64 start_id = bpf_ktime_get_boot_ns() << 12 | (task->tgid & 0xfff);

	if (!lineage)
		return;
	if (bpf_map_update_elem(&starts, &start_id, &start, BPF_ANY))
		count_loss(LOSS_NO_MEMORY);
	lineage->start_id = start_id;
	lineage->role = ROLE_RUNTIME;
	// Its container will move to a cgroup of its own, which may lie outside the watched one.
	lineage->followed = in_scope(lineage);

	struct text_record *record = describe_cwd(task, lineage, RECORD_RUNTIME);

	if (!record)
		return;
	append_arguments(record, task);
	submit_text(record, URGENT);
}

// runc starts its init in the rootfs, before any hook, so the kernel needs nothing from Python.
INLINE void init_started(struct task_struct *task, struct lineage *lineage)
{
	u64 start_id = lineage->start_id;
	struct start *start = bpf_map_lookup_elem(&starts, &start_id);
	struct dentry *cwd = READ(current_fs(), pwd.dentry);

	lineage->role = ROLE_BOOTSTRAP;
	// With the host's root as its rootfs, a container's content cannot be told from the host's.
	if (start && (u64)cwd != start->host_root)
		start->rootfs = directory_of(cwd);

	struct text_record *record = describe_cwd(task, lineage, RECORD_ROOTFS);

	if (record)
		submit_text(record, UNHURRIED);
}

INLINE u8 stage_of_init_child(const struct lineage *lineage)
{
	u64 start_id = lineage->start_id;
	struct start *start = bpf_map_lookup_elem(&starts, &start_id);
	bool switched_root = start && (u64)READ(current_fs(), root.dentry) != start->host_root;

	return switched_root ? STAGE_START_CONTAINER : STAGE_CREATE_CONTAINER;
}

INLINE struct text_record *describe_file(struct task_struct *task, struct lineage *lineage,
					 enum record_kind kind, struct file *file)
{
	struct scratch *scratch = begin_record(task);

	if (!scratch)
		return NULL;

	struct text_record *record = start_text(scratch, kind, lineage);

	append_path(record, path_of_file(file), rootfs_of(lineage));
	return record;
}

INLINE void hook_mapped(struct task_struct *task, struct lineage *lineage, struct file *file)
{
	struct text_record *record = describe_file(task, lineage, RECORD_HOOK_MAP, file);

	if (record)
		submit_text(record, UNHURRIED);
}

static long take_mapped_file(struct task_struct *task, struct vm_area_struct *area, struct file **file)
{
	*file = READ(area, vm_file);
	return 0;
}

// For code that becomes executable without a descriptor: by mprotect, or as an ELF interpreter.
INLINE void hook_mapped_at(struct task_struct *task, struct lineage *lineage, u64 address,
			   struct file *reported_already)
{
	struct file *file = NULL;

	if (!HAS_FIND_VMA)
		return;
	if (bpf_find_vma(task, address, take_mapped_file, &file, 0))
		count_loss(LOSS_UNRESOLVED);
	if (!file)
		return;
	if (reported_already && READ((struct path *)path_of_file(file), dentry) ==
					READ(reported_already, f_path.dentry))
		return;
	hook_mapped(task, lineage, file);
}

INLINE void hook_opened(struct task_struct *task, struct lineage *lineage, struct file *file,
			u64 requested)
{
	struct text_record *record = describe_file(task, lineage, RECORD_HOOK_OPEN, file);

	if (!record)
		return;
	record->number = READ(file, f_flags);
	append_string(record, TEXT_REQUESTED, requested, USER_MEMORY);
	submit_text(record, UNHURRIED);
}

INLINE void hook_executed(struct task_struct *task, struct lineage *lineage,
			  struct linux_binprm *program, u8 flags)
{
	struct file *file = READ(program, file);
	const char *requested = READ(program, filename);
	struct text_record *record = describe_file(task, lineage, RECORD_HOOK_EXEC, file);

	if (!record)
		return;
	record->flags |= flags | (READ(program, interp) != requested ? FLAG_SCRIPT : 0);
	append_string(record, TEXT_REQUESTED, (u64)requested, KERNEL_MEMORY);
	append_strings(record, TEXT_VARIABLE, task->mm->env_start, task->mm->env_end);
	append_arguments(record, task);
	submit_text(record, UNHURRIED);
	hook_mapped_at(task, lineage, INSTRUCTION_POINTER(bpf_task_pt_regs(task)), file);
}

INLINE void follow_exec(struct task_struct *task, struct lineage *lineage, struct linux_binprm *program)
{
	u8 flags = 0;

	// Only the host can start a runtime: one that a workload or a hook starts sets no identity.
	if (!lineage || lineage->role == ROLE_NONE) {
		if (is_runtime(program))
			runtime_started(task);
		return;
	}
	switch (lineage->role) {
	case ROLE_INIT:
		lineage->role = ROLE_WORKLOAD;
		return;
	case ROLE_RUNTIME_CHILD:
		if (is_runc_init(task, program)) {
			init_started(task, lineage);
			return;
		}
		if (is_runtime(program)) // runc's helper for id-mapped mounts
			return;
		lineage->stage = STAGE_RUNTIME;
		break;
	case ROLE_INIT_CHILD:
		lineage->stage = stage_of_init_child(lineage);
		break;
	case ROLE_HOOK:
		break;
	default:
		return;
	}
	if (lineage->role != ROLE_HOOK) {
		lineage->role = ROLE_HOOK;
		lineage->hook_pid = visible_pid(bpf_get_current_task());
		flags = FLAG_FIRST_EXEC;
	}
	if (in_scope(lineage))
		hook_executed(task, lineage, program, flags);
}
