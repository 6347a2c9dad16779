// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A stand-in for nvidia-uvm, for guests only: a dynamic major, and UVM_INITIALIZE.
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#define UVM_INITIALIZE 0x30000001
#define STATUS_OFFSET 8

static int major;

static long uvm_unlocked_ioctl_entry(struct file *file, unsigned int command, unsigned long address)
{
	return command == UVM_INITIALIZE ? put_user(0, (u32 __user *)(address + STATUS_OFFSET)) : -ENOSYS;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = uvm_unlocked_ioctl_entry,
};

static int __init start(void)
{
	major = register_chrdev(0, "nvidia-uvm", &operations);
	return major < 0 ? major : 0;
}

static void __exit stop(void)
{
	unregister_chrdev(major, "nvidia-uvm");
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A stand-in for tests, not NVIDIA's driver");
MODULE_LICENSE("GPL");
