// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A stand-in for nvidia-uvm, for guests only. It checks the files, GPUs and objects that a command
// names and answers with real status codes, but maps nothing and moves no data.
#include "uvm.h"

#define TOOLS_MINOR 1

enum {
	INITIALIZE = 0x30000001,
	DEINITIALIZE = 0x30000002,
	CREATE_RANGE_GROUP = 23,
	DESTROY_RANGE_GROUP = 24,
	REGISTER_GPU_VASPACE = 25,
	UNREGISTER_GPU_VASPACE = 26,
	REGISTER_CHANNEL = 27,
	UNREGISTER_CHANNEL = 28,
	MAP_EXTERNAL_ALLOCATION = 33,
	FREE = 34,
	REGISTER_GPU = 37,
	UNREGISTER_GPU = 38,
	PAGEABLE_MEM_ACCESS = 39,
	READ_PROCESS_MEMORY = 62,
	WRITE_PROCESS_MEMORY = 63,
	GET_PROCESSOR_UUID_TABLE = 64,
	MAP_DYNAMIC_PARALLELISM_REGION = 65,
	UNMAP_EXTERNAL = 66,
	ALLOC_SEMAPHORE_POOL = 68,
	PAGEABLE_MEM_ACCESS_ON_GPU = 70,
	VALIDATE_VA_RANGE = 72,
	CREATE_EXTERNAL_RANGE = 73,
	MM_INITIALIZE = 75,
	EMIT_EVENTS = 0x7e57, // the stand-in's own, in place of a GPU that faults
};

struct rm_object {
	int control_fd;
	u32 client, handle;
};

struct registration {
	u8 uuid[16];
	struct rm_object object;
};

struct process_memory { u64 buffer, size, address, bytes_done; };

struct command {
	u32 size, status_offset;
	u32 (*answer)(void *parameters, struct file *file); // without one, it simply succeeds
};

static unsigned int va_spaces;
module_param(va_spaces, uint, 0444);
MODULE_PARM_DESC(va_spaces, "How many exist, for tests to read");
static DEFINE_MUTEX(va_spaces_lock);

static int major;
static const struct file_operations operations;

static unsigned int branch(void)
{
	return ASK_RM(rm->branch());
}

static u32 check_gpu(const u8 *uuid)
{
	return ASK_RM(rm->find_gpu(uuid)) ? NV_OK : INVALID_DEVICE;
}

static u32 check_object(struct rm_object *object)
{
	if (!branch())
		return INVALID_DEVICE;
	return ASK_RM(rm->check_object(object->control_fd, object->client, object->handle));
}

bool is_uvm_file(struct file *file)
{
	return file->f_op == &operations;
}

static bool is_va_space(struct file *file)
{
	return is_uvm_file(file) && file->private_data;
}

static ENTRY_POINT u32 uvm_api_initialize(void *parameters, struct file *file)
{
	struct va_space *space;

	mutex_lock(&va_spaces_lock);
	if (!file->private_data && (space = kzalloc(sizeof(*space), GFP_KERNEL))) {
		INIT_LIST_HEAD(&space->trackers);
		memset(space->uuids[0], 0xc9, sizeof(space->uuids[0])); // the CPU has one too
		file->private_data = space;
		va_spaces++;
	}
	mutex_unlock(&va_spaces_lock);
	return file->private_data ? NV_OK : NO_MEMORY;
}

static ENTRY_POINT u32 uvm_api_mm_initialize(void *parameters, struct file *file)
{
	struct file *va_space = fget(*(int *)parameters);
	u32 status = va_space && is_va_space(va_space) ? NOTHING_TO_DO : INVALID_ARGUMENT;

	if (va_space)
		fput(va_space);
	return status;
}

static ENTRY_POINT u32 uvm_api_create_range_group(void *parameters, struct file *file)
{
	static atomic64_t last_id;

	*(u64 *)parameters = atomic64_inc_return(&last_id);
	return NV_OK;
}

static ENTRY_POINT u32 uvm_api_register_gpu(void *parameters, struct file *file)
{
	struct va_space *space = file->private_data;
	u32 processor = ASK_RM(rm->find_gpu(parameters));

	if (!processor)
		return INVALID_DEVICE;
	memcpy(space->uuids[processor], parameters, sizeof(space->uuids[0]));
	return NV_OK;
}

static ENTRY_POINT u32 uvm_api_register_gpu_va_space(void *parameters, struct file *file)
{
	struct registration *given = parameters;

	return check_gpu(given->uuid) ?: check_object(&given->object);
}

static ENTRY_POINT u32 uvm_api_register_channel(void *parameters, struct file *file)
{
	struct registration *given = parameters;

	return check_gpu(given->uuid) ?: check_object(&given->object);
}

static u32 size_of_map_external(void)
{
	return branch() < 550 ? 1200 : 9264;
}

// The object comes after a long array, just before the status.
static ENTRY_POINT u32 uvm_api_map_external_allocation(void *parameters, struct file *file)
{
	return check_object(parameters + size_of_map_external() - 16);
}

static ENTRY_POINT u32 uvm_api_tools_read_process_memory(void *parameters, struct file *file)
{
	struct process_memory *given = parameters;

	given->bytes_done = given->size;
	return NV_OK;
}

static ENTRY_POINT u32 uvm_api_tools_write_process_memory(void *parameters, struct file *file)
{
	struct process_memory *given = parameters;

	given->bytes_done = given->size;
	return NV_OK;
}

static struct command find_command(unsigned int number)
{
#define COMMAND(...) ((struct command){ __VA_ARGS__ })
	switch (number) {
	case INITIALIZE:
		return COMMAND(16, 8, uvm_api_initialize);
	case MM_INITIALIZE:
		return COMMAND(8, 4, uvm_api_mm_initialize);
	case CREATE_RANGE_GROUP:
		return COMMAND(16, 8, uvm_api_create_range_group);
	case DESTROY_RANGE_GROUP:
		return COMMAND(16, 8);
	case REGISTER_GPU:
		return COMMAND(40, 36, uvm_api_register_gpu);
	case REGISTER_GPU_VASPACE:
		return COMMAND(32, 28, uvm_api_register_gpu_va_space);
	case UNREGISTER_GPU:
	case UNREGISTER_GPU_VASPACE:
		return COMMAND(20, 16);
	case REGISTER_CHANNEL:
		return COMMAND(56, 48, uvm_api_register_channel);
	case UNREGISTER_CHANNEL:
		return branch() < 590 ? COMMAND(28, 24) : COMMAND(12, 8);
	case CREATE_EXTERNAL_RANGE:
	case VALIDATE_VA_RANGE:
		return COMMAND(24, 16);
	case MAP_DYNAMIC_PARALLELISM_REGION:
	case UNMAP_EXTERNAL:
		return COMMAND(40, 32);
	case ALLOC_SEMAPHORE_POOL:
		return branch() < 550 ? COMMAND(1184, 1176) : COMMAND(9248, 9240);
	case MAP_EXTERNAL_ALLOCATION:
		return COMMAND(size_of_map_external(), size_of_map_external() - 4,
			       uvm_api_map_external_allocation);
	case FREE:
		return branch() < 590 ? COMMAND(24, 16) : COMMAND(16, 8);
	case PAGEABLE_MEM_ACCESS:
		return COMMAND(8, 4);
	case PAGEABLE_MEM_ACCESS_ON_GPU:
		return COMMAND(24, 20);
	case GET_PROCESSOR_UUID_TABLE:
		return COMMAND(size_of_uuid_table_call(), status_offset_of_uuid_table_call(), get_uuid_table);
	case EMIT_EVENTS:
		return COMMAND(40, 36, emit_events);
	case READ_PROCESS_MEMORY:
		return COMMAND(40, 32, uvm_api_tools_read_process_memory);
	case WRITE_PROCESS_MEMORY:
		return COMMAND(40, 32, uvm_api_tools_write_process_memory);
	}
	return COMMAND();
}

static ENTRY_POINT long uvm_unlocked_ioctl_entry(struct file *file, unsigned int number,
						 unsigned long address)
{
	struct command command = find_command(number);
	void *parameters;
	long result;
	u32 status;

	if (!command.size)
		return number == DEINITIALIZE ? 0 : -ENOSYS;
	parameters = memdup_user((void __user *)address, command.size);
	if (IS_ERR(parameters))
		return PTR_ERR(parameters);
	*(u32 *)(parameters + command.status_offset) = NV_OK; // as the real one does, before the handler
	if (number != INITIALIZE && number != MM_INITIALIZE && !is_va_space(file))
		status = ILLEGAL_ACTION;
	else
		status = command.answer ? command.answer(parameters, file) : NV_OK;
	*(u32 *)(parameters + command.status_offset) = status;
	ASK_RM((rm->journal(true, number, 0, status), 0));
	result = copy_to_user((void __user *)address, parameters, command.size) ? -EFAULT : 0;
	kfree(parameters);
	return result;
}

static ENTRY_POINT int uvm_open_entry(struct inode *inode, struct file *file)
{
	// Both belong to this module, so the file's hold on it carries over.
	if (iminor(inode) == TOOLS_MINOR)
		file->f_op = &tools_operations;
	return 0;
}

static ENTRY_POINT int uvm_release_entry(struct inode *inode, struct file *file)
{
	mutex_lock(&va_spaces_lock);
	va_spaces -= !!file->private_data;
	mutex_unlock(&va_spaces_lock);
	kfree(file->private_data);
	return 0;
}

// Managed memory: its offset in the file is its address.
static ENTRY_POINT int uvm_mmap_entry(struct file *file, struct vm_area_struct *area)
{
	if (!is_va_space(file))
		return -EBADFD;
	return area->vm_start == area->vm_pgoff << PAGE_SHIFT ? map_blank_pages(area) : -EINVAL;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = uvm_open_entry,
	.release = uvm_release_entry,
	.unlocked_ioctl = uvm_unlocked_ioctl_entry,
	.compat_ioctl = uvm_unlocked_ioctl_entry,
	.mmap = uvm_mmap_entry,
};

static int __init start(void)
{
	major = __register_chrdev(0, 0, TOOLS_MINOR + 1, "nvidia-uvm", &operations);
	return major < 0 ? major : 0;
}

static void __exit stop(void)
{
	__unregister_chrdev(major, 0, TOOLS_MINOR + 1, "nvidia-uvm");
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A stand-in for tests, not NVIDIA's driver");
MODULE_LICENSE("GPL");
