// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports an Xid when a test writes one to /proc/driver/nvidia/stand_in_xid.
#include <linux/proc_fs.h>

#include "driver.h"

#define CREATE_TRACE_POINTS
#include "xid_trace.h"

struct order {
	u32 gpu, xid;
	u32 pid; // zero for an Xid of no channel
	char name[16], text[256];
};

static bool log_xids = true;
module_param(log_xids, bool, 0644);
MODULE_PARM_DESC(log_xids, "As RmLogonRC");

static void log_xid(struct order *order)
{
	static unsigned long introduced;
	u8 bus = gpu_bus(order->gpu), uuid[48];
	char process[64] = "";

	write_uuid(order->gpu, 0, uuid);
	if (!test_and_set_bit(order->gpu, &introduced))
		pr_warn("NVRM: GPU at PCI:0000:%02x:00: %s\n", bus, uuid);
	if (order->pid)
		snprintf(process, sizeof(process), "pid=%u, name=%s, ", order->pid, order->name);
	else if (driver_branch() < 570)
		strscpy(process, "pid='<unknown>', name=<unknown>, ", sizeof(process));
	pr_warn("NVRM: Xid (PCI:0000:%02x:00): %u, %s%s\n", bus, order->xid, process, order->text);
}

static ssize_t report(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	struct order order;

	if (size != sizeof(order) || copy_from_user(&order, from, size) || order.gpu >= gpu_count)
		return -EINVAL;
	order.name[sizeof(order.name) - 1] = order.text[sizeof(order.text) - 1] = 0;
	if (log_xids)
		log_xid(&order);
	if (driver_branch() >= 575)
		trace_nvidia_dev_xid(gpu_bus(order.gpu), order.xid, order.text);
	return size;
}

const struct proc_ops xid_operations = { .proc_write = report, .proc_lseek = noop_llseek };
