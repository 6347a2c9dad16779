// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What both stand-in modules share.
#pragma once
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

// A function that bears NVIDIA's name for probes to find: never inlined, cloned or merged.
#define ENTRY_POINT __attribute__((noipa))

enum {
	NV_OK,
	GPU_IS_LOST = 0x0f,
	ILLEGAL_ACTION = 0x16,
	INSERT_DUPLICATE_NAME = 0x19,
	INSUFFICIENT_RESOURCES = 0x1a,
	INSUFFICIENT_PERMISSIONS = 0x1b,
	INVALID_ADDRESS = 0x1e,
	INVALID_ARGUMENT = 0x1f,
	INVALID_CLASS = 0x22,
	INVALID_CLIENT = 0x23,
	INVALID_DEVICE = 0x26,
	INVALID_OBJECT_HANDLE = 0x33,
	INVALID_OBJECT_PARENT = 0x36,
	INVALID_PARAMETER = 0x3b,
	NO_MEMORY = 0x51,
	NOT_SUPPORTED = 0x56,
	OBJECT_NOT_FOUND = 0x57,
	NOTHING_TO_DO = 0x10006,
};

// What UVM asks of nvidia.ko. It looks this up at each call, so that either may be loaded first.
struct services {
	unsigned int (*branch)(void);
	bool (*is_before)(unsigned int major, unsigned int minor, unsigned int patch);
	int (*find_gpu)(const u8 *uuid); // its instance number plus one, or zero
	u32 (*check_object)(int control_fd, u32 client, u32 handle);
	void (*journal)(bool is_uvm, u32 number, u32 target, u32 status);
};
extern const struct services stand_in_services;

// Every mapping gets blank pages of its own: the stand-in moves no data.
static inline vm_fault_t fault_in_blank_page(struct vm_fault *fault)
{
	fault->page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	return fault->page ? 0 : VM_FAULT_OOM;
}

static inline int map_blank_pages(struct vm_area_struct *area)
{
	static const struct vm_operations_struct operations = { .fault = fault_in_blank_page };

	area->vm_ops = &operations;
	return 0;
}
