// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The attach points in libcuda.
#pragma once
#include "device.h"
#include "launches.h"

// Python loads one of these two. The first needs Linux 6.0, and can read pages not yet resident.
SEC("uprobe.s")
int on_module_load(struct pt_regs *regs)
{
	return module_loading(regs, true);
}

SEC("uprobe")
int on_module_load_resident(struct pt_regs *regs)
{
	return module_loading(regs, false);
}

SEC("uprobe")
int on_context_call(struct pt_regs *regs)
{
	struct caller *caller = enter_probe(regs, bpf_get_current_task_btf());
	struct probe probe = probe_of(regs);

	// Some libraries retain the primary context around each piece of work.
	if (!caller || (probe.action == ACTION_RETAIN_CONTEXT && caller->has_retained))
		return 0;
	caller->has_retained = probe.action == ACTION_RETAIN_CONTEXT;
	report_call(probe.number, 0, 0);
	return 0;
}

SEC("uprobe")
int on_gpu_work(struct pt_regs *regs)
{
	return work_requested(regs);
}

SEC("uprobe")
int on_look_up(struct pt_regs *regs)
{
	return look_up_entered(regs);
}

SEC("uretprobe")
int on_look_up_return(struct pt_regs *regs)
{
	return look_up_returned(regs);
}

// For Python's layout check.
const struct {
	enum action action;
	struct probe probe;
	struct alias_record alias;
} libcuda_types SEC(".rodata") = {};
