// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The driver layer: copies the payload of each ioctl on an NVIDIA device, at entry and at exit.
#pragma once
#include "folds.h"
#include "nodes.h"

#define ESCAPE_ALLOC_MEMORY 0x27
#define ESCAPE_ALLOC_OBJECT 0x28
#define ESCAPE_FREE 0x29
#define ESCAPE_CONTROL 0x2a
#define ESCAPE_ALLOC 0x2b
#define ESCAPE_DUP_OBJECT 0x34
#define ESCAPE_SHARE 0x35
#define ESCAPE_HEAP 0x4a
#define ESCAPE_REGISTER_FD 0xc9
#define ESCAPE_XFER 0xd3
#define ESCAPE_EXPORT_TO_DMABUF 0xd9
#define UVM_INITIALIZE 0x30000001
#define CONTROL_FIRMWARE_ADMIN 0xc000
#define CONTROL_SET_SHARE_POLICY 0xd04
#define CONTROL_SHARE_OBJECT 0xd06
#define CONTROL_EXPORT_OBJECT 0x3d05
#define CONTROL_IMPORT_OBJECT 0x3d06
#define CONTROL_EXPORT_OBJECTS 0x3d0b
#define CONTROL_IMPORT_OBJECTS 0x3d0c
#define ARGUMENT_END 32
#define CONTROL_SIZE 32
#define CALLER_VALID (SECOND / 10000)
#define TOPIC_UNREADABLE (TOPIC_FIRST_LISTED - 1)
_Static_assert(TOPIC_UNREADABLE > TOPIC_BLOCKED, "two topics have one number");

// Sizes that a call does not state, from the ABI table in use.
TABLE(class_sizes, HASH, 1024, u32, u32);
TABLE(uvm_sizes, HASH, 256, u32, u32);
// From a call_space and a number to the topic of a call that no flood may hide.
TABLE(notable_calls, HASH, 2 * TOPIC_COUNT, u64, u32);

struct xfer {
	u32 escape, size;
	u64 argument;
};

// The start that NVOS21, NVOS64 and NVOS54 share.
struct envelope {
	u32 handles[2];
	u32 control;
	u32 class; // of an allocation
	u64 block;
	u32 block_size; // of a control
};

INLINE u32 listed_size(void *table, u32 key)
{
	u32 *size = bpf_map_lookup_elem(table, &key);

	return size ? *size : 0;
}

INLINE bool is_escape(const struct ioctl_record *record)
{
	return record->node.node == NODE_CONTROL || record->node.node == NODE_GPU;
}

// Copies user memory into the record, and sets `flag` if all of it could be read.
INLINE void copy_payload(struct ioctl_record *record, u64 at, u64 address, u64 length, u32 flag)
{
	if (!length)
		return;
	OPAQUE(at);
	OPAQUE(length);
	if (at > 2 * ARGUMENT_LIMIT + BLOCK_LIMIT || length > BLOCK_LIMIT)
		return;
	if (length == CONTROL_SIZE) { // a hardened kernel checks a copy to the stack far more quickly
		u64 words[CONTROL_SIZE / 8], *to = (void *)record->data + at;

		if (bpf_probe_read_user(words, sizeof(words), address))
			return;
#pragma unroll
		for (int i = 0; i < CONTROL_SIZE / 8; i++)
			to[i] = words[i];
	} else if (bpf_probe_read_user(record->data + at, length, address)) {
		return;
	}
	record->flags |= flag;
}

// The driver reads only the low byte and the size of a request, and lets any escape be wrapped.
INLINE void locate_escape(struct scratch *scratch)
{
	struct ioctl_record *record = &scratch->ioctl;
	struct xfer xfer;

	record->number = record->request & 0xff;
	record->size = record->request >> 16 & 0x3fff;
	if (record->number != ESCAPE_XFER || record->size != sizeof(xfer) ||
	    bpf_probe_read_user(&xfer, sizeof(xfer), scratch->argument_address))
		return;
	record->number = xfer.escape;
	record->size = xfer.size;
	record->flags |= IOCTL_WRAPPED;
	scratch->argument_address = xfer.argument;
}

INLINE void locate_block(struct scratch *scratch)
{
	struct ioctl_record *record = &scratch->ioctl;
	struct envelope *envelope = (void *)record->data;
	u32 size;

	if (record->size < sizeof(*envelope) || !envelope->block)
		return;
	if (record->number == ESCAPE_CONTROL)
		size = envelope->block_size;
	else if (record->number == ESCAPE_ALLOC)
		size = listed_size(&class_sizes, envelope->class); // libcuda declares a size of 0
	else
		return;
	scratch->block_address = envelope->block;
	record->block_length = size < BLOCK_LIMIT ? size : BLOCK_LIMIT;
}

// Fills the record's description of the call, and copies the payload to its place for the entry.
GLOBAL int capture_input(struct scratch *scratch)
{
	if (!scratch)
		return 0;

	struct ioctl_record *record = &scratch->ioctl;

	scratch->argument_address = scratch->given_address;
	record->block_length = 0;
	record->flags = 0;
	if (is_escape(record)) {
		locate_escape(scratch);
	} else {
		record->number = record->request;
		record->size = listed_size(&uvm_sizes, record->request);
	}
	record->argument_length = record->size < ARGUMENT_LIMIT ? record->size : ARGUMENT_LIMIT;
	copy_payload(record, 0, scratch->argument_address, record->argument_length, IOCTL_ARGUMENT_BEFORE);
	if (record->size > ARGUMENT_LIMIT) { // the status is among its last fields
		record->block_length = ARGUMENT_END;
		scratch->block_address = scratch->argument_address + record->size - ARGUMENT_END;
	} else if (is_escape(record) && record->flags & IOCTL_ARGUMENT_BEFORE) {
		locate_block(scratch);
	}
	copy_payload(record, record->argument_length, scratch->block_address, record->block_length,
		     IOCTL_BLOCK_BEFORE);
	return 0;
}

INLINE u32 listed_topic(u64 space, u32 number)
{
	u32 *topic = bpf_map_lookup_elem(&notable_calls, &(u64){ space << 32 | number });

	return topic ? *topic : RECORD_IOCTL;
}

GLOBAL int topic_of_call(struct ioctl_record *record)
{
	if (!record)
		return RECORD_IOCTL;

	const struct envelope *envelope = (void *)record->data;
	u32 number = record->number;

	if (record->verdict)
		return TOPIC_BLOCKED;
	if (record->flags & IOCTL_COPIES_DIFFER)
		return TOPIC_FORGED;
	// At entry, this gets the process announced in case the call turns out to matter.
	if (record->argument_length && !(record->flags & (IOCTL_ARGUMENT_BEFORE | IOCTL_ARGUMENT_AFTER)))
		return TOPIC_UNREADABLE;
	if (!is_escape(record))
		return listed_topic(SPACE_UVM, number);
	if (number == ESCAPE_ALLOC || number == ESCAPE_ALLOC_MEMORY || number == ESCAPE_ALLOC_OBJECT)
		return listed_topic(SPACE_CLASS, envelope->class);
	if (number != ESCAPE_CONTROL)
		return listed_topic(SPACE_ESCAPE, number);

	u32 topic = listed_topic(SPACE_CONTROL, envelope->control);
	bool is_for_admins = (envelope->control & CONTROL_FIRMWARE_ADMIN) == CONTROL_FIRMWARE_ADMIN;

	return topic == RECORD_IOCTL && is_for_admins ? TOPIC_FIRMWARE_ADMIN : topic;
}

INLINE void describe_call(struct scratch *scratch, struct driver_node node, u64 file, u32 request, u64 now)
{
	scratch->ioctl.header = (struct header){ now, scratch->caller.pid, RECORD_IOCTL };
	scratch->ioctl.node = node;
	scratch->ioctl.file = file;
	scratch->ioctl.request = request;
	scratch->ioctl.verdict = verdict_on_call();
	capture_input(scratch);
}

// An exec, and any change of user or cgroup, gives a task new objects.
INLINE bool is_same_caller(struct task_struct *task, const struct ioctl_caller *caller, u64 now)
{
	u64 credentials = (u64)task->cred, cgroups = (u64)task->cgroups;

	return now < caller->valid_until && credentials == caller->credentials && cgroups == caller->cgroups;
}

GLOBAL int look_up_caller(struct scratch *scratch, u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);

	if (!scratch)
		return 0;

	struct ioctl_caller *caller = &scratch->caller;

	caller->credentials = (u64)task->cred;
	caller->cgroups = (u64)task->cgroups;
	caller->account = account_number(lineage);
	caller->pid = settings.pid_namespace ? visible_pid(bpf_get_current_task()) : task->tgid;
	caller->is_of_runtime = is_of_runtime(lineage);
	caller->has_libcuda = bpf_map_lookup_elem(&libcuda_users, &(u32){ task->tgid });
	caller->is_announced = is_announced(scratch);
	caller->valid_until = caller->is_announced ? now + CALLER_VALID : 0;
	return 0;
}

// While attach depths change, a call comes here twice. The second replaces the first.
// Every call is captured, whatever its container's budget.
INLINE void ioctl_entered(struct task_struct *task, struct file *file, u32 request, u64 argument)
{
	struct driver_node node;

	if (!identify_node(file, &node))
		return;

	struct scratch *scratch = create_task_state(&scratches, task);
	u64 now = bpf_ktime_get_boot_ns(), number = number_of_file(file);

	if (!scratch)
		return;
	scratch->kernel_block = 0;
	scratch->given_address = argument;
	scratch->ioctl_pending = true;
	if (!is_same_caller(task, &scratch->caller, now))
		look_up_caller(scratch, now);
	if (!scratch->caller.is_announced) { // whether that is worth it may depend on the call
		describe_call(scratch, node, number, request, now);
		scratch->caller.is_announced = announce_process(scratch, topic_of_call(&scratch->ioctl));
	}
	describe_call(scratch, node, number, request, now);
}

INLINE struct scratch *call_in_progress(void)
{
	struct scratch *scratch = task_state(&scratches, bpf_get_current_task_btf());

	return scratch && scratch->ioctl_pending ? scratch : NULL;
}

// Puts the driver's own copy of an input in place of the one that was read from the caller.
GLOBAL int take_kernel_copy(struct scratch *scratch, u64 at, u64 address, u64 length, u32 flag)
{
	OPAQUE(at);
	OPAQUE(length);
	if (!scratch || !length || at > ARGUMENT_LIMIT || length > BLOCK_LIMIT)
		return 0;

	struct ioctl_record *record = &scratch->ioctl;
	u64 before[2] = {}, after[2] = {}, differences = 0;

	NO_UNROLL
	for (u64 i = 0; i < BLOCK_LIMIT; i += sizeof(before)) {
		u64 size = length - i;

		OPAQUE(size);
		if ((s64)size <= 0)
			break;
		if (size > sizeof(before))
			size = sizeof(before);
		bpf_probe_read_kernel(before, size, record->data + at + i);
		bpf_probe_read_kernel(after, size, (void *)address + i);
		differences |= (before[0] ^ after[0]) | (before[1] ^ after[1]);
	}
	if (differences && record->flags & flag)
		record->flags |= IOCTL_COPIES_DIFFER;
	record->flags &= ~flag;
	if (!bpf_probe_read_kernel(record->data + at, length, (void *)address))
		record->flags |= flag | IOCTL_KERNEL_COPY;
	return 0;
}

INLINE void driver_fetching(u64 to, u64 from, u32 size)
{
	struct scratch *scratch = call_in_progress();

	if (scratch) {
		bool is_block = from == scratch->block_address && size >= scratch->ioctl.block_length;

		scratch->kernel_block = is_block && !(scratch->ioctl.flags & IOCTL_KERNEL_COPY) ? to : 0;
	}
}

INLINE void driver_fetched(bool succeeded)
{
	struct scratch *scratch = call_in_progress();

	if (scratch && scratch->kernel_block && succeeded)
		take_kernel_copy(scratch, scratch->ioctl.argument_length, scratch->kernel_block,
				 scratch->ioctl.block_length, IOCTL_BLOCK_BEFORE);
}

// UVM clears the status, one of the last two words, in its own copy before it calls a handler.
INLINE void clear_status_as_uvm_did(struct ioctl_record *record, u64 parameters)
{
	u32 last[2] = { 1, 1 };
	u64 at = (u64)record->argument_length + record->block_length - sizeof(last);

	OPAQUE(at);
	if (at > ARGUMENT_LIMIT + ARGUMENT_END ||
	    bpf_probe_read_kernel(last, sizeof(last), (void *)parameters + record->size - sizeof(last)))
		return;
	for (int i = 0; i < 2; i++)
		if (!last[i])
			__builtin_memset(record->data + at + i * sizeof(u32), 0, sizeof(u32));
}

INLINE void uvm_handling(u64 parameters)
{
	struct scratch *scratch = call_in_progress();

	if (!scratch)
		return;

	struct ioctl_record *record = &scratch->ioctl;

	clear_status_as_uvm_did(record, parameters);
	take_kernel_copy(scratch, 0, parameters, record->argument_length, IOCTL_ARGUMENT_BEFORE);
	take_kernel_copy(scratch, record->argument_length, parameters + record->size - ARGUMENT_END,
			 record->block_length, IOCTL_BLOCK_BEFORE);
}

// Where a call names a descriptor, as an offset into its argument and block, or -1.
INLINE int descriptor_offset(const struct ioctl_record *record)
{
	u32 control = ((const struct envelope *)record->data)->control;

	if (!is_escape(record))
		return -1;
	if (record->number == ESCAPE_REGISTER_FD)
		return 0;
	if (record->number != ESCAPE_CONTROL)
		return -1;
	if (control == CONTROL_EXPORT_OBJECT)
		return record->argument_length + 16;
	if (control == CONTROL_IMPORT_OBJECT || control == CONTROL_EXPORT_OBJECTS || control == CONTROL_IMPORT_OBJECTS)
		return record->argument_length;
	return -1;
}

// Exports and imports meet in a file, whose descriptors differ between their processes.
GLOBAL int number_named_file(struct scratch *scratch)
{
	if (!scratch)
		return 0;

	struct ioctl_record *record = &scratch->ioctl;
	int at = descriptor_offset(record), half = record->argument_length + record->block_length;
	u32 descriptor = -1;
	struct driver_node node;

	if (at < 0 || at + sizeof(descriptor) > half)
		return 0;
	if (!(record->flags & (at ? IOCTL_BLOCK_BEFORE : IOCTL_ARGUMENT_BEFORE)))
		at += half;
	bpf_probe_read_kernel(&descriptor, sizeof(descriptor), record->data + (at & 0x7ff));

	struct file *file = file_of_descriptor(bpf_get_current_task_btf(), descriptor);

	if (identify_node(file, &node))
		record->named_file = number_of_file(file);
	return 0;
}

// Such a call changes what Python knows, so it is never folded.
INLINE bool may_change_objects(const struct ioctl_record *record)
{
	u32 number = record->number, control = ((const struct envelope *)record->data)->control;

	if (record->result < 0)
		return false;
	if (!is_escape(record))
		return number == UVM_INITIALIZE;
	if (number == ESCAPE_CONTROL)
		return record->named_file || control == CONTROL_SET_SHARE_POLICY || control == CONTROL_SHARE_OBJECT;
	return (number >= ESCAPE_ALLOC_MEMORY && number <= ESCAPE_ALLOC) || number == ESCAPE_DUP_OBJECT ||
	       number == ESCAPE_SHARE || number == ESCAPE_HEAP || number == ESCAPE_EXPORT_TO_DMABUF;
}

// Folds the finished call, sends it, or counts it as left out.
GLOBAL int report_ioctl(struct scratch *scratch)
{
	if (!scratch)
		return 0;

	struct ioctl_record *record = &scratch->ioctl;
	u64 owner = scratch->caller.account, now = record->header.time_ns;
	struct account *account = account_of(owner);

	if (!account) {
		count_loss(LOSS_NO_MEMORY);
		return 0;
	}
	// This saves reading the clock again. A call that slept must not meet debts made meanwhile.
	if (now < account->latest)
		now = account->latest;

	bool may_fold = is_busy(scratch, account, now) && scratch->caller.is_announced;

	record->fold = 0;
	if (may_change_objects(record)) {
		__sync_fetch_and_add(&account->changes, 1);
		close_fold_table(scratch);
	} else if (!may_fold) {
		if (scratch->fold_table) // or each thread that was ever busy would keep one
			close_fold_table(scratch);
	} else if (is_worth_comparing(scratch) && fold_call(scratch, account, owner, now)) {
		return 0;
	}

	u32 lane = usual_lane(account, now, scratch->caller.is_of_runtime);

	if (!has_lane(lane) && scratch->caller.is_announced) {
		u32 topic = topic_of_call(record);

		if (!is_routine(topic) && may_overflow(account, now, topic))
			lane = LANE_OVERFLOW;
	} else if (!scratch->caller.is_announced && has_lane(lane)) { // there was no room as the call began
		lane = debt(account->records_paid_at, now) > (s64)BUSY_ACCOUNT ? LANE_OVER_BUDGET : LANE_FULL;
	}

	u64 size = offsetof(struct ioctl_record, data) + 2 * ((u64)record->argument_length + record->block_length);

	charge(account, now, lane, size);
	record->header.lane = lane;
	OPAQUE(size);
	if (size <= sizeof(*record) && send(record, size, UNHURRIED)) {
		if (record->fold)
			note_fold_sent(scratch);
	} else if (lane == LANE_OVER_BUDGET) {
		count_loss(LOSS_OVER_BUDGET_CALLS);
		notice_flood(bpf_get_current_task_btf(), account, now);
	} else {
		count_loss(LOSS_RING_FULL_CALLS);
	}
	return 0;
}

INLINE void thread_program_ended(struct task_struct *task)
{
	close_fold_table(task_state(&scratches, task));
}

// Adds the answer to the pending call. False if there is none.
GLOBAL int finish_ioctl(struct scratch *scratch, u32 returned, long result)
{
	if (!scratch || !scratch->ioctl_pending)
		return 0;
	scratch->ioctl_pending = false;

	struct ioctl_record *record = &scratch->ioctl;

	// A page that was not resident at entry is now, if the driver read it. What is found there
	// locates the rest of the payload, but is no record of the input.
	if (returned && record->argument_length && !(record->flags & IOCTL_ARGUMENT_BEFORE)) {
		capture_input(scratch);
		record->flags &= IOCTL_WRAPPED;
	}

	u64 half = record->argument_length + record->block_length;

	record->result = result;
	record->verdict = verdict_on_call();
	record->named_file = 0;
	if (scratch->caller.has_libcuda)
		record->flags |= IOCTL_FROM_LIBCUDA;
	if (returned) {
		record->flags |= IOCTL_RETURNED;
		copy_payload(record, half, scratch->argument_address, record->argument_length,
			     IOCTL_ARGUMENT_AFTER);
		copy_payload(record, half + record->argument_length, scratch->block_address,
			     record->block_length, IOCTL_BLOCK_AFTER);
		if (descriptor_offset(record) >= 0)
			number_named_file(scratch);
	}
	return true;
}

// Also called for a task that dies inside the call, with `returned` false.
INLINE void ioctl_ended(struct task_struct *task, bool returned, long result)
{
	struct scratch *scratch = task_state(&scratches, task);

	if (finish_ioctl(scratch, returned, result))
		report_ioctl(scratch);
}
