// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What every probe in libcuda starts with. sensor/libcuda_layouts.py mirrors the shared types.
#pragma once
#include "arch.h"
#include "process.h"

#define FUNCTION_BITS 10
#define SAME_CALL_NS 100000000

enum action {
	ACTION_LOAD_IMAGE,
	ACTION_LOAD_FILE,
	ACTION_CREATE_CONTEXT,
	ACTION_RETAIN_CONTEXT,
	ACTION_DESTROY_CONTEXT,
	ACTION_NAME_KERNEL,
	ACTION_ALIAS_KERNEL,
	ACTION_LAUNCH,
	ACTION_LAUNCH_GRAPH,
	ACTION_TO_DEVICE,
	ACTION_ON_DEVICE,
	ACTION_FILL,
	ACTION_UNKNOWN_COPY,
	ACTION_SHARE,
	ACTION_FREE,
	ACTION_TO_HOST,
	ACTION_ALLOCATE,
};

// A probe's cookie.
struct probe {
	u32 number; // the library's, followed by the function's in the lowest bits
	u8 action;
	u8 argument; // counted from 1, or 0
	u8 unit;
	u8 unused;
};

struct caller {
	u64 last_site, last_ns;
	u64 result_address, looked_up; // of a look-up that has not returned
	u64 read_since_allocation;
	u32 last_library, work_at_last_round;
	bool has_retained, has_allocated;
};

TASK_STORAGE(callers, struct caller);

INLINE struct probe probe_of(struct pt_regs *regs)
{
	union { u64 cookie; struct probe probe; } both = { bpf_get_attach_cookie(regs) };

	return both.probe;
}

// NULL if the call is none of our business, or was seen already: overlays show one file under
// several identities, so it can be probed twice, and those probes run one after the other.
INLINE struct caller *enter_probe(struct pt_regs *regs, struct task_struct *task)
{
	if (!in_scope(task_state(&lineages, task)))
		return NULL;

	struct caller *caller = create_task_state(&callers, task);
	u32 library = probe_of(regs).number >> FUNCTION_BITS;
	u64 site = INSTRUCTION_POINTER(regs), now = bpf_ktime_get_boot_ns();

	if (!caller || (caller->last_site == site && caller->last_library != library &&
			now - caller->last_ns < SAME_CALL_NS))
		return NULL;
	caller->last_site = site;
	caller->last_library = library;
	caller->last_ns = now;
	return caller;
}

INLINE void leave_slow_probe(struct task_struct *task)
{
	struct caller *caller = task_state(&callers, task);

	if (caller)
		caller->last_ns = bpf_ktime_get_boot_ns();
}

// Tells Python of a call, in the layout of a load.
GLOBAL int report_call(u32 probe, u64 value, u32 owner)
{
	struct load_record record = { .probe = probe, .address = value, .thread = owner };

	if (!begin_record(bpf_get_current_task_btf()))
		return false;
	fill_header(&record.header, RECORD_LIBCUDA_CALL);
	return submit(&record, sizeof(record), UNHURRIED);
}
