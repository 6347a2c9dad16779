// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Builds the strings of a text_record: cgroups, arguments and loader variables.
#pragma once
#include "rings.h"

#define STEPS 64 // loops run STEPS x STEPS times at most

GLOBAL int clear_text(struct scratch *scratch, u32 kind, const struct lineage *lineage, u32 lane)
{
	if (!scratch)
		return 0;

	struct text_record *record = &scratch->text;

	__builtin_memset(record, 0, offsetof(struct text_record, text));
	fill_header(&record->header, kind);
	record->header.lane = lane;
	if (lineage)
		record->lineage = *lineage;
	return 0;
}

// The lane is chosen first, as all parts of a record must take the same.
INLINE struct text_record *start_text(struct scratch *scratch, enum record_kind kind,
				      const struct lineage *lineage)
{
	clear_text(scratch, kind, lineage, choose_lane(kind));
	return &scratch->text;
}

INLINE u64 text_size(struct text_record *record)
{
	u64 size = offsetof(struct text_record, text) + record->length;

	OPAQUE(size);
	return size <= sizeof(*record) ? size : offsetof(struct text_record, text);
}

// Apart from the rest, so that Python reads a bundle before a brief container's is removed.
RING(runtime_records, 1 << 20);

INLINE bool send_text(struct text_record *record, enum urgency urgency)
{
	if (record->header.kind == RECORD_RUNTIME)
		return !bpf_ringbuf_output(&runtime_records, record, text_size(record), BPF_RB_FORCE_WAKEUP);
	return send(record, text_size(record), urgency);
}

INLINE u64 whole_length(struct text_record *record)
{
	return record->sent_ahead + record->length;
}

GLOBAL int submit_text(struct text_record *record, u32 urgency)
{
	if (!record)
		return false;
	charge_current(record->header.lane, offsetof(struct text_record, text) + whole_length(record));
	if (send_text(record, urgency))
		return true;
	count_refusal(record->header.lane);
	return false;
}

INLINE void make_room(struct text_record *record)
{
	if (record->length < TEXT_CAPACITY || whole_length(record) >= TEXT_LIMIT)
		return;
	record->flags |= FLAG_PART;
	send_text(record, UNHURRIED); // Python counts a record that has lost a part
	record->flags &= ~FLAG_PART;
	record->sent_ahead += record->length;
	record->length = 0;
}

enum memory { KERNEL_MEMORY, USER_MEMORY };

// Returns the bytes read, with the NUL, or 0 if the string is unreadable or the record is full.
GLOBAL int append_string(struct text_record *record, u32 tag, u64 address, u32 memory)
{
	if (!record)
		return 0;
	make_room(record);

	u64 at = record->length;

	OPAQUE(at);
	if (at >= TEXT_CAPACITY)
		return 0;

	char *to = record->text + at;
	long length = memory == USER_MEMORY ? bpf_probe_read_user_str(to + 1, STRING_LIMIT, address)
					    : bpf_probe_read_kernel_str(to + 1, STRING_LIMIT, (void *)address);

	if (length <= 0)
		return 0;
	to[0] = tag;
	record->length = at + 1 + length;
	return length;
}

INLINE void append_mark(struct text_record *record, enum text_tag tag)
{
	make_room(record);

	u64 at = record->length;

	OPAQUE(at);
	if (at >= TEXT_CAPACITY)
		return;
	record->text[at] = tag;
	record->text[at + 1] = 0;
	record->length = at + 2;
}

#define CGROUP_STEPS 16 // it climbs CGROUP_STEPS x CGROUP_STEPS levels at most
#define CGROUP_NAMED_LEVELS CGROUP_STEPS

struct climb {
	u64 cgroup;
};

// Goes to the parent if the cgroup lies below `level`, and names it first if there is a record.
GLOBAL int climb_step(struct climb *climb, struct text_record *record, int level)
{
	if (!climb)
		return false;

	struct cgroup *cgroup = (void *)climb->cgroup;

	if (READ(cgroup, level) <= level)
		return false;
	append_string(record, TEXT_CGROUP, (u64)READ(READ(cgroup, kn), name), KERNEL_MEMORY);
	climb->cgroup = (u64)READ(READ(cgroup, self.parent), cgroup);
	return true;
}

GLOBAL int climb_steps(struct climb *climb, struct text_record *record, int level)
{
	NO_UNROLL
	for (int i = 0; i < CGROUP_STEPS; i++)
		if (!climb_step(climb, record, level))
			return false;
	return true;
}

// Only the levels near the root are named: a workload may own, and name, those below its own.
INLINE void append_cgroup(struct text_record *record, u64 cgroup)
{
	struct climb climb = { cgroup };

	NO_UNROLL
	for (int i = 0; i < CGROUP_STEPS; i++)
		if (!climb_steps(&climb, NULL, CGROUP_NAMED_LEVELS))
			break;
	climb_steps(&climb, record, 0);
}

// A cursor over the argument or environment strings of a new program.
struct strings {
	u64 at, end;
	u32 tag;
	u32 inside_string;
};

INLINE bool is_loader_variable(u64 address)
{
	char name[16] = {};

	bpf_probe_read_user_str(name, sizeof(name), address);
	return STARTS_WITH(name, "LD_PRELOAD=") || STARTS_WITH(name, "LD_AUDIT=") ||
	       STARTS_WITH(name, "LD_LIBRARY_PATH") || STARTS_WITH(name, "GCONV_PATH=");
}

// Takes the next string, or the next piece of a long one. Returns true at the end.
GLOBAL int strings_step(struct text_record *record, struct strings *strings)
{
	if (!record || !strings || strings->at >= strings->end)
		return true;
	make_room(record);

	// Environments hold secrets: all but the loader's variables are measured and taken back.
	bool keep = !strings->inside_string &&
		    (strings->tag == TEXT_ARGUMENT || is_loader_variable(strings->at));
	u16 length_before = record->length;
	int length = append_string(record, strings->tag, strings->at, USER_MEMORY);

	if (!keep)
		record->length = length_before;
	strings->inside_string = length == STRING_LIMIT;
	strings->at += length - strings->inside_string;
	return length == 0;
}

GLOBAL int strings_steps(struct text_record *record, struct strings *strings)
{
	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (strings_step(record, strings))
			return true;
	return false;
}

// Returns false if some were left out.
GLOBAL int append_strings(struct text_record *record, u32 tag, u64 start, u64 end)
{
	struct strings strings = { start, end, tag };

	NO_UNROLL
	for (int i = 0; i < STEPS; i++)
		if (strings_steps(record, &strings))
			break;
	return strings.at >= end;
}

INLINE void append_arguments(struct text_record *record, struct task_struct *task)
{
	if (!append_strings(record, TEXT_ARGUMENT, task->mm->arg_start, task->mm->arg_end))
		record->flags |= FLAG_ARGUMENTS_CUT;
}
