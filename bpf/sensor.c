// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The attach points. Each one filters, then hands over to the layers.
#include "device.h"
#include "driver.h"
#include "enforce.h"
#include "hooks.h"
#include "mounts.h"

char LICENSE[] SEC("license") = "GPL";

// These come first, so that a kernel which refuses them does so quickly. They are fentry programs
// because LSM programs attach without error, and never run, unless the kernel was booted for them.
#define SECURITY_HOOK(name, directory, target, source_directory, source)                             \
	SEC("fentry/security_path_" #name) int on_##name(u64 *context)                               \
	{                                                                                            \
		u64 arguments[4]; /* copied, to be plain numbers for the verifier */                 \
                                                                                                     \
		bpf_probe_read_kernel(arguments, sizeof(arguments), context);                        \
		return change_checked((void *)directory, target, (void *)source_directory, source); \
	}
#define ENTRY_HOOK(name) SECURITY_HOOK(name, arguments[0], arguments[1], 0, 0)
#define PATH_HOOK(name) SECURITY_HOOK(name, arguments[0], (u64)READ((struct path *)arguments[0], dentry), 0, 0)

PATH_HOOK(chown)
ENTRY_HOOK(mkdir)
ENTRY_HOOK(mknod)
ENTRY_HOOK(symlink)
ENTRY_HOOK(unlink)
ENTRY_HOOK(rmdir)
PATH_HOOK(chmod)
PATH_HOOK(truncate)
SECURITY_HOOK(rename, arguments[2], arguments[3], arguments[0], arguments[1])
SECURITY_HOOK(link, arguments[1], arguments[2], arguments[1], arguments[0])

SEC("fentry/security_sb_mount")
int on_mount(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();

	mount_entered(task, task_state(&lineages, task));
	return 0;
}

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
	if (is_hook(lineage) && !(flags & CLONE_THREAD) && in_scope(lineage))
		hook_forked(task, lineage, child);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);

	if (!lineage && settings.scope == SCOPE_TREE)
		return 0;
	thread_program_ended(task);
	libcuda_unmapped(task);
	process_replaced(task);
	lineage = follow_exec(task, lineage, (void *)context[2]);
	if (is_hook(lineage))
		hook_executed(task, lineage, (void *)context[2]);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();

	ioctl_ended(task, false, 0);
	thread_program_ended(task);
	if (task->signal->live.counter)
		return 0;
	libcuda_unmapped(task);
	process_exited(task);
	return 0;
}

GLOBAL int call_entered(u32 number)
{
	struct task_struct *task = bpf_get_current_task_btf();
	bool compat = IS_COMPAT(task);
	u64 arguments[8];

	if (operation_of(number, compat) == OP_MOUNT)
		mount_entered(task, task_state(&lineages, task));
	if (identify_call(number, compat) != CALL_IOCTL || !in_scope(task_state(&lineages, task)))
		return 0;
	read_arguments(bpf_task_pt_regs(task), compat, arguments);
	ioctl_entered(task, file_of_descriptor(task, arguments[0]), arguments[1], arguments[2]);
	return 0;
}

// Every call on the node comes here and to the exit, so both first go by the number alone.
SEC("tp_btf/sys_enter")
int on_syscall_entry(u64 *context)
{
	u32 number = context[1];

	if (may_be_ioctl(number) || number == MOUNT_CALL)
		call_entered(number);
	return 0;
}

// The calls in `signatures` end in functions of their own, since each stack counts towards one limit.
GLOBAL int read_details(u32 number, struct call_details *call)
{
	u64 arguments[8] = {};

	read_arguments(bpf_task_pt_regs(bpf_get_current_task_btf()), false, arguments);
	if (call)
		*call = details_of(number, arguments);
	return arguments[3]; // a mount's flags
}

GLOBAL int changing_call_ended(u32 number, u32 succeeded)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	struct call_details call = {};

	if (!in_scope(lineage))
		return 0;
	read_details(number, &call);
	change_ended(task, lineage, &call, succeeded);
	return 0;
}

GLOBAL int mounting_call_ended(u32 number)
{
	struct call_details call = {};
	u32 flags = read_details(number, &call);

	return mount_ended(&call, flags);
}

GLOBAL int other_call_ended(u32 operation)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	u64 arguments[8] = {};

	if (!lineage)
		return 0;
	read_arguments(bpf_task_pt_regs(task), false, arguments);
	if (operation <= OP_CHROOT)
		root_switched(lineage, operation == OP_PIVOT_ROOT);
	else if (!is_hook(lineage) || !in_scope(lineage))
		return 0;
	else if (operation == OP_SOCKET)
		hook_acted(task, lineage, RECORD_HOOK_SOCKET, arguments[1] << 32 | (u32)arguments[0], 0);
	else if (operation == OP_PTRACE)
		hook_acted(task, lineage, RECORD_HOOK_PTRACE, (u64)OP_PTRACE << 32 | (u32)arguments[0], arguments[1]);
	else
		hook_acted(task, lineage, RECORD_HOOK_PTRACE, (u64)operation << 32, arguments[0]);
	return 0;
}

INLINE void listed_call_ended(u32 number, u32 operation, bool succeeded)
{
	if (operation == OP_NONE)
		return;
	if (operation <= OP_LAST_CHANGE)
		changing_call_ended(number, succeeded);
	else if (succeeded && operation <= OP_UNMOUNT)
		mounting_call_ended(number);
	else if (succeeded)
		other_call_ended(operation);
}

GLOBAL int open_ended(u32 descriptor, u64 name, int directory)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);

	if (!in_scope(lineage))
		return 0;

	struct file *file = file_of_descriptor(task, descriptor);

	if (is_hook(lineage) && file)
		hook_opened(task, lineage, file, name);
	else if (is_hook(lineage)) // another thread has closed it already
		count_loss(LOSS_UNRESOLVED);
	file_opened(task, lineage, file, name, directory);
	driver_opened(task, file);
	return 0;
}

// With a descriptor of -1 this is an mprotect, of whatever is mapped at the address.
GLOBAL int made_executable(u64 address, int descriptor)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);

	if (!in_scope(lineage))
		return 0;

	struct file *file = file_of_descriptor(task, descriptor);

	if (is_hook(lineage) && file)
		hook_mapped(task, lineage, file);
	else if (is_hook(lineage))
		hook_mapped_at(task, lineage, address, NULL);
	if (!file)
		return 0;
	notice_libcuda(task, file);

	struct scratch *scratch = task_state(&scratches, task);

	if (scratch)
		scratch->caller.valid_until = 0;
	return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(u64 *context)
{
	struct pt_regs *regs = (void *)context[0];
	u32 number = SYSCALL_NUMBER(regs);

	if (is_never_watched(number))
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();
	u64 result = context[1], arguments[8];
	bool compat = IS_COMPAT(task);
	bool succeeded = compat ? (u32)result < (u32)-MAX_ERRNO : result < (u64)-MAX_ERRNO;
	enum call call = identify_call(number, compat);

	if (call == CALL_OTHER) {
		listed_call_ended(number, operation_of(number, compat), succeeded);
		return 0;
	}
	if (call == CALL_IOCTL) {
		ioctl_ended(task, true, result);
		return 0;
	}
	if (!succeeded)
		return 0;
	read_arguments(regs, compat, arguments);
	if (call == CALL_OPEN)
		open_ended(result, arguments[0], AT_FDCWD);
	else if (call == CALL_OPENAT)
		open_ended(result, arguments[1], arguments[0]);
	else if (!(arguments[2] & PROT_EXEC) || !arguments[1])
		return 0;
	else if (call == CALL_MPROTECT)
		made_executable(arguments[0], -1);
	else if (!(arguments[3] & MAP_ANONYMOUS))
		made_executable(result, arguments[4]);
	return 0;
}

// Kprobes, since an fentry program would keep the driver from being unloaded. A call's end is still
// taken from the syscall's exit: return probes have a small pool, which sleeping callers can drain.
SEC("kprobe")
int on_driver_call(struct pt_regs *regs)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 file = FIRST_FUNCTION_ARGUMENT(regs), argument = THIRD_FUNCTION_ARGUMENT(regs);

	if (in_scope(task_state(&lineages, task)))
		ioctl_entered(task, (void *)file, SECOND_FUNCTION_ARGUMENT(regs), IS_COMPAT(task) ? (u32)argument : argument);
	return 0;
}

SEC("kprobe")
int on_driver_close(struct pt_regs *regs)
{
	driver_closed((void *)SECOND_FUNCTION_ARGUMENT(regs));
	return 0;
}

SEC("kprobe")
int on_driver_fetch(struct pt_regs *regs)
{
	driver_fetching(FIRST_FUNCTION_ARGUMENT(regs), SECOND_FUNCTION_ARGUMENT(regs), THIRD_FUNCTION_ARGUMENT(regs));
	return 0;
}

SEC("kretprobe")
int on_driver_fetched(struct pt_regs *regs)
{
	driver_fetched(!(u32)FUNCTION_RESULT(regs));
	return 0;
}

SEC("kprobe")
int on_uvm_handler(struct pt_regs *regs)
{
	uvm_handling(FIRST_FUNCTION_ARGUMENT(regs));
	return 0;
}

#include "libcuda.h"

// Puts every shared type into the object's BTF, for Python's layout check.
const struct {
	struct open_record open;
	struct load_record load;
	enum record_kind kind;
	enum scope scope;
	enum loss loss;
	enum topic topic;
	enum call_space call_space;
	enum role role;
	enum stage stage;
	enum launcher launcher;
	enum operation operation;
	enum slot slot;
	enum object_flag object_flag;
	enum origin origin;
	enum node node;
	enum text_tag tag;
	enum text_flag text_flag;
	enum ioctl_flag ioctl_flag;
} shared_types SEC(".rodata") = {};
