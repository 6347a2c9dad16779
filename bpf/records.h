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
};

enum scope { SCOPE_TREE, SCOPE_CGROUP, SCOPE_NODE };

enum loss { LOSS_RING_FULL, LOSS_NO_MEMORY, LOSS_UNRESOLVED, LOSS_COUNT };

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
};

enum text_flag {
	FLAG_PATH_CUT = 1,
	FLAG_ARGUMENTS_CUT = 2,
	FLAG_FIRST_EXEC = 4,
	FLAG_SCRIPT = 8,
};

enum ioctl_flag {
	IOCTL_ARGUMENT_BEFORE = 1,
	IOCTL_BLOCK_BEFORE = 2,
	IOCTL_ARGUMENT_AFTER = 4,
	IOCTL_BLOCK_AFTER = 8,
	IOCTL_RETURNED = 16,
	IOCTL_WRAPPED = 32,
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
};

#define TEXT_CAPACITY 6144
#define STRING_LIMIT 1024

struct text_record {
	struct header header;
	struct lineage lineage;
	u64 number; // by kind: open flags, an address, or the uid
	u32 related_pid; // by kind: the parent or the child
	u16 length;
	u8 origin;
	u8 flags;
	char text[TEXT_CAPACITY + STRING_LIMIT + 8];
};

struct open_record {
	struct header header;
	struct driver_node node;
};

#define ARGUMENT_LIMIT 256
#define BLOCK_LIMIT 512

// `data` holds the argument and the parameter block it points to, as they were at entry, and then
// both again at exit. Each has its place whether or not it could be read; `flags` tells.
struct ioctl_record {
	struct header header;
	struct driver_node node;
	u32 request;
	u32 number; // the escape or UVM command, after unwrapping
	u32 size;
	s32 result;
	u16 argument_length;
	u16 block_length;
	u32 flags;
	u8 data[2 * (ARGUMENT_LIMIT + BLOCK_LIMIT)];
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
