// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Judges what a hook runs, writes and mounts. Nothing here needs a record, the ring or Python.
#pragma once
#include "arch.h"
#include "calls.h"
#include "enforce_caller.h"
#include "lineage.h"

#define NAME_ROOM 256
#define FILESYSTEM_ROOM 32
#define HOOK_PATH_ROOM 512
#define S_IFREG 0100000
#define TMPFS_MAGIC 0x01021994
#define PROC_MAGIC 0x9fa0

// Where each text lies. A path is built backwards from the end of its room, and loses its start if
// it is too long. Offset 0 stands for no text.
#define FILESYSTEMS_AT FILESYSTEM_ROOM
#define HOOK_PATH_AT HOOK_PATH_ROOM
#define PATHS_AT TEXT_ROOM
#define REQUESTED_AT (3 * TEXT_ROOM)
#define HEARING_TEXT (4 * TEXT_ROOM)

struct hook_program {
	u32 is_nvidia;
	char path[HOOK_PATH_ROOM];
};

// All that is known of one operation of a hook.
struct hearing {
	struct facts facts;
	struct walk walk;
	struct call_details call;
	u32 path_start, path_floor, name_start;
	char component[NAME_ROOM];
	struct hook_program program;
	char text[HEARING_TEXT + NAME_ROOM];
};

// A hook's pid, or the dentry of a file that a hook has bound, within one start.
struct start_key {
	u64 start_id;
	u64 part;
};

TASK_STORAGE(hearings, struct hearing);
TABLE(hook_programs, LRU_HASH, 1, struct start_key, struct hook_program);
TABLE(bound_files, LRU_HASH, 1, struct start_key, u8);

// Puts one more component in front of the path. Returns true when the walk is over.
GLOBAL int path_step(struct hearing *hearing)
{
	struct dentry *passed = NULL;

	if (!hearing)
		return true;

	bool is_over = climb(&hearing->walk, &passed);

	if (!passed || hearing->walk.flags & OBJECT_PATH_CUT)
		return is_over;

	u64 length = bpf_probe_read_kernel_str(hearing->component, NAME_ROOM, READ(passed, d_name.name)) - 1;
	u64 at = hearing->path_start - length - 1;

	if (hearing->component[0] == '/') // the name of a filesystem's root
		return is_over;
	OPAQUE(length);
	OPAQUE(at);
	if (length >= NAME_ROOM || at >= HEARING_TEXT - 1 || at < hearing->path_floor) {
		hearing->walk.flags |= OBJECT_PATH_CUT;
		return is_over;
	}
	hearing->text[at] = '/';
	bpf_probe_read_kernel(hearing->text + at + 1, length, hearing->component);
	hearing->path_start = at;
	hearing->name_start = hearing->name_start ?: at + 1;
	return is_over;
}

GLOBAL int path_steps(struct hearing *hearing)
{
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (path_step(hearing))
			return true;
	return false;
}

// Fills in the facts about the target or the source, as append_object does for a record.
GLOBAL int describe_object(struct hearing *hearing, u32 is_source, u64 mount, u64 dentry_address)
{
	struct lineage *lineage = task_state(&lineages, bpf_get_current_task_btf());
	struct directory *rootfs = rootfs_of(lineage);
	struct dentry *dentry = (void *)dentry_address;
	u64 which = is_source;

	OPAQUE(which);
	if (!hearing || !lineage || !rootfs || !dentry || which > 1)
		return 0;

	u32 end = PATHS_AT + (which + 1) * TEXT_ROOM - 1, filesystem_at = FILESYSTEMS_AT + which * FILESYSTEM_ROOM;

	hearing->walk = (struct walk){ mount, dentry_address, *rootfs };
	hearing->path_start = end;
	hearing->path_floor = end - TEXT_ROOM + sizeof("/...");
	hearing->name_start = 0;
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (path_steps(hearing))
			break;

	u32 origin = hearing->walk.origin;
	u64 start = hearing->path_start;

	if (hearing->walk.flags & OBJECT_NAMELESS) {
		start++;
	} else if (hearing->walk.flags & OBJECT_PATH_CUT || start == end) {
		bool is_cut = hearing->walk.flags & OBJECT_PATH_CUT;

		start -= is_cut ? 4 : 1;
		OPAQUE(start);
		if (start >= HEARING_TEXT)
			return 0;
		hearing->text[start] = '/';
		if (is_cut)
			__builtin_memset(hearing->text + start + 1, '.', 3);
	}
	// A detached tree can be a copy of any other, and an overlay's layers are no one's yet.
	if (origin == ORIGIN_ANONYMOUS && !(hearing->walk.flags & OBJECT_NAMELESS) &&
	    READ(READ(dentry, d_sb), s_magic) != PROC_MAGIC)
		origin = ORIGIN_UNKNOWN;
	if (origin == ORIGIN_HOST && READ((struct mount *)mount, mnt_ns) == MNT_NS_INTERNAL)
		origin = ORIGIN_UNKNOWN;
	// The host's ldconfig stays the host's where a hook has bound it into the container.
	if (dentry == READ((struct mount *)mount, mnt.mnt_root) &&
	    bpf_map_lookup_elem(&bound_files, &(struct start_key){ lineage->start_id, dentry_address }))
		origin = ORIGIN_UNKNOWN;
	bpf_probe_read_kernel_str(hearing->text + filesystem_at, FILESYSTEM_ROOM, READ(READ(READ(dentry, d_sb), s_type), name));

	u32 *object = hearing->facts.answers + ASK_ORIGIN + which * (ASK_SOURCE_ORIGIN - ASK_ORIGIN);
	u32 *texts = hearing->facts.answers + ASK_PATH + which * (ASK_SOURCE_PATH - ASK_PATH);

	object[0] = origin;
	object[1] = READ(READ(dentry, d_inode), i_mode) & S_IFMT;
	texts[0] = start;
	texts[1] = origin == ORIGIN_ANONYMOUS || !hearing->name_start ? end : hearing->name_start;
	texts[2] = filesystem_at;
	return 0;
}

// Where the running call gave a name.
GLOBAL int take_requested_name(struct hearing *hearing)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = bpf_task_pt_regs(task);
	bool compat = IS_COMPAT(task);
	u32 number = SYSCALL_NUMBER(regs);
	enum call call = identify_call(number, compat);
	u64 arguments[8] = {};

	if (!hearing)
		return 0;
	read_arguments(regs, compat, arguments);
	if (call == CALL_OPEN)
		hearing->call = (struct call_details){ .name = arguments[0], .directory = AT_FDCWD };
	else if (call == CALL_OPENAT)
		hearing->call = (struct call_details){ .name = arguments[1], .directory = arguments[0] };
	else
		hearing->call = details_of(operation_of(number, compat) ? number : 0, arguments);
	if (bpf_probe_read_user_str(hearing->text + REQUESTED_AT, TEXT_ROOM, hearing->call.name) > 0)
		hearing->facts.answers[ASK_REQUESTED] = REQUESTED_AT;
	return 0;
}

// Fills in all but the objects. Returns false where nothing may be denied, as for an unknown rootfs.
GLOBAL int open_hearing(struct hearing *hearing)
{
	struct lineage *lineage = task_state(&lineages, bpf_get_current_task_btf());
	struct directory *rootfs = rootfs_of(lineage);

	if (!hearing || !lineage || !rootfs || !rootfs->dentry)
		return false;

	struct hook_program *program = bpf_map_lookup_elem(&hook_programs, &(struct start_key){ lineage->start_id, lineage->hook_pid });
	u32 *answers = hearing->facts.answers;

	__builtin_memset(&hearing->facts, 0, sizeof(hearing->facts));
	hearing->facts.texts = (u64)hearing->text;
	describe_caller(&hearing->facts);
	answers[ASK_STAGE] = lineage->stage;
	if (program) {
		answers[ASK_VENDOR] = program->is_nvidia;
		answers[ASK_HOOK_PATH] = HOOK_PATH_AT;
		bpf_probe_read_kernel_str(hearing->text + HOOK_PATH_AT, HOOK_PATH_ROOM, program->path);
	}
	return true;
}

// NULL unless the task is a hook whose operation may be denied.
INLINE struct hearing *hearing_for(struct task_struct *task, struct lineage *lineage, enum subject subject)
{
	if (!ENFORCING || !is_hook(lineage) || !lineage->followed || !has_rules(subject))
		return NULL;

	struct hearing *hearing = create_task_state(&hearings, task);

	return hearing && open_hearing(hearing) ? hearing : NULL;
}

INLINE void describe_path(struct hearing *hearing, bool is_source, struct path *path, struct dentry *dentry)
{
	describe_object(hearing, is_source, (u64)mount_of(READ(path, mnt)), (u64)(dentry ?: READ(path, dentry)));
}

// At the exec that makes a process a hook. The graph also knows which names are the toolkit's.
INLINE void remember_hook(struct task_struct *task, struct lineage *lineage, struct file *file, const char *requested)
{
	struct hearing *hearing = ENFORCING ? create_task_state(&hearings, task) : NULL;

	if (!hearing)
		return;
	hearing->facts.texts = (u64)hearing->text;
	describe_path(hearing, false, path_of_file(file), NULL);
	bpf_probe_read_kernel_str(hearing->text + HOOK_PATH_AT, HOOK_PATH_ROOM, requested);
	bpf_probe_read_kernel_str(hearing->program.path, HOOK_PATH_ROOM, requested);
	hearing->facts.answers[ASK_HOOK_PATH] = HOOK_PATH_AT;
	hearing->program.is_nvidia = decide(&hearing->facts, SUBJECT_VENDOR) != 0;
	if (bpf_map_update_elem(&hook_programs, &(struct start_key){ lineage->start_id, lineage->hook_pid }, &hearing->program, BPF_ANY))
		count_loss(LOSS_NO_MEMORY);
}

INLINE u32 judge_code(struct task_struct *task, struct lineage *lineage, enum subject subject, struct file *file)
{
	struct hearing *hearing = hearing_for(task, lineage, subject);

	if (!hearing)
		return 0;
	describe_path(hearing, false, path_of_file(file), NULL);
	return decide(&hearing->facts, subject);
}

// `directory` gives the mount of `target`, or the file itself if that is NULL. The source may be missing.
INLINE struct hearing *hear_change(struct task_struct *task, struct lineage *lineage, struct path *directory,
				   struct dentry *target, struct path *source_directory, struct dentry *source)
{
	struct hearing *hearing = hearing_for(task, lineage, SUBJECT_WRITE);

	if (!hearing)
		return NULL;
	describe_path(hearing, false, directory, target);
	if (source)
		describe_path(hearing, true, source_directory, source);
	take_requested_name(hearing);
	return hearing;
}

INLINE u32 judge_change(struct hearing *hearing, enum operation operation)
{
	if (!hearing)
		return 0;
	hearing->facts.answers[ASK_OPERATION] = operation;
	return decide(&hearing->facts, SUBJECT_WRITE);
}

// A bind's source is the root of the mount as attached, so its path is that within its filesystem.
GLOBAL int judge_mount(u64 mount_address, u32 operation)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct lineage *lineage = task_state(&lineages, task);
	struct mount *mount = (void *)mount_address;
	struct dentry *source = READ(mount, mnt.mnt_root);
	struct hearing *hearing = mount && lineage ? create_task_state(&hearings, task) : NULL;

	if (!hearing || !open_hearing(hearing))
		return 0;

	u32 *answers = hearing->facts.answers;
	u64 magic = READ(READ(source, d_sb), s_magic);
	// move_mount attaches a new filesystem just as it does a copy of an old one's root.
	bool may_be_new = READ(source, d_parent) == source && (magic == TMPFS_MAGIC || magic == PROC_MAGIC);

	describe_object(hearing, false, (u64)READ(mount, mnt_parent), (u64)READ(mount, mnt_mountpoint));
	describe_object(hearing, true, 0, (u64)source);
	take_requested_name(hearing);
	answers[ASK_DEVICE] = READ(READ(source, d_sb), s_dev);
	answers[ASK_OPERATION] = operation == OP_MOUNT ? OP_MOUNT : OP_BIND;
	if (operation == OP_MOUNT) {
		answers[ASK_SOURCE_ORIGIN] = ORIGIN_ANONYMOUS;
	} else if (operation == OP_MOVE_MOUNT && may_be_new) {
		answers[ASK_SOURCE_ORIGIN] = ORIGIN_UNKNOWN;
	} else if (answers[ASK_SOURCE_ORIGIN] != ORIGIN_CONTAINER) {
		answers[ASK_SOURCE_ORIGIN] = ORIGIN_HOST;
		if (answers[ASK_SOURCE_TYPE] == S_IFREG)
			bpf_map_update_elem(&bound_files, &(struct start_key){ lineage->start_id, (u64)source }, &(u8){ true }, BPF_ANY);
	}
	return lineage->followed ? decide(&hearing->facts, SUBJECT_MOUNT) : 0;
}

// A refusal alone would not do: the loader skips a library that it cannot map, and a wrapper may
// ignore its child's death.
INLINE u32 stop_hook(struct lineage *lineage, u32 verdict)
{
	struct start *start = verdict ? start_of(lineage) : NULL;

	if (start)
		start->is_stopped = true;
	return killed_for(verdict);
}
