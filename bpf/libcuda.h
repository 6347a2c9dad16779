// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The attach points in libcuda.
#pragma once
#include "device.h"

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
