// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// /proc/driver/nvidia: the files that NVIDIA's libraries and gpuwarden read, and a journal of the
// stand-in's own, against which tests check what gpuwarden saw.
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/utsname.h>

#include "driver.h"

// Later calls are left out.
#define JOURNAL_LENGTH 8192

static struct entry {
	bool is_uvm;
	pid_t tgid;
	u32 number, target, status;
} entries[JOURNAL_LENGTH];
static unsigned int entry_count;
static DEFINE_MUTEX(journal_lock);
static struct proc_dir_entry *root;

void journal(bool is_uvm, u32 number, u32 target, u32 status)
{
	mutex_lock(&journal_lock);
	if (entry_count < JOURNAL_LENGTH)
		entries[entry_count++] = (struct entry){ is_uvm, current->tgid, number, target, status };
	mutex_unlock(&journal_lock);
}

static int show_journal(struct seq_file *file, void *unused)
{
	struct entry *entry;

	mutex_lock(&journal_lock);
	for (entry = entries; entry < entries + entry_count; entry++)
		seq_printf(file, "%d %s %#x %#x %#x\n", entry->tgid, entry->is_uvm ? "uvm" : "rm",
			   entry->number, entry->target, entry->status);
	mutex_unlock(&journal_lock);
	return 0;
}

static int show_version(struct seq_file *file, void *unused)
{
	seq_printf(file, "NVRM version: NVIDIA UNIX Open Kernel Module for %s  %s  Stand-in for tests\n",
		   utsname()->machine, driver_version());
	return 0;
}

static int show_parameters(struct seq_file *file, void *unused)
{
	// Tests make the nodes, so the libraries are told to leave them alone.
	seq_puts(file, "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n");
	seq_printf(file, "RmProfilingAdminOnly: %d\n", profiling_admin_only);
	return 0;
}

static int show_gpu(struct seq_file *file, void *unused)
{
	int gpu = (long)file->private;
	u8 uuid[48];

	write_uuid(gpu, 0, uuid);
	seq_printf(file, "Model: \t\t %s\nGPU UUID: \t %s\nBus Type: \t PCIe\n", GPU_NAME, uuid);
	seq_printf(file, "Bus Location: \t 0000:%02x:00.0\n", gpu_bus(gpu));
	seq_printf(file, "Device Minor: \t %u\nGPU Excluded:\t No\n", minors[gpu]);
	return 0;
}

int add_proc_files(void)
{
	struct proc_dir_entry *gpus, *folder;
	char address[16];
	long gpu;

	root = proc_mkdir("driver/nvidia", NULL);
	gpus = root ? proc_mkdir("gpus", root) : NULL;
	if (!gpus || !proc_create_single("version", 0444, root, show_version) ||
	    !proc_create_single("params", 0444, root, show_parameters) ||
	    !proc_create("stand_in_xid", 0200, root, &xid_operations) ||
	    !proc_create_single("stand_in_journal", 0444, root, show_journal))
		return -ENOMEM;
	for (gpu = 0; gpu < gpu_count; gpu++) {
		snprintf(address, sizeof(address), "0000:%02x:00.0", gpu_bus(gpu));
		folder = proc_mkdir(address, gpus);
		if (!folder || !proc_create_single_data("information", 0444, folder, show_gpu, (void *)gpu))
			return -ENOMEM;
	}
	return 0;
}

void remove_proc_files(void)
{
	proc_remove(root);
}
