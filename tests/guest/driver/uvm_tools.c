// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The tools node: event queues in the reader's pinned memory, set up in each of the four forms that
// drivers have had. It has only the first version of the entries, and no counters.
#include <linux/poll.h>
#include <linux/vmalloc.h>

#include "uvm.h"

enum { INIT_EVENT_TRACKER = 56, SET_NOTIFICATION_THRESHOLD, ENABLE_EVENTS, DISABLE_EVENTS };
enum { CPU_FAULT = 1, MIGRATION, GPU_FAULT, FATAL_FAULT = 6, THRASHING = 10, LAST_TYPE = 14 };
enum form { UNVERSIONED, REQUESTED_VERSION, VERSION_BEFORE_STATUS, SEPARATE_COMMANDS };

struct init_call {
	u64 queue, entry_count, control;
	u8 processor[16];
	u32 all_processors, uvm_fd;
	union {
		struct { u32 status, requested, granted; } requesting;
		struct { u32 version, status; } versioned;
		u32 status;
	};
};

struct queue_control { u32 get_ahead, get_behind, put_ahead, put_behind; u64 dropped[64]; };

union entry {
	u8 type, bytes[64];
	struct { u8 type, access; u32 cpu; u64 address, time; u32 pid, thread; u64 pc; } cpu_fault;
	struct { u8 type, cause, source, destination; u64 address, size, begin, end; } migration;
	struct { u8 type, fault, access, gpu; u16 gpc, client; u64 address, time; } gpu_fault;
	struct { u8 type, fault, access, processor, reason; u64 address, time; } fatal_fault;
	struct { u8 type; u64 processors, address, size, time; } thrashing;
};

struct pinned {
	void *memory;
	struct page **pages;
	long count;
};

struct tracker {
	struct list_head node;
	struct file *va_space;
	struct pinned queue, control;
	u32 entry_count, threshold;
	u64 enabled;
	wait_queue_head_t readers;
};

static DEFINE_MUTEX(tools_lock);

static unsigned int listening;
module_param(listening, uint, 0444);
MODULE_PARM_DESC(listening, "How many trackers have events enabled, for tests to read");

static enum form form(void)
{
	if (ASK_RM(rm->is_before(550, 40, 53)))
		return UNVERSIONED;
	if (ASK_RM(rm->is_before(560, 0, 0)))
		return REQUESTED_VERSION;
	return ASK_RM(rm->is_before(565, 0, 0)) ? VERSION_BEFORE_STATUS : SEPARATE_COMMANDS;
}

static u32 check_version(u32 version)
{
	return version == 1 ? NV_OK : version == 2 ? NOT_SUPPORTED : INVALID_ARGUMENT;
}

static u32 pin(struct pinned *pinned, u64 address, u64 size)
{
	long wanted = DIV_ROUND_UP(size, PAGE_SIZE);

	if (!address || !PAGE_ALIGNED(address))
		return INVALID_ADDRESS;
	pinned->pages = kvcalloc(wanted, sizeof(*pinned->pages), GFP_KERNEL);
	if (!pinned->pages)
		return NO_MEMORY;
	pinned->count = max(pin_user_pages_fast(address, wanted, FOLL_WRITE, pinned->pages), 0);
	if (pinned->count == wanted)
		pinned->memory = vmap(pinned->pages, wanted, VM_MAP, PAGE_KERNEL);
	return pinned->memory ? NV_OK : INVALID_ARGUMENT;
}

static void unpin(struct pinned *pinned)
{
	vunmap(pinned->memory);
	unpin_user_pages(pinned->pages, pinned->count);
	kvfree(pinned->pages);
}

static void set_enabled(struct tracker *tracker, u64 types)
{
	listening += !!types - !!tracker->enabled;
	tracker->enabled = types;
}

static void destroy(struct tracker *tracker)
{
	set_enabled(tracker, 0);
	list_del(&tracker->node);
	unpin(&tracker->queue);
	unpin(&tracker->control);
	fput(tracker->va_space);
	kfree(tracker);
}

static u32 create(struct init_call *call, struct file *file)
{
	struct file *target = fget(call->uvm_fd);
	struct tracker *tracker = NULL;
	u32 status;

	if (!target || !is_uvm_file(target))
		status = INSUFFICIENT_PERMISSIONS;
	else if (!target->private_data)
		status = ILLEGAL_ACTION;
	else if (!call->entry_count)
		status = NOT_SUPPORTED;
	else if (file->private_data || call->entry_count < 2 || call->entry_count > UINT_MAX ||
		 !is_power_of_2(call->entry_count))
		status = INVALID_ARGUMENT;
	else
		status = (tracker = kzalloc(sizeof(*tracker), GFP_KERNEL)) ? NV_OK : NO_MEMORY;
	if (status) {
		if (target)
			fput(target);
		return status;
	}
	tracker->va_space = target;
	tracker->entry_count = call->entry_count;
	tracker->threshold = call->entry_count / 2;
	init_waitqueue_head(&tracker->readers);
	list_add(&tracker->node, &((struct va_space *)target->private_data)->trackers);
	status = pin(&tracker->queue, call->queue, call->entry_count * sizeof(union entry)) ?:
		 pin(&tracker->control, call->control, sizeof(struct queue_control));
	if (status)
		destroy(tracker);
	else
		file->private_data = tracker;
	return status;
}

static long init_tracker(struct file *file, void __user *argument)
{
	u32 size = form() == REQUESTED_VERSION ? 64 : 56;
	struct init_call call;

	if (copy_from_user(&call, argument, size))
		return -EFAULT;
	if (form() == REQUESTED_VERSION) {
		call.requesting.status = check_version(call.requesting.requested) ?: create(&call, file);
		call.requesting.granted = call.requesting.requested;
	} else if (form() == VERSION_BEFORE_STATUS) {
		call.versioned.status = check_version(call.versioned.version) ?: create(&call, file);
	} else {
		call.status = create(&call, file);
	}
	return copy_to_user(argument, &call, size) ? -EFAULT : 0;
}

static long set_threshold(struct tracker *tracker, void __user *argument)
{
	struct { u32 threshold, status; } call;

	if (copy_from_user(&call, argument, sizeof(call)))
		return -EFAULT;
	call.status = tracker ? NV_OK : INVALID_ARGUMENT;
	if (tracker)
		tracker->threshold = call.threshold;
	return copy_to_user(argument, &call, sizeof(call)) ? -EFAULT : 0;
}

static long choose_events(struct tracker *tracker, void __user *argument, bool enable)
{
	struct { u64 types; u32 status; } call;

	if (copy_from_user(&call, argument, sizeof(call)))
		return -EFAULT;
	call.status = !tracker || call.types & ~GENMASK_ULL(LAST_TYPE, 1) ? INVALID_ARGUMENT : NV_OK;
	if (!call.status)
		set_enabled(tracker, enable ? tracker->enabled | call.types : tracker->enabled & ~call.types);
	return copy_to_user(argument, &call, sizeof(call)) ? -EFAULT : 0;
}

static ENTRY_POINT long uvm_tools_unlocked_ioctl_entry(struct file *file, unsigned int number,
						       unsigned long address)
{
	void __user *argument = (void __user *)address;
	long result = -EINVAL;

	mutex_lock(&tools_lock);
	if (number == INIT_EVENT_TRACKER)
		result = init_tracker(file, argument);
	else if (number == SET_NOTIFICATION_THRESHOLD)
		result = set_threshold(file->private_data, argument);
	else if (number == ENABLE_EVENTS || number == DISABLE_EVENTS)
		result = choose_events(file->private_data, argument, number == ENABLE_EVENTS);
	mutex_unlock(&tools_lock);
	return result;
}

static bool is_worth_reading(struct tracker *tracker)
{
	struct queue_control *control = tracker->control.memory;

	return (control->put_behind - READ_ONCE(control->get_ahead)) % tracker->entry_count >= tracker->threshold;
}

static __poll_t poll_tracker(struct file *file, struct poll_table_struct *table)
{
	struct tracker *tracker = file->private_data;

	if (!tracker)
		return EPOLLERR;
	poll_wait(file, &tracker->readers, table);
	return is_worth_reading(tracker) ? EPOLLIN | EPOLLRDNORM : 0;
}

static int release_tracker(struct inode *inode, struct file *file)
{
	mutex_lock(&tools_lock);
	if (file->private_data)
		destroy(file->private_data);
	mutex_unlock(&tools_lock);
	return 0;
}

const struct file_operations tools_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = uvm_tools_unlocked_ioctl_entry,
	.compat_ioctl = uvm_tools_unlocked_ioctl_entry,
	.poll = poll_tracker,
	.release = release_tracker,
};

u32 size_of_uuid_table_call(void)
{
	return form() == REQUESTED_VERSION ? 24 : 16;
}

u32 status_offset_of_uuid_table_call(void)
{
	return form() == SEPARATE_COMMANDS ? 8 : 12;
}

u32 get_uuid_table(void *parameters, struct file *file)
{
	struct { u64 table; u32 count_or_version; } *call = parameters;
	struct va_space *space = file->private_data;

	if (form() == VERSION_BEFORE_STATUS && check_version(call->count_or_version))
		return check_version(call->count_or_version);
	if (form() == REQUESTED_VERSION && call->count_or_version) // a count asks for the second version
		return NOT_SUPPORTED;
	return copy_to_user((void __user *)call->table, space->uuids, sizeof(space->uuids)) ? INVALID_ADDRESS : NV_OK;
}

static void enqueue(struct tracker *tracker, const union entry *entry)
{
	struct queue_control *control = tracker->control.memory;
	u32 put = READ_ONCE(control->put_behind) % tracker->entry_count;
	u32 next = (put + 1) % tracker->entry_count;

	if (next == READ_ONCE(control->get_behind) % tracker->entry_count) {
		control->dropped[entry->type]++;
		return;
	}
	((union entry *)tracker->queue.memory)[put] = *entry;
	WRITE_ONCE(control->put_ahead, next);
	smp_store_release(&control->put_behind, next);
}

struct emission {
	u64 address, stride, size;
	u32 count;
	u8 type, kind, access, processor, other; // `other` is a fatal reason or a destination
};

static union entry entry_for(const struct emission *order, u64 address, u64 now)
{
	union entry entry = { .bytes = { order->type } };

#define FILL(member, ...) entry.member = (typeof(entry.member)){ order->type, __VA_ARGS__ }
	if (order->type == CPU_FAULT)
		FILL(cpu_fault, order->access, 0, address, now, current->tgid, current->pid);
	else if (order->type == MIGRATION)
		FILL(migration, order->kind, order->processor, order->other, address, order->size, now, now);
	else if (order->type == GPU_FAULT)
		FILL(gpu_fault, order->kind, order->access, order->processor, 0, 0, address, now);
	else if (order->type == FATAL_FAULT)
		FILL(fatal_fault, order->kind, order->access, order->processor, order->other, address, now);
	else if (order->type == THRASHING)
		FILL(thrashing, BIT(order->processor) | 1, address, order->size, now);
	return entry;
}

u32 emit_events(void *parameters, struct file *file)
{
	struct va_space *space = file->private_data;
	struct emission *order = parameters;
	u64 now = ktime_get_raw_ns();
	struct tracker *tracker;
	union entry entry;
	u32 index;

	if (order->type > LAST_TYPE || order->processor >= PROCESSORS)
		return INVALID_ARGUMENT;
	mutex_lock(&tools_lock);
	list_for_each_entry(tracker, &space->trackers, node) {
		for (index = 0; index < order->count && tracker->enabled & BIT_ULL(order->type); index++) {
			entry = entry_for(order, order->address + index * order->stride, now);
			enqueue(tracker, &entry);
		}
		if (is_worth_reading(tracker))
			wake_up_all(&tracker->readers);
	}
	mutex_unlock(&tools_lock);
	return NV_OK;
}
