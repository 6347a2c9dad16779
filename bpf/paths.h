// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Describes a file in a text_record: its resolved path, its inode, and whose content it is.
#pragma once
#include "text.h"

#define PATH_BUDGET 4608 // PATH_MAX and its tags
#define NAMED_STEPS 2048
#define SEALED_AGAINST_WRITES 0x18 // F_SEAL_WRITE, F_SEAL_FUTURE_WRITE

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

INLINE struct task_struct *current_task(void)
{
	return (void *)bpf_get_current_task();
}

INLINE struct mnt_namespace *current_mounts(void)
{
	return READ(READ(current_task(), nsproxy), mnt_ns);
}

INLINE struct path *current_root(void)
{
	return (void *)READ(current_task(), fs) + FIELD_OFFSET(struct fs_struct, root);
}

INLINE struct path *current_directory(void)
{
	return (void *)READ(current_task(), fs) + FIELD_OFFSET(struct fs_struct, pwd);
}

struct walk {
	u64 mount, dentry;
	struct directory rootfs;
	u32 steps, text_limit, origin, flags;
};

// Every mount namespace has the same filesystem at its top, and a detached tree has another.
INLINE bool is_attached(struct mount *top)
{
	return READ(top, mnt.mnt_sb) == READ(READ(current_mounts(), root), mnt.mnt_sb);
}

// One step towards the root of the mount namespace. Returns true when the walk is over, and sets
// `passed` if the step adds a name to the path.
// Container content is whatever is reached through the rootfs directory. That holds in every
// mount namespace and covers volumes, where a mount id or a path prefix would not.
INLINE bool climb(struct walk *walk, struct dentry **passed)
{
	struct mount *mount = (void *)walk->mount;
	struct dentry *mount_root = READ(mount, mnt.mnt_root);
	// An image can nest directories without end. Going on by mounts alone still finds a rootfs
	// that is a mount's root, as it is for every createContainer hook.
	bool by_mounts = ++walk->steps > NAMED_STEPS;
	struct dentry *dentry = by_mounts ? mount_root : (void *)walk->dentry;

	if (!dentry)
		return true;
	if ((u64)dentry == walk->rootfs.dentry && directory_of(dentry).inode == walk->rootfs.inode)
		walk->origin = ORIGIN_CONTAINER;
	if (dentry == mount_root) {
		struct mount *parent = READ(mount, mnt_parent);

		if (parent != mount) {
			walk->dentry = (u64)READ(mount, mnt_mountpoint);
			walk->mount = (u64)parent;
			return false;
		}
		if (walk->origin == ORIGIN_CONTAINER)
			return true;
		if (!is_attached(mount))
			walk->origin = ORIGIN_ANONYMOUS;
		else if (walk->rootfs.dentry && !by_mounts)
			walk->origin = ORIGIN_HOST;
		return true;
	}
	*passed = dentry;
	walk->dentry = (u64)READ(dentry, d_parent);
	if (walk->dentry != (u64)dentry)
		return false;
	if (walk->steps == 1 && mount) { // a memfd, pipe or socket
		walk->origin = ORIGIN_ANONYMOUS;
		walk->flags |= OBJECT_NAMELESS;
	}
	return true;
}

GLOBAL int walk_step(struct text_record *record, struct walk *walk)
{
	if (!record || !walk)
		return true;

	struct dentry *passed = NULL;
	bool was_inside = walk->origin == ORIGIN_CONTAINER;
	bool is_over = climb(walk, &passed);

	if (walk->origin == ORIGIN_CONTAINER && !was_inside)
		append_mark(record, TEXT_ROOTFS);
	if (passed && (whole_length(record) >= walk->text_limit ||
		       !append_string(record, TEXT_PATH, (u64)READ(passed, d_name.name), KERNEL_MEMORY)))
		walk->flags |= OBJECT_PATH_CUT;
	return is_over;
}

GLOBAL int walk_steps(struct text_record *record, struct walk *walk)
{
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (walk_step(record, walk))
			return true;
	return false;
}

// Meaningful only for a memfd.
INLINE bool is_sealed(struct inode *inode)
{
	struct shmem_inode_info *memory = (void *)inode - FIELD_OFFSET(struct shmem_inode_info, vfs_inode);

	return READ(memory, seals) & SEALED_AGAINST_WRITES;
}

// With no mount, the path is that within the file's own filesystem. `rootfs` may be NULL.
GLOBAL int append_object(struct text_record *record, u32 slot, u64 mount, u64 dentry_address,
			 struct directory *rootfs)
{
	struct dentry *dentry = (void *)dentry_address;
	struct walk walk = { mount, dentry_address };
	u64 index = slot;
	int over = false;

	OPAQUE(index);
	if (!record || !dentry || index >= SLOT_COUNT)
		return 0;
	if (rootfs)
		walk.rootfs = *rootfs;

	struct object *object = &record->objects[index];
	struct inode *inode = READ(dentry, d_inode);
	struct super_block *filesystem = READ(dentry, d_sb);

	append_string(record, TEXT_OBJECT + slot, (u64)READ(READ(filesystem, s_type), name), KERNEL_MEMORY);
	walk.text_limit = whole_length(record) + PATH_BUDGET;
	NO_UNROLL
	for (int i = 0; i < STEPS && !over; i++)
		over = walk_steps(record, &walk);

	object->inode = READ(inode, i_ino);
	object->parent_inode = directory_of(READ(dentry, d_parent)).inode;
	object->size = READ(inode, i_size);
	object->device = READ(filesystem, s_dev);
	object->mode = READ(inode, i_mode);
	object->origin = walk.origin;
	object->flags = walk.flags | OBJECT_PRESENT | (walk.steps > NAMED_STEPS ? OBJECT_PATH_CUT : 0);
	if (walk.flags & OBJECT_NAMELESS && is_sealed(inode))
		object->flags |= OBJECT_SEALED;
	return 0;
}

INLINE void append_path(struct text_record *record, enum slot slot, struct path *path,
			struct directory *rootfs)
{
	append_object(record, slot, (u64)mount_of(READ(path, mnt)), (u64)READ(path, dentry), rootfs);
}

// The path that a file was opened by. From Linux 6.7 a mapping of an overlay file holds the
// layer's file, on a private mount, and keeps the overlay's path beside it.
INLINE struct path *path_of_file(struct file *file)
{
	if (FIELD_EXISTS(struct backing_file, user_path)) {
		struct mount *mount = mount_of(READ(file, f_path.mnt));

		if (READ(mount, mnt_ns) == MNT_NS_INTERNAL && !(READ(mount, mnt.mnt_flags) & MNT_INTERNAL))
			return (void *)file + FIELD_OFFSET(struct backing_file, user_path);
	}
	return (void *)file + FIELD_OFFSET(struct file, f_path);
}

// For bpf_find_vma.
static long take_mapped_file(struct task_struct *task, struct vm_area_struct *area, struct file **file)
{
	*file = READ(area, vm_file);
	return 0;
}
