// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A stand-in for NVIDIA's driver, for guests only. It has the real device numbers, keeps a tree of
// objects and answers with real status codes, but drives nothing. Its structs are written by hand,
// so that a mistake in gpuwarden's tables fails a test.
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define MAJOR_NUMBER 195
#define FIRST_CLIENT 0xc1d00001
#define VERSION "535.261.03"

enum { FREE = 0x29, CONTROL = 0x2a, ALLOC = 0x2b, XFER = 0xd3 };
enum { ROOT_CLIENT = 0x41, GET_BUILD_VERSION = 0x101, SET_COMPUTE_MODE = 0x20800130 };
enum {
	NV_OK,
	INSERT_DUPLICATE_NAME = 0x19,
	INSUFFICIENT_PERMISSIONS = 0x1b,
	INVALID_OBJECT_HANDLE = 0x33,
	NO_MEMORY = 0x51,
	NOT_SUPPORTED = 0x56,
};

struct alloc_call { u32 client, parent, handle, class; };
struct free_call { u32 client, parent, handle, status; };
struct control_call {
	u32 client, object, command, flags;
	void __user *parameters;
	u32 size, status;
};
struct xfer_call {
	u32 escape, size;
	void __user *argument;
};

struct object {
	struct list_head link;
	struct file *owner;
	u32 client, parent, handle;
};

static LIST_HEAD(objects);
static DEFINE_MUTEX(objects_lock);

static struct object *find(u32 client, u32 handle)
{
	struct object *object;

	list_for_each_entry(object, &objects, link)
		if (object->client == client && object->handle == handle)
			return object;
	return NULL;
}

// Parents precede their children in the list, so one pass finds every orphan.
static void remove_orphans(void)
{
	struct object *object, *next;

	list_for_each_entry_safe(object, next, &objects, link) {
		if (!object->owner || !find(object->client, object->parent)) {
			list_del(&object->link);
			kfree(object);
		}
	}
}

static u32 allocate(struct file *file, struct alloc_call *call)
{
	struct object *object;
	u32 client = call->client, parent = call->parent;

	if (call->class <= 1 || call->class == ROOT_CLIENT) {
		for (client = FIRST_CLIENT; find(client, client);)
			client++;
		call->handle = parent = client;
		call->class = ROOT_CLIENT;
	} else if (!find(client, parent)) {
		return INVALID_OBJECT_HANDLE;
	} else if (find(client, call->handle)) {
		return INSERT_DUPLICATE_NAME;
	}
	object = kmalloc(sizeof(*object), GFP_KERNEL);
	if (!object)
		return NO_MEMORY;
	*object = (struct object){ .owner = file, .client = client, .parent = parent, .handle = call->handle };
	list_add_tail(&object->link, &objects);
	return NV_OK;
}

static u32 release(struct free_call *call)
{
	struct object *object = find(call->client, call->handle);

	if (!object)
		return INVALID_OBJECT_HANDLE;
	object->owner = NULL;
	remove_orphans();
	return NV_OK;
}

static u32 control(struct control_call *call)
{
	u32 text_size = sizeof(VERSION);

	if (!find(call->client, call->object))
		return INVALID_OBJECT_HANDLE;
	if (call->command == SET_COMPUTE_MODE)
		return capable(CAP_SYS_ADMIN) ? NV_OK : INSUFFICIENT_PERMISSIONS;
	if (call->command == GET_BUILD_VERSION && !put_user(text_size, (u32 __user *)call->parameters))
		return NV_OK;
	return NOT_SUPPORTED;
}

static long dispatch(struct file *file, u32 escape, void *call, u32 size)
{
	if (escape == ALLOC && (size == 32 || size == 48))
		((u32 *)call)[size == 32 ? 7 : 10] = allocate(file, call);
	else if (escape == FREE && size == sizeof(struct free_call))
		((struct free_call *)call)->status = release(call);
	else if (escape == CONTROL && size == sizeof(struct control_call))
		((struct control_call *)call)->status = control(call);
	else if (escape < 0xc8)
		return -EINVAL;
	return 0;
}

static long nvidia_unlocked_ioctl(struct file *file, unsigned int request, unsigned long address)
{
	struct xfer_call given = { _IOC_NR(request), _IOC_SIZE(request), (void __user *)address };
	void *call;
	long result;

	if (given.escape == XFER && copy_from_user(&given, (void __user *)address, sizeof(given)))
		return -EFAULT;
	if (given.size > 16384)
		return -EINVAL;
	call = memdup_user(given.argument, given.size);
	if (IS_ERR(call))
		return PTR_ERR(call);
	mutex_lock(&objects_lock);
	result = dispatch(file, given.escape, call, given.size);
	mutex_unlock(&objects_lock);
	if (copy_to_user(given.argument, call, given.size))
		result = -EFAULT;
	kfree(call);
	return result;
}

static int nvidia_close(struct inode *inode, struct file *file)
{
	struct object *object;

	mutex_lock(&objects_lock);
	list_for_each_entry(object, &objects, link)
		if (object->owner == file)
			object->owner = NULL;
	remove_orphans();
	mutex_unlock(&objects_lock);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = nvidia_unlocked_ioctl,
	.compat_ioctl = nvidia_unlocked_ioctl,
	.release = nvidia_close,
};

static int __init start(void)
{
	return register_chrdev(MAJOR_NUMBER, "nvidia-frontend", &operations);
}

static void __exit stop(void)
{
	unregister_chrdev(MAJOR_NUMBER, "nvidia-frontend");
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A stand-in for tests, not NVIDIA's driver");
MODULE_LICENSE("GPL");
MODULE_VERSION(VERSION);
