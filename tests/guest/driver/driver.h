// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A stand-in for NVIDIA's driver, for guests only. It has the real device numbers and entry points,
// keeps a tree of objects and answers with real status codes, but drives nothing and moves no data.
#pragma once
#include "calls.h"
#include "common.h"

#define CONTROL_MINOR 255
#define MOST_GPUS 8
#define MOST_POLICIES 8
#define MOST_EXPORTS 512
#define NO_GPU (-1)

#define GPU_NAME "Stand-in GPU"
#define GPU_MEMORY (6ull << 30)
#define PCI_VENDOR 0x10de
#define PCI_DEVICE 0x1eb8

enum {
	ROOT_CLIENT = 0x41,
	SYSTEM_MEMORY = 0x3e,
	REGISTER_APERTURE = 0x3f,
	VIDEO_MEMORY = 0x40,
	CALLERS_PAGES = 0x71,
	DEVICE = 0x80,
	SUBDEVICE = 0x2080,
	BINARY_API = 0x2081,
	PRIVILEGED_BINARY_API = 0x2082,
	VIRTUAL_MEMORY = 0x50a0,
	DEBUGGER = 0x83de,
	VA_SPACE = 0x90f1,
	PROFILER = 0xb2cc,
};
enum { RIGHT_TO_DUPLICATE = 1, RIGHT_TO_DEBUG = 4 };

// What an object is, apart from its place in a tree. A duplicate or an export copies this.
struct content {
	u32 class;
	int gpu; // RM's instance number, which need not be the minor
};

struct object {
	struct list_head link;
	struct object *client, *parent; // a client is its own
	u32 handle;
	struct content content;
	struct policy policies[MOST_POLICIES];
	bool doomed;
	// Of clients only.
	struct opened *owner;
	pid_t tgid;
	kuid_t euid;
};

// An open file of the driver.
struct opened {
	unsigned int minor;
	struct file *control; // set by REGISTER_FD
	struct content *exports;
	bool may_map;
};

// A control whose parameters have been fetched.
struct request {
	struct object *object;
	void *block;
	u32 size;
};

struct control {
	u32 command;
	u32 least_size;
	u32 (*answer)(struct request *request); // without one, the block comes back as it was
};

// entry.c
extern struct mutex driver_lock;
extern unsigned int minors[MOST_GPUS], gpu_count;
extern bool profiling_admin_only;
const char *driver_version(void);
unsigned int driver_branch(void);
struct file *get_driver_file(int fd);
u32 os_memcpy_from_user(void *to, const void __user *from, u32 size);
u32 os_memcpy_to_user(void __user *to, const void *from, u32 size);
u32 fetch(void **block, const void __user *from, u32 size);

// escapes.c
int run_escape(struct opened *caller, u32 escape, void *call, u32 size);

// objects.c
struct object *find_object(u32 client, u32 handle);
u32 reach_object(struct opened *caller, u32 client, u32 handle, struct object **found);
u32 add_client(struct opened *caller, u32 *handle);
u32 add_object(struct object *parent, u32 *handle, struct content content);
u32 free_object(struct opened *caller, u32 client, u32 handle);
void free_clients_of(struct opened *owner);

// allocate.c
u32 allocate(struct opened *caller, struct new_object *new, void __user *parameters);
u32 use_heap(struct opened *caller, struct heap_call *call);

// sharing.c
extern const struct control sharing_controls[];
bool has_right(struct object *client, struct object *object, u32 right);
u32 share(struct object *object, struct policy policy);
u32 duplicate(struct opened *caller, struct dup_call *call);

// controls.c
u32 run_control(struct opened *caller, struct control_call *call);

// system.c
extern const struct control system_controls[];
u32 gpu_id(int gpu);
u8 gpu_bus(int gpu);
void gpu_uuid(int gpu, u8 uuid[16]);
u32 write_uuid(int gpu, u32 flags, u8 *to);

// gpu.c
extern const struct control gpu_controls[];

// xid.c
extern const struct proc_ops xid_operations;

// procfs.c
int add_proc_files(void);
void remove_proc_files(void);
void journal(bool is_uvm, u32 number, u32 target, u32 status);
