// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Everything that the kernel and Python exchange. src/gpuwarden/sensor/layouts.py mirrors this
// file, and is checked against the compiled object's BTF at every start.
#pragma once
#include "helpers.h"

enum record_kind {
	RECORD_PROCESS = 1,
	RECORD_PROCESS_EXIT,
	RECORD_RUNTIME,
	RECORD_ROOTFS,
	RECORD_HOOK_EXEC,
	RECORD_HOOK_MAP,
	RECORD_HOOK_OPEN,
	RECORD_DRIVER_OPEN,
	RECORD_IOCTL,
	RECORD_LIBCUDA_MAP,
	RECORD_LIBCUDA_FORK,
	RECORD_MODULE_LOAD,
	RECORD_CHANGE,
	RECORD_HOOK_FORK,
	RECORD_HOOK_SOCKET,
	RECORD_HOOK_PTRACE,
	RECORD_DRIVER_CLOSE,
	RECORD_REPEATS,
	RECORD_FLOOD,
	RECORD_IMAGE_SOURCE,
	RECORD_LIBCUDA_CALL,
	RECORD_KERNEL_NAME,
	RECORD_KERNEL_ALIAS,
};

enum scope { SCOPE_TREE, SCOPE_CGROUP, SCOPE_NODE };

enum loss {
	LOSS_RING_FULL,
	LOSS_RING_FULL_CALLS,
	LOSS_OVER_BUDGET,
	LOSS_OVER_BUDGET_CALLS,
	LOSS_NO_MEMORY,
	LOSS_UNRESOLVED,
	LOSS_COUNT,
};

// What a record is about, as far as budgets care. Below FIRST_LISTED, it is a record_kind.
enum topic {
	TOPIC_FIRMWARE_ADMIN = 60,
	TOPIC_FORGED,
	TOPIC_BLOCKED,
	TOPIC_FIRST_LISTED = 64,
	TOPIC_COUNT = 1024,
};

// The upper half of a key in `notable_calls`.
enum call_space { SPACE_ESCAPE, SPACE_UVM, SPACE_CLASS, SPACE_CONTROL };

enum role {
	ROLE_NONE,
	ROLE_LAUNCHER, // gpuwarden itself, while it starts the command of `run`
	ROLE_RUNTIME,
	ROLE_RUNTIME_CHILD,
	ROLE_BOOTSTRAP, // `runc init`, before it clones into the container's namespaces
	ROLE_INIT,
	ROLE_INIT_CHILD,
	ROLE_HOOK,
	ROLE_WORKLOAD,
};

// What starts a lineage: a container runtime, or nvidia-container-cli with none above it.
enum launcher { LAUNCHER_NONE, LAUNCHER_RUNTIME, LAUNCHER_CLI };

enum operation {
	OP_NONE,
	OP_WRITE,
	OP_CREATE,
	OP_TRUNCATE,
	OP_MKDIR,
	OP_MKNOD,
	OP_SYMLINK,
	OP_LINK,
	OP_RENAME,
	OP_REMOVE,
	OP_CHMOD,
	OP_CHOWN,
	OP_MOUNT,
	OP_BIND,
	OP_MOVE_MOUNT,
	OP_MOVE,
	OP_UNMOUNT,
	OP_PIVOT_ROOT,
	OP_CHROOT,
	OP_SOCKET,
	OP_PTRACE,
	OP_READ_PROCESS,
	OP_WRITE_PROCESS,
};
#define OP_LAST_CHANGE OP_CHOWN

enum stage { STAGE_RUNTIME, STAGE_CREATE_CONTAINER, STAGE_START_CONTAINER };

enum origin { ORIGIN_UNKNOWN, ORIGIN_HOST, ORIGIN_CONTAINER, ORIGIN_ANONYMOUS };

enum node { NODE_NONE, NODE_CONTROL, NODE_GPU, NODE_UVM, NODE_UVM_TOOLS };

// A record's text is a run of NUL-terminated strings, each led by one of these bytes.
// Paths and cgroups come as one string per component, leaf first.
enum text_tag {
	TEXT_PATH = 1,
	TEXT_ROOTFS, // the path walk passed the container's rootfs here
	TEXT_CGROUP,
	TEXT_COMM,
	TEXT_REQUESTED,
	TEXT_ARGUMENT,
	TEXT_VARIABLE,
	TEXT_NAME, // to be looked up from the object before it
	TEXT_OBJECT, // plus a slot: the filesystem's type, followed by that object's path
};

enum text_flag {
	FLAG_KEEPS_LINK = 1,
	FLAG_ARGUMENTS_CUT = 2,
	FLAG_FIRST_EXEC = 4,
	FLAG_SCRIPT = 8,
	FLAG_HOST_NAMESPACE = 16,
	FLAG_PART = 32,
};

enum slot { SLOT_TARGET, SLOT_SOURCE, SLOT_TARGET_BASE, SLOT_SOURCE_BASE, SLOT_ROOT, SLOT_COUNT };

enum object_flag {
	OBJECT_PRESENT = 1,
	OBJECT_PATH_CUT = 2,
	OBJECT_NAMELESS = 4,
	OBJECT_SEALED = 8,
	OBJECT_BIND_LOST = 16, // the record that said whose file was bound here
};

enum ioctl_flag {
	IOCTL_ARGUMENT_BEFORE = 1,
	IOCTL_BLOCK_BEFORE = 2,
	IOCTL_ARGUMENT_AFTER = 4,
	IOCTL_BLOCK_AFTER = 8,
	IOCTL_RETURNED = 16,
	IOCTL_WRAPPED = 32,
	IOCTL_FROM_LIBCUDA = 64,
	IOCTL_KERNEL_COPY = 128,
	IOCTL_COPIES_DIFFER = 256,
};

struct settings {
	u32 scope;
	u32 own_pid;
	u32 pid_namespace; // inode of the monitor's, or 0 if that is the host's
};

// Kept per thread and copied at every clone. It changes only at clone and exec, where the
// thread is alone in its process or brand new, so the copies never disagree.
struct lineage {
	u64 start_id; // the runtime invocation that this task descends from
	u32 hook_pid;
	u8 role;
	u8 stage;
	u8 followed;
	u8 unused;
};

struct file_id {
	u64 inode;
	u64 device;
};

struct driver_node {
	u32 node;
	u32 minor;
};

struct header {
	u64 time_ns;
	u32 pid;
	u32 kind;
	u32 lane; // the ring that it takes
	u32 place; // in the rare ring: how far the main ring had been written
};

struct short_name {
	char text[32];
};

struct object {
	u64 inode; // 0 for a file that is about to be made
	u64 parent_inode;
	u64 size;
	u32 device;
	u16 mode;
	u8 origin;
	u8 flags;
};

// Recent kernels give a task 8 KiB of storage at most, so longer text is sent ahead in parts.
#define TEXT_CAPACITY 3328
#define TEXT_LIMIT 32768
#define STRING_LIMIT 4096

struct text_record {
	struct header header;
	struct lineage lineage;
	u64 number; // by kind: open flags, a socket, a request, a launcher, or credentials
	u64 sent_ahead; // bytes of text
	u32 related_pid; // by kind: the parent, a child or a traced process
	u16 length;
	u8 operation;
	u8 flags;
	struct object objects[SLOT_COUNT];
	char text[TEXT_CAPACITY + STRING_LIMIT + 8];
};

// Also that of a close.
struct open_record {
	struct header header;
	struct driver_node node;
	u64 file;
	u64 verdict;
};

#define ARGUMENT_LIMIT 256
#define BLOCK_LIMIT 512

// `data` holds the argument and the parameter block it points to, as they were at entry, and then
// both again at exit. Each has its place whether or not it could be read; `flags` tells.
struct ioctl_record {
	struct header header;
	struct driver_node node;
	u64 file, named_file;
	u32 request;
	u32 number; // the escape or UVM command, after unwrapping
	u32 size;
	s32 result;
	u16 argument_length;
	u16 block_length;
	u32 flags;
	u64 verdict;
	u64 fold; // a table's number plus a slot, where repeats of this call will be counted; or 0
	u8 data[2 * (ARGUMENT_LIMIT + BLOCK_LIMIT) + 8];
};

#define FOLD_SLOTS 64

// The start of a table of folded calls. It is sent when the table is closed.
struct repeats_record {
	struct header header; // with the time of the latest
	u64 table;
	u32 counts[FOLD_SLOTS];
};

struct load_record {
	struct header header;
	u64 address;
	u32 probe; // its cookie
	u32 thread;
};

#define PAGE_SIZE 4096

// Belongs to the load_record with the same time and thread, which follows its last chunk.
struct image_chunk {
	u64 time_ns;
	u32 thread;
	u32 offset;
	u8 data[PAGE_SIZE + 8];
};
