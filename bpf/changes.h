// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports changes to files: all that a hook makes, and anyone's to what may be the toolkit's.
//
// A security hook, where there is one, begins the record with the objects themselves. The call's
// exit adds the names it was given and where each starts from, which is all that a tracepoint knows.
#pragma once
#include "arch.h"
#include "enforce_hooks.h"

#define SCANNED_NAME 192
#define DESCRIPTOR_DIGITS 7
#define FMODE_WRITE 0x2
#define FMODE_CREATED 0x100000

// The names of the toolkit's programs and folders. Python checks which file it really is.
TABLE(guarded_names, HASH, 256, struct short_name, u8);

INLINE bool has_guarded_name(struct dentry *dentry)
{
	struct short_name name = {};

	bpf_probe_read_kernel_str(name.text, sizeof(name.text), READ(dentry, d_name.name));
	return bpf_map_lookup_elem(&guarded_names, &name);
}

GLOBAL int may_be_guarded(u64 dentry_address)
{
	struct dentry *dentry = (void *)dentry_address;

	return dentry && (has_guarded_name(dentry) || has_guarded_name(READ(dentry, d_parent)));
}

GLOBAL int is_guarded_component(u64 address, u64 length)
{
	struct short_name name = {};

	length = length < sizeof(name.text) ? length : sizeof(name.text) - 1;
	OPAQUE(length);
	if (length >= sizeof(name.text) || bpf_probe_read_user(name.text, length, address))
		return false;
	return bpf_map_lookup_elem(&guarded_names, &name) != NULL;
}

// The struct path that a name is looked up from, or 0, and the rest of the name.
struct lookup {
	u64 name;
	u64 base;
};

GLOBAL int find_base(struct lookup *lookup, int directory)
{
	char start[32] = {};

	if (!lookup)
		return 0;
	bpf_probe_read_user_str(start, sizeof(start), lookup->name);

	// Careful programs act through /proc/self/fd/N, whose meaning is known only here and now.
	u64 digits_at = STARTS_WITH(start, "/proc/self/fd/") ? 14 : STARTS_WITH(start, "/proc/thread-self/fd/") ? 21 : 0;

	if (digits_at) {
		char digits[DESCRIPTOR_DIGITS + 1] = {};
		int count = 0;

		bpf_probe_read_user_str(digits, sizeof(digits), lookup->name + digits_at);
		for (directory = 0; count < DESCRIPTOR_DIGITS && (u8)(digits[count] - '0') < 10; count++)
			directory = 10 * directory + digits[count] - '0';
		lookup->name += digits_at + count;
	} else if (STARTS_WITH(start, "/proc/self/cwd")) {
		directory = AT_FDCWD;
		lookup->name += 14;
	} else if (start[0] == '/') {
		lookup->base = (u64)current_root();
		return 0;
	}
	if (directory == AT_FDCWD) {
		lookup->base = (u64)current_directory();
	} else {
		struct file *file = file_of_descriptor(bpf_get_current_task_btf(), directory);

		lookup->base = file ? (u64)path_of_file(file) : 0;
	}
	return 0;
}

struct scanned_name {
	char text[SCANNED_NAME];
};

// Where the component that ends at `end` begins. Every branch leaves the loop, so that the verifier
// has one path to follow.
GLOBAL int component_start(struct scanned_name *name, u64 end)
{
	NO_UNROLL
	for (u64 i = 1; i <= SCANNED_NAME && name; i++) {
		u64 at = end - i;

		OPAQUE(at);
		if (at >= SCANNED_NAME)
			break;
		if (name->text[at] == '/')
			return at + 1;
	}
	return 0;
}

// Looks at a name's last two components, and at its base if it has fewer.
GLOBAL int may_name_guarded(u64 address, int directory)
{
	struct lookup lookup = { address };
	struct scanned_name name = {};
	long length = bpf_probe_read_user_str(name.text, sizeof(name.text), address) - 1;
	u64 last = component_start(&name, length), previous = component_start(&name, last - 1);

	if (length > 0 && is_guarded_component(address + last, length - last))
		return true;
	if (last > 2)
		return is_guarded_component(address + previous, last - 1 - previous);
	find_base(&lookup, directory);
	return may_be_guarded((u64)READ((struct path *)lookup.base, dentry));
}

// A name follows its base in the record.
INLINE void append_name(struct text_record *record, u32 slot, u64 name, int directory, struct directory *rootfs)
{
	struct lookup lookup = { name };

	find_base(&lookup, directory);
	if (!lookup.base)
		return;
	append_path(record, slot, (void *)lookup.base, rootfs);
	append_string(record, TEXT_NAME, lookup.name, USER_MEMORY);
}

GLOBAL int submit_change(struct text_record *record, struct call_details *call, struct directory *rootfs)
{
	if (!record || !call)
		return 0;
	record->operation = call->operation;
	record->flags |= call->keeps_link ? FLAG_KEEPS_LINK : 0;
	append_path(record, SLOT_ROOT, current_root(), rootfs);
	append_name(record, SLOT_TARGET_BASE, call->name, call->directory, rootfs);
	if (call->source_name)
		append_name(record, SLOT_SOURCE_BASE, call->source_name, call->source_directory, rootfs);
	append_string(record, TEXT_REQUESTED, call->name, USER_MEMORY);
	// A name must be followed before its links change.
	return submit_text(record, URGENT);
}

// Called by the security hooks. `source` may be NULL.
INLINE int change_checked(struct path *directory, u64 target, struct path *source_directory, u64 source)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	u8 operation = operation_of(SYSCALL_NUMBER(bpf_task_pt_regs(task)), IS_COMPAT(task));

	// These hooks also run inside open and bind, whose exits would leave the record pending.
	if (operation == OP_NONE || operation > OP_LAST_CHANGE || !in_scope(lineage))
		return 0;
	if (!is_hook(lineage) && !may_be_guarded(target) && !may_be_guarded(source))
		return 0;

	struct scratch *scratch = begin_record(task);

	if (!scratch)
		return 0;

	struct text_record *record = start_text(scratch, RECORD_CHANGE, lineage);
	struct directory *rootfs = rootfs_of(lineage);

	append_object(record, SLOT_TARGET, (u64)mount_of(READ(directory, mnt)), target, rootfs);
	append_object(record, SLOT_SOURCE, (u64)mount_of(READ(source_directory, mnt)), source, rootfs);
	scratch->change_pending = true;
	return 0;
}

INLINE void change_ended(struct task_struct *task, struct lineage *lineage, struct call_details *call,
			 bool succeeded)
{
	struct scratch *scratch = task_state(&scratches, task);
	struct text_record *record = NULL;

	if (scratch && scratch->change_pending) {
		scratch->change_pending = false;
		record = &scratch->text;
	} else if (succeeded && (is_hook(lineage) || may_name_guarded(call->name, call->directory) ||
				 (call->source_name && may_name_guarded(call->source_name, call->source_directory)))) {
		record = begin_text(task, RECORD_CHANGE, lineage);
	}
	if (record && succeeded)
		submit_change(record, call, rootfs_of(lineage));
}

INLINE void file_opened(struct task_struct *task, struct lineage *lineage, struct file *file, u64 name,
			int directory)
{
	u32 mode = READ(file, f_mode);
	struct call_details call = { name, 0, directory, 0, mode & FMODE_CREATED ? OP_CREATE : OP_WRITE };

	if (!(mode & (FMODE_WRITE | FMODE_CREATED)))
		return;
	if (!is_hook(lineage) && !may_be_guarded((u64)READ(file, f_path.dentry)))
		return;

	struct hearing *hearing = hear_change(task, lineage, path_of_file(file), NULL, NULL, NULL);
	u32 verdict = hearing ? stop_hook(lineage, judge_change(hearing, call.operation)) : 0;
	struct text_record *record = begin_text(task, RECORD_CHANGE, lineage);

	if (!record)
		return;
	record->number = verdict;
	append_path(record, SLOT_TARGET, path_of_file(file), rootfs_of(lineage));
	submit_change(record, &call, rootfs_of(lineage));
}
