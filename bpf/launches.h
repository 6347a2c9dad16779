// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Counts launches and copies. Python is told of each new counter, reads it every few seconds, and
// removes it when its process has gone.
#pragma once
#include "probes.h"

#define KERNELS_PER_PROCESS 4096
#define NO_KERNEL 0

struct tally {
	u64 calls, bytes;
};

struct traffic {
	struct tally allocated, to_device, to_host, on_device, fill, unknown, shared, launched, swept;
	u64 graphs, unnamed; // among the launches
	u32 work; // calls that can put something into memory
	u32 kernels;
};

struct kernel_key {
	u64 handle;
	u64 process;
};

struct alias_record {
	struct header header;
	u64 handle, same_as;
};

TABLE(traffic, HASH, 4096, u32, struct traffic);
TABLE(launches, HASH, 16384, struct kernel_key, u64);
// Some libraries look a kernel up again before each launch.
TABLE(named_kernels, LRU_HASH, 4096, struct kernel_key, u64);
const struct traffic no_traffic SEC(".rodata") = {}; // too large for the stack

INLINE u64 argument_of(struct pt_regs *regs, u8 position)
{
	// Loaded before the choice is made: the verifier wants each load at a fixed offset.
	u64 first = FIRST_FUNCTION_ARGUMENT(regs), second = SECOND_FUNCTION_ARGUMENT(regs);
	u64 third = THIRD_FUNCTION_ARGUMENT(regs), fifth = FIFTH_FUNCTION_ARGUMENT(regs);

	OPAQUE(first);
	OPAQUE(second);
	OPAQUE(third);
	OPAQUE(fifth);
	return position == 1 ? first : position == 2 ? second : position == 3 ? third : position == 5 ? fifth : 0;
}

INLINE struct traffic *traffic_of(u32 process, u32 probe)
{
	struct traffic *totals = bpf_map_lookup_elem(&traffic, &process);

	if (totals)
		return totals;
	if (!bpf_map_update_elem(&traffic, &process, &no_traffic, BPF_NOEXIST) &&
	    !report_call(probe, NO_KERNEL, process))
		bpf_map_delete_elem(&traffic, &process);
	totals = bpf_map_lookup_elem(&traffic, &process);
	if (!totals)
		count_loss(LOSS_NO_MEMORY);
	return totals;
}

INLINE void count_launch(struct traffic *totals, u32 process, u32 probe, u64 handle)
{
	struct kernel_key key = { handle, process };
	u64 *count = bpf_map_lookup_elem(&launches, &key);

	if (!count && handle != NO_KERNEL && totals->kernels < KERNELS_PER_PROCESS) {
		if (!bpf_map_update_elem(&launches, &key, &(u64){ 0 }, BPF_NOEXIST)) {
			if (report_call(probe, handle, process))
				__sync_fetch_and_add(&totals->kernels, 1);
			else
				bpf_map_delete_elem(&launches, &key);
		}
		count = bpf_map_lookup_elem(&launches, &key);
	}
	if (count)
		__sync_fetch_and_add(count, 1);
	else
		__sync_fetch_and_add(&totals->unnamed, 1);
}

INLINE void add(struct tally *tally, u64 bytes)
{
	__sync_fetch_and_add(&tally->calls, 1);
	__sync_fetch_and_add(&tally->bytes, bytes);
}

// A round is one thread's allocation, copy out and free, since the calls of a server's threads fall
// into every order. It is a sweep if no thread has worked since this one's last round.
INLINE void end_round(struct traffic *totals, struct caller *caller)
{
	if (caller->read_since_allocation) {
		if (caller->work_at_last_round == totals->work)
			add(&totals->swept, caller->read_since_allocation);
		caller->work_at_last_round = totals->work;
	}
	caller->read_since_allocation = caller->has_allocated = 0;
}

#define SIZE_LIMIT (1ULL << 40) // no GPU has more, and a sum of such sizes does not wrap soon

INLINE int work_requested(struct pt_regs *regs)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct probe probe = probe_of(regs);
	u32 process = task->tgid;
	struct caller *caller = enter_probe(regs, task);
	struct traffic *totals = caller ? traffic_of(process, probe.number) : NULL;

	if (!caller || !totals)
		return 0;

	u64 argument = argument_of(regs, probe.argument);
	u64 bytes = argument < SIZE_LIMIT ? argument * probe.unit : 0;

	switch (probe.action) {
	case ACTION_ALLOCATE:
		add(&totals->allocated, bytes);
		caller->has_allocated = true;
		return 0;
	case ACTION_TO_HOST:
		add(&totals->to_host, bytes);
		if (caller->has_allocated)
			caller->read_since_allocation += bytes;
		return 0;
	case ACTION_FREE:
		end_round(totals, caller);
		return 0;
	case ACTION_LAUNCH:
		add(&totals->launched, 0);
		count_launch(totals, process, probe.number, argument);
		break;
	case ACTION_LAUNCH_GRAPH:
		add(&totals->launched, 0);
		__sync_fetch_and_add(&totals->graphs, 1);
		break;
	case ACTION_TO_DEVICE:
		add(&totals->to_device, bytes);
		break;
	case ACTION_ON_DEVICE:
		add(&totals->on_device, bytes);
		break;
	case ACTION_FILL:
		add(&totals->fill, bytes);
		break;
	case ACTION_UNKNOWN_COPY:
		add(&totals->unknown, bytes);
		break;
	case ACTION_SHARE:
		add(&totals->shared, 0);
		break;
	}
	__sync_fetch_and_add(&totals->work, 1);
	return 0;
}

INLINE int look_up_entered(struct pt_regs *regs)
{
	struct caller *caller = enter_probe(regs, bpf_get_current_task_btf());

	if (caller) {
		caller->result_address = FIRST_FUNCTION_ARGUMENT(regs);
		caller->looked_up = argument_of(regs, probe_of(regs).argument);
	}
	return 0;
}

// The name is read now, when libcuda has just brought it into memory.
INLINE int look_up_returned(struct pt_regs *regs)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct caller *caller = task_state(&callers, task);
	struct kernel_key key = { .process = task->tgid };

	if (!caller || !caller->result_address)
		return 0;
	bpf_probe_read_user(&key.handle, sizeof(key.handle), caller->result_address);
	caller->result_address = 0;
	if ((u32)FUNCTION_RESULT(regs) || !key.handle)
		return 0;

	u64 *sent = bpf_map_lookup_elem(&named_kernels, &key), source = caller->looked_up;

	if (probe_of(regs).action == ACTION_ALIAS_KERNEL) {
		struct alias_record alias = { .handle = key.handle, .same_as = source };

		fill_header(&alias.header, RECORD_KERNEL_ALIAS);
		if ((sent && *sent == source) || !submit(&alias, sizeof(alias), UNHURRIED))
			return 0;
	} else {
		struct text_record *record = begin_text(task, RECORD_KERNEL_NAME, NULL);

		if (!record)
			return 0;
		record->number = key.handle;
		source ^= (u64)append_string(record, TEXT_REQUESTED, source, USER_MEMORY) << 48;
		if ((sent && *sent == source) || !submit_text(record, UNHURRIED))
			return 0;
	}
	bpf_map_update_elem(&named_kernels, &key, &source, BPF_ANY);
	return 0;
}
