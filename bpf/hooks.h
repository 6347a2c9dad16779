// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports what a hook runs, maps and opens, and the processes it makes.
#pragma once
#include "arch.h"
#include "enforce_hooks.h"

INLINE struct text_record *describe_file(struct task_struct *task, struct lineage *lineage,
					 enum record_kind kind, struct file *file)
{
	struct text_record *record = begin_text(task, kind, lineage);
	struct start *start = start_of(lineage);
	struct path *path = path_of_file(file);

	if (!record)
		return NULL;
	append_path(record, SLOT_TARGET, path, start ? &start->rootfs : NULL);
	if (start && start->has_lost_mount && READ(path, dentry) == READ(READ(path, mnt), mnt_root))
		record->objects[SLOT_TARGET].flags |= OBJECT_BIND_LOST;
	return record;
}

INLINE void report_code(struct task_struct *task, struct lineage *lineage, enum record_kind kind,
			struct file *file, u32 verdict)
{
	struct text_record *record = describe_file(task, lineage, kind, file);

	if (!record)
		return;
	record->number = verdict;
	submit_text(record, UNHURRIED);
}

INLINE void hook_mapped(struct task_struct *task, struct lineage *lineage, struct file *file)
{
	u32 verdict = stop_hook(lineage, judge_code(task, lineage, SUBJECT_LIBRARY, file));

	report_code(task, lineage, RECORD_HOOK_MAP, file, verdict);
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
	if (reported_already && READ(path_of_file(file), dentry) == READ(reported_already, f_path.dentry))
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

INLINE void report_exec(struct task_struct *task, struct text_record *record, struct linux_binprm *program, bool first)
{
	const char *requested = READ(program, filename);

	record->flags = (first ? FLAG_FIRST_EXEC : 0) | (READ(program, interp) != requested ? FLAG_SCRIPT : 0);
	append_string(record, TEXT_REQUESTED, (u64)requested, KERNEL_MEMORY);
	append_strings(record, TEXT_VARIABLE, task->mm->env_start, task->mm->env_end);
	append_arguments(record, task);
	submit_text(record, UNHURRIED);
}

INLINE void hook_executed(struct task_struct *task, struct lineage *lineage, struct linux_binprm *program)
{
	bool first = !lineage->hook_pid;

	if (first)
		lineage->hook_pid = visible_pid(bpf_get_current_task());
	if (!in_scope(lineage))
		return;

	struct file *file = READ(program, file);
	const char *requested = READ(program, filename);

	if (first)
		remember_hook(task, lineage, file, requested);

	u32 verdict = stop_hook(lineage, judge_code(task, lineage, first ? SUBJECT_START : SUBJECT_EXEC, file));
	struct text_record *record = describe_file(task, lineage, RECORD_HOOK_EXEC, file);

	if (record) {
		record->number = verdict;
		report_exec(task, record, program, first);
	}
	hook_mapped_at(task, lineage, INSTRUCTION_POINTER(bpf_task_pt_regs(task)), file);
}

// For what numbers alone describe: a socket, a traced process, a child.
INLINE void hook_acted(struct task_struct *task, struct lineage *lineage, enum record_kind kind,
		       u64 number, u32 related_pid)
{
	struct text_record *record = begin_text(task, kind, lineage);

	if (!record)
		return;
	record->number = number;
	record->related_pid = related_pid;
	submit_text(record, UNHURRIED);
}

INLINE void hook_forked(struct task_struct *task, struct lineage *lineage, struct task_struct *child)
{
	expect_exit(child);
	hook_acted(task, lineage, RECORD_HOOK_FORK, 0, visible_pid((u64)READ(child, group_leader)));
}
