// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The attach points. Each one filters, then hands over to the layers.
#include "device.h"
#include "driver.h"
#include "hooks.h"

char LICENSE[] SEC("license") = "GPL";

SEC("tp_btf/task_newtask")
int on_clone(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf(), *child = (void *)context[0];
	struct lineage *lineage = task_state(&lineages, task);
	u64 flags = context[1];

	if (!(flags & CLONE_THREAD))
		pass_libcuda_on(task, child);
	if (!lineage)
		return 0;

	struct lineage *inherited = create_task_state(&lineages, child);

	if (!inherited)
		return 0;
	if (lineage->role == ROLE_LAUNCHER) {
		inherited->followed = !(flags & CLONE_THREAD);
		return 0;
	}
	*inherited = *lineage;
	inherited->role = role_of_child(lineage->role, flags);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);

	if (!lineage && settings.scope == SCOPE_TREE)
		return 0;
	libcuda_unmapped(task);
	process_replaced(task);
	follow_exec(task, lineage, (void *)context[2]);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();

	ioctl_ended(task, false, 0);
	if (task->signal->live.counter)
		return 0;
	libcuda_unmapped(task);
	process_exited(task);
	return 0;
}

SEC("tp_btf/sys_enter")
int on_syscall_entry(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	bool compat = IS_COMPAT(task);
	u64 arguments[5];

	if (identify_call(context[1], compat) != CALL_IOCTL || !in_scope(task_state(&lineages, task)))
		return 0;
	read_arguments((void *)context[0], compat, arguments);
	ioctl_entered(task, arguments[0], arguments[1], arguments[2]);
	return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (void *)context[0];
	u64 result = context[1], arguments[5];
	bool compat = IS_COMPAT(task);
	enum call call = identify_call(SYSCALL_NUMBER(regs), compat);

	if (call == CALL_OTHER)
		return 0;
	if (call == CALL_IOCTL) {
		ioctl_ended(task, true, result);
		return 0;
	}
	if (compat ? (u32)result >= (u32)-MAX_ERRNO : result >= (u64)-MAX_ERRNO)
		return 0;
	read_arguments(regs, compat, arguments);

	bool is_open = call == CALL_OPEN || call == CALL_OPENAT;

	if (!is_open && (!(arguments[2] & PROT_EXEC) || (call == CALL_MMAP && arguments[3] & MAP_ANONYMOUS)))
		return 0;

	struct lineage *lineage = task_state(&lineages, task);

	if (!in_scope(lineage))
		return 0;
	if (lineage && lineage->role != ROLE_HOOK)
		lineage = NULL;
	if (call == CALL_MPROTECT) {
		if (lineage && arguments[1])
			hook_mapped_at(task, lineage, arguments[0], NULL);
		return 0;
	}

	struct file *file = file_of_descriptor(task, is_open ? result : arguments[4]);

	if (!file) { // another thread has closed it already
		if (lineage)
			count_loss(LOSS_UNRESOLVED);
	} else if (is_open) {
		if (lineage)
			hook_opened(task, lineage, file, call == CALL_OPENAT ? arguments[1] : arguments[0]);
		driver_opened(task, file);
	} else {
		if (lineage)
			hook_mapped(task, lineage, file);
		notice_libcuda(task, file, result);
	}
	return 0;
}

// Python loads one of these two. The first needs Linux 6.0, and can read pages not yet resident.
SEC("uprobe.s")
int on_module_load(struct pt_regs *regs)
{
	return module_loading(regs, true);
}

SEC("uprobe")
int on_module_load_resident(struct pt_regs *regs)
{
	return module_loading(regs, false);
}

// Puts every shared type into the object's BTF, for Python's layout check.
const struct {
	struct open_record open;
	struct load_record load;
	enum record_kind kind;
	enum scope scope;
	enum loss loss;
	enum role role;
	enum stage stage;
	enum origin origin;
	enum node node;
	enum text_tag tag;
	enum text_flag text_flag;
	enum ioctl_flag ioctl_flag;
} shared_types SEC(".rodata") = {};
