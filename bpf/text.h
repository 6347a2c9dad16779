// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Builds the strings of a text_record: resolved paths, cgroups, arguments and loader variables.
#pragma once
#include "core.h"

#define PATH_BUDGET 4608 // PATH_MAX and its tags; the rest is left for the record's other strings
#define STEPS 64 // loops run STEPS x STEPS times at most
#define NAMED_STEPS 2048

INLINE struct text_record *start_text(struct scratch *scratch, enum record_kind kind,
				      const struct lineage *lineage)
{
	struct text_record *record = &scratch->text;

	__builtin_memset(record, 0, offsetof(struct text_record, text));
	fill_header(&record->header, kind);
	if (lineage)
		record->lineage = *lineage;
	return record;
}

INLINE bool submit_text(struct text_record *record, enum urgency urgency)
{
	u64 length = record->length;

	OPAQUE(length);
	if (length > sizeof(record->text))
		return false;
	return submit(record, offsetof(struct text_record, text) + length, urgency);
}

enum memory { KERNEL_MEMORY, USER_MEMORY };

// Returns the bytes read, with the NUL, or 0 if the string is unreadable or the record is full.
GLOBAL int append_string(struct text_record *record, u32 tag, u64 address, u32 memory)
{
	if (!record)
		return 0;

	u64 at = record->length;

	OPAQUE(at);
	if (at >= TEXT_CAPACITY)
		return 0;

	char *to = record->text + at;
	long length = memory == USER_MEMORY ? bpf_probe_read_user_str(to + 1, STRING_LIMIT, address)
					    : bpf_probe_read_kernel_str(to + 1, STRING_LIMIT, (void *)address);

	if (length <= 0)
		return 0;
	to[0] = tag;
	record->length = at + 1 + length;
	return length;
}

INLINE void append_mark(struct text_record *record, enum text_tag tag)
{
	u64 at = record->length;

	OPAQUE(at);
	if (at >= TEXT_CAPACITY)
		return;
	record->text[at] = tag;
	record->text[at + 1] = 0;
	record->length = at + 2;
}

// A directory, held without a reference. The inode number guards against a reused address.
struct directory {
	u64 dentry;
	u64 inode;
};

INLINE struct directory directory_of(struct dentry *dentry)
{
	return (struct directory){ (u64)dentry, READ(READ(dentry, d_inode), i_ino) };
}

INLINE struct mount *mount_of(struct vfsmount *mount)
{
	return (void *)mount - FIELD_OFFSET(struct mount, mnt);
}

struct walk {
	u64 mount, dentry;
	struct directory rootfs;
	u32 steps;
};

// One step towards the root of the mount namespace. Returns true when the walk is over.
// Container content is whatever is reached through the rootfs directory. That holds in every
// mount namespace and covers volumes, where a mount id or a path prefix would not.
GLOBAL int walk_step(struct text_record *record, struct walk *walk)
{
	if (!record || !walk)
		return true;

	struct mount *mount = (void *)walk->mount;
	struct dentry *mount_root = READ(mount, mnt.mnt_root);
	// An image can nest directories without end. Going on by mounts alone still finds a rootfs
	// that is a mount's root, as it is for every createContainer hook.
	bool by_mounts = ++walk->steps > NAMED_STEPS;
	struct dentry *dentry = by_mounts ? mount_root : (void *)walk->dentry;

	if ((u64)dentry == walk->rootfs.dentry && record->origin != ORIGIN_CONTAINER &&
	    directory_of(dentry).inode == walk->rootfs.inode) {
		record->origin = ORIGIN_CONTAINER;
		append_mark(record, TEXT_ROOTFS);
	}
	if (dentry == mount_root) {
		struct mount *parent = READ(mount, mnt_parent);

		if (parent != mount) {
			walk->dentry = (u64)READ(mount, mnt_mountpoint);
			walk->mount = (u64)parent;
			return false;
		}
		if (record->origin == ORIGIN_UNKNOWN && walk->rootfs.dentry && !by_mounts)
			record->origin = ORIGIN_HOST;
		return true;
	}
	if (record->length >= PATH_BUDGET ||
	    !append_string(record, TEXT_PATH, (u64)READ(dentry, d_name.name), KERNEL_MEMORY))
		record->flags |= FLAG_PATH_CUT;

	walk->dentry = (u64)READ(dentry, d_parent);
	if (walk->dentry != (u64)dentry)
		return false;
	if (walk->steps == 1) // a memfd, pipe or socket
		record->origin = ORIGIN_ANONYMOUS;
	return true;
}

GLOBAL int walk_steps(struct text_record *record, struct walk *walk)
{
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (walk_step(record, walk))
			return true;
	return false;
}

// Appends the components of a struct path and sets the record's origin. `rootfs` may be NULL.
GLOBAL int append_path(struct text_record *record, u64 path_address, struct directory *rootfs)
{
	struct path *path = (void *)path_address;
	struct walk walk = { (u64)mount_of(READ(path, mnt)), (u64)READ(path, dentry) };

	if (!record || !walk.dentry)
		return 0;
	if (rootfs)
		walk.rootfs = *rootfs;

	int over = false;

	NO_UNROLL
	for (int i = 0; i < STEPS && !over; i++)
		over = walk_steps(record, &walk);
	if (walk.steps > NAMED_STEPS)
		record->flags |= FLAG_PATH_CUT;
	return 0;
}

// The path that a file was opened by. From Linux 6.7 a mapping of an overlay file holds the
// layer's file, on a private mount, and keeps the overlay's path beside it.
INLINE u64 path_of_file(struct file *file)
{
	if (FIELD_EXISTS(struct backing_file, user_path)) {
		struct mount *mount = mount_of(READ(file, f_path.mnt));

		if (READ(mount, mnt_ns) == MNT_NS_INTERNAL && !(READ(mount, mnt.mnt_flags) & MNT_INTERNAL))
			return (u64)file + FIELD_OFFSET(struct backing_file, user_path);
	}
	return (u64)file + FIELD_OFFSET(struct file, f_path);
}

#define CGROUP_STEPS 256
#define CGROUP_NAMED_LEVELS 16

// Only the levels near the root are named: a workload may own, and name, those below its own.
GLOBAL int append_cgroup(struct text_record *record, u64 cgroup_address)
{
	struct cgroup *cgroup = (void *)cgroup_address;

	NO_UNROLL
	for (int i = 0; i < CGROUP_STEPS && READ(cgroup, level) > CGROUP_NAMED_LEVELS; i++)
		cgroup = READ(READ(cgroup, self.parent), cgroup);
	NO_UNROLL
	for (int i = 0; i < CGROUP_NAMED_LEVELS && READ(cgroup, level) > 0; i++) {
		append_string(record, TEXT_CGROUP, (u64)READ(READ(cgroup, kn), name), KERNEL_MEMORY);
		cgroup = READ(READ(cgroup, self.parent), cgroup);
	}
	return 0;
}

// A cursor over the argument or environment strings of a new program.
struct strings {
	u64 at, end;
	u32 tag;
	u32 inside_string;
};

INLINE bool is_loader_variable(u64 address)
{
	char name[16] = {};

	bpf_probe_read_user_str(name, sizeof(name), address);
	return STARTS_WITH(name, "LD_PRELOAD=") || STARTS_WITH(name, "LD_AUDIT=") ||
	       STARTS_WITH(name, "LD_LIBRARY_PATH") || STARTS_WITH(name, "GCONV_PATH=");
}

// Takes the next string, or the next piece of a long one. Returns true at the end.
GLOBAL int strings_step(struct text_record *record, struct strings *strings)
{
	if (!record || !strings || strings->at >= strings->end)
		return true;

	// Environments hold secrets: all but the loader's variables are measured and taken back.
	bool keep = !strings->inside_string &&
		    (strings->tag == TEXT_ARGUMENT || is_loader_variable(strings->at));
	u16 length_before = record->length;
	int length = append_string(record, strings->tag, strings->at, USER_MEMORY);

	if (!keep)
		record->length = length_before;
	strings->inside_string = length == STRING_LIMIT;
	strings->at += length - strings->inside_string;
	return length == 0;
}

GLOBAL int strings_steps(struct text_record *record, struct strings *strings)
{
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (strings_step(record, strings))
			return true;
	return false;
}

// Returns false if some were left out.
GLOBAL int append_strings(struct text_record *record, u32 tag, u64 start, u64 end)
{
	struct strings strings = { start, end, tag };

	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (strings_steps(record, &strings))
			break;
	return strings.at >= end;
}

INLINE void append_arguments(struct text_record *record, struct task_struct *task)
{
	if (!append_strings(record, TEXT_ARGUMENT, task->mm->arg_start, task->mm->arg_end))
		record->flags |= FLAG_ARGUMENTS_CUT;
}
