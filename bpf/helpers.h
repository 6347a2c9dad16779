// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The part of the BPF API that the sensor uses, declared here so that a build needs no system headers.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;
typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// The verifier checks a global function once, however often it is called. Long loops are built
// from these, since bpf_loop needs Linux 5.17. Their pointer arguments need a check for NULL.
// Older kernels allow 8 nested calls, and the walk of a changed file's path takes them all.
#define GLOBAL __attribute__((noinline))
#define NO_UNROLL _Pragma("clang loop unroll(disable)")
#define offsetof __builtin_offsetof
// Stops the compiler from dropping or moving a bounds check that the verifier needs to see.
#define OPAQUE(value) asm volatile("" : "+r"(value))

#define MAP_NUMBER(name, number) int(*name)[number]
#define MAP_TYPE(name, type) typeof(type) *name

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};
#define BPF_ANY 0
#define BPF_F_NO_PREALLOC 1
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_AVAIL_DATA 0
#define BPF_RB_NO_WAKEUP 1
#define BPF_RB_FORCE_WAKEUP 2

struct task_struct;
struct pt_regs;

#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number
HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(14, u64, bpf_get_current_pid_tgid, void);
HELPER(15, u64, bpf_get_current_uid_gid, void);
HELPER(35, u64, bpf_get_current_task, void);
HELPER(80, u64, bpf_get_current_cgroup_id, void);
HELPER(109, long, bpf_send_signal, u32 signal);
HELPER(112, long, bpf_probe_read_user, void *to, u32 size, u64 from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, const void *from);
HELPER(114, long, bpf_probe_read_user_str, void *to, u32 size, u64 from);
HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 size, const void *from);
HELPER(123, u64, bpf_get_current_ancestor_cgroup_id, int level);
HELPER(125, u64, bpf_ktime_get_boot_ns, void);
HELPER(130, long, bpf_ringbuf_output, void *ring, void *data, u64 size, u64 flags);
HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
HELPER(148, long, bpf_copy_from_user, void *to, u32 size, u64 from);
HELPER(156, void *, bpf_task_storage_get, void *map, struct task_struct *task, void *value, u64 flags);
HELPER(158, struct task_struct *, bpf_get_current_task_btf, void);
HELPER(174, u64, bpf_get_attach_cookie, void *context);
HELPER(175, struct pt_regs *, bpf_task_pt_regs, struct task_struct *task);
HELPER(180, long, bpf_find_vma, struct task_struct *task, u64 address, void *callback, void *data, u64 flags);

// Reads a field of a kernel struct; zero if the pointer is bad.
#define READ(pointer, field)                                                        \
	({                                                                          \
		typeof((pointer)->field) value_;                                    \
		bpf_probe_read_kernel(&value_, sizeof(value_), &(pointer)->field); \
		value_;                                                             \
	})
#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define FIELD_EXISTS(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)

INLINE bool starts_with(const char *text, const char *prefix, const int length)
{
#pragma unroll
	for (int i = 0; i < length; i++)
		if (text[i] != prefix[i])
			return false;
	return true;
}
#define STARTS_WITH(text, literal) starts_with(text, literal, sizeof(literal) - 1)
