// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the two files of the stand-in for nvidia-uvm share.
#pragma once
#include <linux/file.h>

#include "common.h"

#define PROCESSORS 33

// Zero while nvidia.ko is not loaded.
#define ASK_RM(call)                                                          \
	({                                                                    \
		const struct services *rm = symbol_get(stand_in_services);    \
		u32 result = rm ? call : 0;                                   \
		if (rm)                                                       \
			symbol_put(stand_in_services);                        \
		result;                                                       \
	})

struct va_space {
	u8 uuids[PROCESSORS][16]; // by processor; the CPU is the first
	struct list_head trackers;
};

// uvm.c
bool is_uvm_file(struct file *file);

// uvm_tools.c
extern const struct file_operations tools_operations;
u32 size_of_uuid_table_call(void);
u32 status_offset_of_uuid_table_call(void);
u32 get_uuid_table(void *parameters, struct file *file);
u32 emit_events(void *parameters, struct file *file);
