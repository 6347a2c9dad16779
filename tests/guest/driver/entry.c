// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The module: its parameters, and the functions that bear the names of NVIDIA's own.
#include <linux/file.h>

#include "driver.h"

#define MAJOR_NUMBER 195
#define LARGEST_ARGUMENT 16384
#define LARGEST_BLOCK (1 << 20)

DEFINE_MUTEX(driver_lock);

unsigned int minors[MOST_GPUS], gpu_count = 1;
module_param_array(minors, uint, &gpu_count, 0444);
MODULE_PARM_DESC(minors, "The minor of each GPU, in the order of RM's instance numbers");

bool profiling_admin_only = true;
module_param(profiling_admin_only, bool, 0644);
MODULE_PARM_DESC(profiling_admin_only, "As RmProfilingAdminOnly");

static bool frontend;
module_param(frontend, bool, 0444);
MODULE_PARM_DESC(frontend, "Enter through nvidia_frontend_*, as drivers up to 535 do");

// Parameters are set before /sys/module/nvidia/version appears, so that never shows the default.
static int set_version(const char *text, const struct kernel_param *unused)
{
	char *copy = kstrdup(text, GFP_KERNEL);

	if (!copy)
		return -ENOMEM;
	kfree(THIS_MODULE->version);
	THIS_MODULE->version = copy;
	return 0;
}

static const struct kernel_param_ops version_operations = { .set = set_version };
module_param_cb(version, &version_operations, NULL, 0);
MODULE_PARM_DESC(version, "The version to report, which also selects the layouts");

const char *driver_version(void)
{
	return THIS_MODULE->version;
}

unsigned int driver_branch(void)
{
	return simple_strtoul(driver_version(), NULL, 10);
}

ENTRY_POINT u32 os_memcpy_from_user(void *to, const void __user *from, u32 size)
{
	return copy_from_user(to, from, size) ? INVALID_ADDRESS : NV_OK;
}

ENTRY_POINT u32 os_memcpy_to_user(void __user *to, const void *from, u32 size)
{
	return copy_to_user(to, from, size) ? INVALID_ADDRESS : NV_OK;
}

// As RM gets nested parameters: whole, in one copy, to the heap. The caller always frees `block`.
u32 fetch(void **block, const void __user *from, u32 size)
{
	*block = NULL;
	if (!from != !size || size > LARGEST_BLOCK)
		return INVALID_ARGUMENT;
	if (!size)
		return NV_OK;
	*block = kvmalloc(size, GFP_KERNEL);
	return *block ? os_memcpy_from_user(*block, from, size) : INSUFFICIENT_RESOURCES;
}

// The argument itself does not pass through os_memcpy_from_user.
static ENTRY_POINT int nvidia_ioctl(struct inode *inode, struct file *file, unsigned int request,
				    unsigned long address)
{
	struct xfer_call given = { _IOC_NR(request), _IOC_SIZE(request), (void __user *)address };
	void *call;
	int result;

	if (given.escape == XFER) {
		if (given.size != sizeof(given))
			return -EINVAL;
		if (copy_from_user(&given, (void __user *)address, sizeof(given)))
			return -EFAULT;
	}
	if (given.size > LARGEST_ARGUMENT)
		return -EINVAL;
	call = memdup_user(given.argument, given.size);
	if (IS_ERR(call))
		return PTR_ERR(call);
	mutex_lock(&driver_lock);
	result = run_escape(file->private_data, given.escape, call, given.size);
	mutex_unlock(&driver_lock);
	if (copy_to_user(given.argument, call, given.size))
		result = -EFAULT;
	kfree(call);
	return result;
}

static ENTRY_POINT long nvidia_unlocked_ioctl(struct file *file, unsigned int request,
					      unsigned long address)
{
	return nvidia_ioctl(file_inode(file), file, request, address);
}

static ENTRY_POINT long nvidia_frontend_unlocked_ioctl(struct file *file, unsigned int request,
						       unsigned long address)
{
	return nvidia_ioctl(file_inode(file), file, request, address);
}

static ENTRY_POINT long nvidia_frontend_compat_ioctl(struct file *file, unsigned int request,
						     unsigned long address)
{
	return nvidia_ioctl(file_inode(file), file, request, address);
}

static ENTRY_POINT int nvidia_open(struct inode *inode, struct file *file)
{
	struct opened *opened = kzalloc(sizeof(*opened), GFP_KERNEL);

	if (!opened)
		return -ENOMEM;
	opened->minor = iminor(inode);
	file->private_data = opened;
	return 0;
}

static ENTRY_POINT int nvidia_close(struct inode *inode, struct file *file)
{
	struct opened *opened = file->private_data;

	mutex_lock(&driver_lock);
	free_clients_of(opened);
	mutex_unlock(&driver_lock);
	if (opened->control)
		fput(opened->control);
	kfree(opened->exports);
	kfree(opened);
	return 0;
}

static ENTRY_POINT int nvidia_mmap(struct file *file, struct vm_area_struct *area)
{
	struct opened *opened = file->private_data;

	return opened->may_map && !area->vm_pgoff ? map_blank_pages(area) : -EINVAL;
}

// Without this the file would count as always readable, and libcuda's event thread would spin.
static ENTRY_POINT __poll_t nvidia_poll(struct file *file, struct poll_table_struct *table)
{
	return 0;
}

static struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = nvidia_open,
	.release = nvidia_close,
	.unlocked_ioctl = nvidia_unlocked_ioctl,
	.compat_ioctl = nvidia_unlocked_ioctl,
	.mmap = nvidia_mmap,
	.poll = nvidia_poll,
};

// Null unless the descriptor is one of this driver's. The caller puts the file.
struct file *get_driver_file(int fd)
{
	struct file *file = fget(fd);

	if (file && file->f_op != &operations) {
		fput(file);
		return NULL;
	}
	return file;
}

static int find_gpu(const u8 *uuid)
{
	u8 own[16];
	int gpu;

	for (gpu = 0; gpu < gpu_count; gpu++) {
		gpu_uuid(gpu, own);
		if (!memcmp(own, uuid, sizeof(own)))
			return gpu + 1;
	}
	return 0;
}

static bool is_before(unsigned int major, unsigned int minor, unsigned int patch)
{
	unsigned int own[3] = {};

	sscanf(driver_version(), "%u.%u.%u", &own[0], &own[1], &own[2]);
	return own[0] != major ? own[0] < major : own[1] != minor ? own[1] < minor : own[2] < patch;
}

static u32 check_object(int control_fd, u32 client, u32 handle)
{
	struct file *file = get_driver_file(control_fd);
	struct object *object;
	u32 status;

	if (!file)
		return INVALID_ARGUMENT;
	mutex_lock(&driver_lock);
	status = reach_object(file->private_data, client, handle, &object);
	mutex_unlock(&driver_lock);
	fput(file);
	return status;
}

const struct services stand_in_services = { driver_branch, is_before, find_gpu, check_object, journal };
EXPORT_SYMBOL_GPL(stand_in_services);

static const char *name_of_major(void)
{
	return driver_branch() < 545 ? "nvidia-frontend" : "nvidia";
}

static int __init start(void)
{
	int error = add_proc_files();

	if (frontend) {
		operations.unlocked_ioctl = nvidia_frontend_unlocked_ioctl;
		operations.compat_ioctl = nvidia_frontend_compat_ioctl;
	}
	error = error ?: register_chrdev(MAJOR_NUMBER, name_of_major(), &operations);
	if (error)
		remove_proc_files();
	return error;
}

static void __exit stop(void)
{
	unregister_chrdev(MAJOR_NUMBER, name_of_major());
	remove_proc_files();
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A stand-in for tests, not NVIDIA's driver");
MODULE_LICENSE("GPL");
MODULE_VERSION("535.261.03");
