// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The programs that deny. None is loaded without --enforce. Each guard exists as an LSM program and
// as an fmod_ret program, which runs even where `bpf` is missing from the kernel's lsm= list.
#pragma once
#include "driver.h"
#include "hooks.h"
#include "mounts.h"

#define PROBE_REQUEST 0x67777072
#define O_TRUNC 01000
#define ROUTE_BITS 0xc000
#define UVM_LAST_MINOR 1

enum reading { RESIDENT_ONLY, MAY_SLEEP };

INLINE bool is_probe(struct task_struct *task)
{
	struct judged_task *judged = task_state(&judged_tasks, task);

	return judged && judged->is_probe;
}

INLINE bool read_caller(void *to, u32 size, u64 from, const enum reading reading)
{
	return !(reading == MAY_SLEEP ? bpf_copy_from_user(to, size, from) : bpf_probe_read_user(to, size, from));
}

// As the driver does: only the request's low byte and size count, and any escape may be wrapped.
INLINE void describe_escape(u32 *answers, u32 request, u64 argument, const enum reading reading)
{
	struct xfer xfer = { request & 0xff, request >> 16 & 0x3fff, argument };
	u32 words[4] = {};

	if (xfer.escape == ESCAPE_XFER && xfer.size == sizeof(xfer)) {
		answers[ASK_WRAPPED] = true;
		if (!read_caller(&xfer, sizeof(xfer), argument, reading)) {
			answers[ASK_UNREADABLE] = UNREADABLE_WRAPPER;
			return;
		}
	}
	answers[ASK_NUMBER] = xfer.escape;
	if (xfer.size >= sizeof(words) && !read_caller(words, sizeof(words), xfer.argument, reading))
		answers[ASK_UNREADABLE] = UNREADABLE_ARGUMENT;
	answers[ASK_CONTROL] = words[2];
	answers[ASK_INTERFACE] = words[2] >> 16;
	answers[ASK_ROUTE] = words[2] & ROUTE_BITS;
	answers[ASK_CLASS] = words[3];
}

INLINE u32 judge_ioctl(struct task_struct *task, struct file *file, u32 request, u64 argument,
		       const enum reading reading)
{
	struct driver_node node;

	if (!identify_node(file, &node) || !has_rules(SUBJECT_IOCTL) || !is_guarded(task_state(&lineages, task)))
		return 0;

	struct facts facts = {};

	facts.answers[ASK_DEVICE] = device_answer(node);
	facts.answers[ASK_UVM] = node.node == NODE_UVM || node.node == NODE_UVM_TOOLS;
	if (facts.answers[ASK_UVM])
		facts.answers[ASK_NUMBER] = request;
	else
		describe_escape(facts.answers, request, argument, reading);
	describe_caller(&facts);
	return decide(&facts, SUBJECT_IOCTL);
}

// Functions of their own, so that the facts are off the stack while a record is made.
GLOBAL int judge_resident_ioctl(u64 file, u32 request, u64 argument)
{
	return judge_ioctl(bpf_get_current_task_btf(), (void *)file, request, argument, RESIDENT_ONLY);
}

GLOBAL int judge_any_ioctl(u64 file, u32 request, u64 argument)
{
	return judge_ioctl(bpf_get_current_task_btf(), (void *)file, request, argument, MAY_SLEEP);
}

INLINE bool denies_ioctl(u64 file, u32 request, u64 argument, const enum reading reading)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (request == PROBE_REQUEST && is_probe(task))
		return true;

	u32 verdict = reading == MAY_SLEEP ? judge_any_ioctl(file, request, argument)
					   : judge_resident_ioctl(file, request, argument);

	if (!verdict)
		return false;
	// The probes on the driver will never see this call.
	leave_verdict(task, verdict | VERDICT_DENIED);
	ioctl_entered(task, (void *)file, request, argument);
	ioctl_ended(task, true, -EPERM);
	leave_verdict(task, 0);
	return true;
}

// Without security hooks. The call still goes ahead, and its caller dies as it returns.
SEC("tp_btf/sys_enter")
int kill_ioctl(u64 *context)
{
	if (!may_be_ioctl(context[1]))
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();
	bool compat = IS_COMPAT(task);
	u64 arguments[8];

	if (identify_call(context[1], compat) != CALL_IOCTL)
		return 0;
	read_arguments((void *)context[0], compat, arguments);
	if ((u32)arguments[1] == PROBE_REQUEST && is_probe(task))
		bpf_send_signal(SIGKILL);

	u32 verdict = killed_for(judge_resident_ioctl((u64)file_of_descriptor(task, arguments[0]), arguments[1], arguments[2]));

	if (verdict)
		leave_verdict(task, verdict);
	return 0;
}

INLINE u32 deny_hook(struct lineage *lineage, u32 verdict)
{
	stop_hook(lineage, verdict);
	return verdict | VERDICT_DENIED;
}

INLINE bool denies_code(enum subject subject, struct file *file)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	u32 verdict = file ? judge_code(task, lineage, subject, file) : 0;

	if (!verdict)
		return false;
	report_code(task, lineage, subject == SUBJECT_EXEC ? RECORD_HOOK_EXEC : RECORD_HOOK_MAP, file,
		    deny_hook(lineage, verdict));
	return true;
}

INLINE bool denies_mapping(struct file *file, u64 protection)
{
	if (!(protection & PROT_EXEC) || !file)
		return false;
	if (is_probe(bpf_get_current_task_btf()))
		return true;
	// A program's own file was judged as it was executed.
	return file != READ(READ(current_task(), mm), exe_file) && denies_code(SUBJECT_LIBRARY, file);
}

INLINE bool denies_change(enum operation operation, u64 directory, u64 target, u64 source_directory, u64 source)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	struct hearing *hearing = hear_change(task, lineage, (void *)directory, (void *)target,
					      (void *)source_directory, (void *)source);
	bool may_exist = hearing && operation == OP_CREATE && !hearing->facts.answers[ASK_FILE_TYPE];

	if (may_exist)
		hearing->facts.answers[ASK_FILE_TYPE] = S_IFREG;

	u32 verdict = judge_change(hearing, operation);

	if (!hearing || !verdict)
		return false;
	// An open with O_CREAT asks before it knows whether the file is there, and on a refusal goes
	// on without O_CREAT. If the file could then be written, the hook has done nothing wrong yet.
	if (may_exist) {
		bool may_write = !judge_change(hearing, OP_WRITE);

		hearing->facts.answers[ASK_FILE_TYPE] = S_IFCHR;
		if (may_write || !judge_change(hearing, OP_WRITE))
			return true;
	}
	verdict = deny_hook(lineage, verdict);

	struct text_record *record = begin_text(task, RECORD_CHANGE, lineage);
	struct directory *rootfs = rootfs_of(lineage);
	struct path *path = (void *)directory;

	if (!record)
		return true;
	record->number = verdict;
	hearing->call.operation = operation;
	append_object(record, SLOT_TARGET, (u64)mount_of(READ(path, mnt)), target ?: (u64)READ(path, dentry), rootfs);
	append_object(record, SLOT_SOURCE, (u64)mount_of(READ((struct path *)source_directory, mnt)), source, rootfs);
	submit_change(record, &hearing->call, rootfs);
	return true;
}

INLINE enum operation running_operation(void)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return operation_of(SYSCALL_NUMBER(bpf_task_pt_regs(task)), IS_COMPAT(task));
}

// This hook also runs inside open, and inside bind, whose socket is no change that rules know.
INLINE bool denies_node(u64 directory, u64 target, u16 mode)
{
	if (running_operation() == OP_MKNOD)
		return denies_change(OP_MKNOD, directory, target, 0, 0);
	return (mode & S_IFMT) == S_IFREG && denies_change(OP_CREATE, directory, target, 0, 0);
}

// A file that is being opened does not have its driver's operations yet, by which UVM is known.
INLINE bool identify_unopened_node(struct file *file, struct driver_node *node)
{
	struct guard_state *state = current_guard_state();
	struct inode *inode = READ(file, f_inode);

	if ((READ(inode, i_mode) & S_IFMT) != S_IFCHR)
		return false;
	return identify_node(file, node) || (state && state->uvm_major && node->minor <= UVM_LAST_MINOR &&
					     READ(inode, i_rdev) >> MINOR_BITS == state->uvm_major);
}

INLINE bool denies_open(struct file *file)
{
	struct driver_node node = {};
	u32 verdict = identify_unopened_node(file, &node) ? judge_open(device_answer(node)) : 0;
	u32 mode = READ(file, f_mode);

	if (verdict) {
		report_open(bpf_get_current_task_btf(), &(struct open_record){ .node = node, .verdict = verdict | VERDICT_DENIED });
		return true;
	}
	if (!(mode & FMODE_WRITE) && !(READ(file, f_flags) & O_TRUNC))
		return false;
	return denies_change(mode & FMODE_CREATED ? OP_CREATE : OP_WRITE, (u64)path_of_file(file), 0, 0, 0);
}

#define GUARD_PROGRAM(section, program, count, denies)                              \
	SEC(section) int program(u64 *context)                                      \
	{                                                                           \
		u64 a[count]; /* copied, to be plain numbers for the verifier */    \
                                                                                    \
		bpf_probe_read_kernel(a, sizeof(a), context);                       \
		return (denies) ? -EPERM : 0;                                       \
	}
#define GUARD_AS(name, lsm_hook, count, denies)                  \
	GUARD_PROGRAM("lsm/" lsm_hook, lsm_##name, count, denies) \
	GUARD_PROGRAM("fmod_ret/security_" #name, fmod_ret_##name, count, denies)
#define GUARD(name, count, denies) GUARD_AS(name, #name, count, denies)

GUARD_PROGRAM("lsm.s/file_ioctl", lsm_sleepable_ioctl, 3, denies_ioctl(a[0], a[1], a[2], MAY_SLEEP))
GUARD(file_ioctl, 3, denies_ioctl(a[0], a[1], a[2], RESIDENT_ONLY))
GUARD(file_ioctl_compat, 3, denies_ioctl(a[0], a[1], (u32)a[2], RESIDENT_ONLY))
GUARD(file_open, 1, denies_open((void *)a[0]))
GUARD(mmap_file, 2, denies_mapping((void *)a[0], a[1]))
GUARD(file_mprotect, 2, denies_mapping(READ((struct vm_area_struct *)a[0], vm_file), a[1]))
GUARD_AS(bprm_check, "bprm_check_security", 1, denies_code(SUBJECT_EXEC, READ((struct linux_binprm *)a[0], file)))
GUARD(path_mknod, 3, denies_node(a[0], a[1], a[2]))
GUARD(path_mkdir, 2, denies_change(OP_MKDIR, a[0], a[1], 0, 0))
GUARD(path_symlink, 2, denies_change(OP_SYMLINK, a[0], a[1], 0, 0))
GUARD(path_unlink, 2, denies_change(OP_REMOVE, a[0], a[1], 0, 0))
GUARD(path_rmdir, 2, denies_change(OP_REMOVE, a[0], a[1], 0, 0))
GUARD(path_chmod, 1, denies_change(OP_CHMOD, a[0], 0, 0, 0))
GUARD(path_chown, 1, denies_change(OP_CHOWN, a[0], 0, 0, 0))
// An open with O_TRUNC comes here too, having been judged as a write.
GUARD(path_truncate, 1, running_operation() == OP_TRUNCATE && denies_change(OP_TRUNCATE, a[0], 0, 0, 0))
GUARD(path_rename, 4, denies_change(OP_RENAME, a[2], a[3], a[0], a[1]))
GUARD(path_link, 3, denies_change(OP_LINK, a[1], a[2], a[1], a[0]))
