// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel fields that the sensor reads. libbpf relocates them by name against the running
// kernel's BTF, so neither their order nor the missing fields matter.
#pragma once
#include "helpers.h"

#define CLONE_PARENT 0x8000
#define CLONE_THREAD 0x10000
#define PROT_EXEC 0x4
#define MAP_ANONYMOUS 0x20
#define O_PATH 0x200000
#define S_IFMT 0170000
#define S_IFCHR 0020000
#define MINOR_BITS 20
#define MNT_INTERNAL 0x4000
#define MNT_NS_INTERNAL ((void *)-22L)
#define CAP_SYS_ADMIN 21
#define MAX_ERRNO 4095

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head { struct list_head *next, *prev; };
struct rb_node { struct rb_node *rb_right; };
struct rb_root { struct rb_node *rb_node; };

struct file_system_type { const char *name; };
struct super_block {
	u32 s_dev;
	unsigned long s_magic;
	struct file_system_type *s_type;
};
struct inode {
	u16 i_mode;
	u32 i_rdev;
	unsigned long i_ino;
	s64 i_size;
	struct super_block *i_sb;
};
struct shmem_inode_info {
	unsigned int seals;
	struct inode vfs_inode;
};
struct qstr { const unsigned char *name; };
struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
};
struct vfsmount {
	struct dentry *mnt_root;
	struct super_block *mnt_sb;
	int mnt_flags;
};
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct mnt_namespace *mnt_ns;
	struct mount *mnt_master;
	int mnt_group_id;
	struct list_head mnt_list;
	struct rb_node mnt_node;
	u64 mnt_id_unique;
};
struct mnt_namespace {
	struct mount *root;
	struct rb_root mounts;
	unsigned int nr_mounts;
};
struct mnt_namespace___listed {
	struct list_head list;
	unsigned int mounts;
};
struct nsproxy { struct mnt_namespace *mnt_ns; };
struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};
struct module { char name[56]; };
struct file_operations { struct module *owner; };
struct file {
	struct file_operations *f_op;
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
	unsigned int f_mode;
};
struct backing_file { struct path user_path; };
struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};
struct files_struct { struct fdtable *fdt; };
struct fs_struct {
	struct path root;
	struct path pwd;
};
struct vm_area_struct { struct file *vm_file; };
struct mm_struct {
	struct file *exe_file;
	unsigned long arg_start, arg_end, env_start, env_end;
};
struct linux_binprm {
	struct file *file;
	const char *filename;
	const char *interp;
	int argc;
};

struct kernfs_node { const char *name; };
struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};
struct cgroup {
	struct cgroup_subsys_state self;
	int level;
	struct kernfs_node *kn;
};
struct css_set { struct cgroup *dfl_cgrp; };

struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid {
	int nr;
	struct pid_namespace *ns;
};
struct pid {
	unsigned int level;
	struct upid numbers[1];
};
typedef struct { int counter; } atomic_t;
struct signal_struct { atomic_t live; };
struct thread_info {
	unsigned long flags;
	u32 status;
};
struct user_namespace { int level; };
typedef struct { u64 val; } kernel_cap_t;
struct cred {
	kernel_cap_t cap_effective;
	struct user_namespace *user_ns;
};
struct task_struct {
	struct cred *cred;
	struct thread_info thread_info;
	int tgid;
	u64 start_boottime;
	char comm[16];
	struct task_struct *group_leader;
	struct task_struct *real_parent;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
	struct nsproxy *nsproxy;
	struct css_set *cgroups;
};

#if defined(TARGET_x86_64)
struct pt_regs { unsigned long di, si, dx, r10, r8, ax, bx, cx, orig_ax, ip, sp; };
#elif defined(TARGET_aarch64)
struct pt_regs {
	u64 regs[31];
	u64 sp, pc, orig_x0;
	s32 syscallno;
};
#else
#error "define TARGET_x86_64 or TARGET_aarch64"
#endif

#pragma clang attribute pop

enum bpf_func_id { BPF_FUNC_find_vma = 180 };
// Linux 5.17 and later.
#define HAS_FIND_VMA __builtin_preserve_enum_value(*(enum bpf_func_id *)BPF_FUNC_find_vma, 0)
