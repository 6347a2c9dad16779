// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The device layer: notices copies of libcuda, and copies the GPU code handed to its load calls.
#pragma once
#include "probes.h"

#define FATBIN_WRAPPER_MAGIC 0x466243b1
#define FATBIN_MAGIC 0xba55ed50
#define ELF_MAGIC 0x464c457f
#define IMAGE_PAGES 1024 // Python reads a larger image from the process
#define SAMPLE_PAGES 256 // of such an image, for Python to compare
#define PAGES_AT_ONCE 32

// A ring of its own, so that large images never push events out.
#define IMAGE_RING_SIZE (16 << 20)
RING(images, IMAGE_RING_SIZE);
TABLE(images_paid_at, LRU_HASH, 1024, u64, u64); // by account

INLINE void notice_libcuda(struct task_struct *task, struct file *file)
{
	char name[12] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), READ(READ(file, f_path.dentry), d_name.name));
	if (!STARTS_WITH(name, "libcuda.so"))
		return;

	struct text_record *record = begin_text(task, RECORD_LIBCUDA_MAP, NULL);

	if (!record)
		return;
	bpf_map_update_elem(&libcuda_users, &(u32){ task->tgid }, &(u8){ true }, BPF_ANY);
	append_path(record, SLOT_TARGET, path_of_file(file), NULL);
	submit_text(record, URGENT);
}

// A child inherits the mapping, and its probes must stay when the parent exits.
INLINE void pass_libcuda_on(struct task_struct *task, struct task_struct *child)
{
	if (!bpf_map_lookup_elem(&libcuda_users, &(u32){ task->tgid }))
		return;

	struct text_record *record = begin_text(task, RECORD_LIBCUDA_FORK, NULL);

	if (!record)
		return;
	bpf_map_update_elem(&libcuda_users, &(u32){ child->tgid }, &(u8){ true }, BPF_ANY);
	record->related_pid = visible_pid((u64)READ(child, group_leader));
	submit_text(record, UNHURRIED);
}

INLINE void libcuda_unmapped(struct task_struct *task)
{
	u32 pid = task->tgid;

	if (bpf_map_lookup_elem(&libcuda_users, &pid)) // takes no lock, as a deletion does
		bpf_map_delete_elem(&libcuda_users, &pid);
}

struct copy {
	u64 address, offset, size;
	u32 is_text;
	u32 unused;
};

INLINE long read_user(void *to, u32 size, u64 from, const bool may_sleep)
{
	return may_sleep ? bpf_copy_from_user(to, size, from) : bpf_probe_read_user(to, size, from);
}

// Sends the rest of the current page. Returns true when the copy is over, whole or not.
INLINE int copy_page(struct image_chunk *chunk, struct copy *copy, const bool may_sleep)
{
	if (!chunk || !copy || copy->offset >= copy->size)
		return true;

	u64 from = copy->address + copy->offset;
	u64 length = PAGE_SIZE - from % PAGE_SIZE;

	if (length > copy->size - copy->offset)
		length = copy->size - copy->offset;
	OPAQUE(length);
	if (length > PAGE_SIZE || read_user(chunk->data, length, from, may_sleep))
		return true;
	if (copy->is_text) {
		long with_nul = bpf_probe_read_user_str(chunk->data, length + 1, from);

		// What lies behind the text is the tenant's data, and is not sent.
		if (with_nul > 0 && with_nul <= length) {
			length = with_nul;
			copy->size = copy->offset + length;
		}
	}
	chunk->offset = copy->offset;
	copy->offset += length;
	OPAQUE(length);
	return length > PAGE_SIZE ||
	       bpf_ringbuf_output(&images, chunk, offsetof(struct image_chunk, data) + length, BPF_RB_NO_WAKEUP);
}

// Works out how much to copy. Python measures the image again, with more care, before it hashes.
INLINE void measure_image(struct copy *copy, const bool may_sleep)
{
	union {
		u32 magic;
		struct { u32 magic, version; u64 fatbin; } wrapper;
		struct { u32 magic; u16 version, header_size; u64 size; } fatbin;
		struct {
			u8 ignored[32];
			u64 segments_at, sections_at;
			u32 flags;
			u16 header_size, segment_size, segments, section_size, sections, names;
		} elf;
	} head = {};

	read_user(&head, sizeof(head.wrapper), copy->address, may_sleep);
	if (head.magic == FATBIN_WRAPPER_MAGIC) {
		copy->address = head.wrapper.fatbin;
		read_user(&head, sizeof(head.fatbin), copy->address, may_sleep);
	}
	if (head.magic == FATBIN_MAGIC) {
		copy->size = head.fatbin.header_size + head.fatbin.size;
	} else if (head.magic == ELF_MAGIC) {
		read_user(&head, sizeof(head.elf), copy->address, may_sleep);

		u64 segments_end = head.elf.segments_at + (u64)head.elf.segments * head.elf.segment_size;
		u64 sections_end = head.elf.sections_at + (u64)head.elf.sections * head.elf.section_size;

		copy->size = segments_end > sections_end ? segments_end : sections_end;
	} else {
		copy->is_text = true;
		copy->size = IMAGE_PAGES * PAGE_SIZE;
	}
	if (copy->size > IMAGE_PAGES * PAGE_SIZE)
		copy->size = SAMPLE_PAGES * PAGE_SIZE;
}

#define COPY_FUNCTIONS(name, may_sleep)                                         \
	GLOBAL int name##_page(struct image_chunk *chunk, struct copy *copy)    \
	{                                                                       \
		return copy_page(chunk, copy, may_sleep);                       \
	}                                                                       \
	GLOBAL int name##_pages(struct image_chunk *chunk, struct copy *copy)   \
	{                                                                       \
		NO_UNROLL                                                       \
		for (int i = 0; i < PAGES_AT_ONCE; i++)                         \
			if (name##_page(chunk, copy))                           \
				return true;                                    \
		return false;                                                   \
	}
COPY_FUNCTIONS(copy_resident, false)
COPY_FUNCTIONS(copy_any, true)

// Says which file an image lies in, or that it lies in none. If the kernel cannot tell, this sends
// nothing, and Python looks in /proc.
GLOBAL int send_image_source(u64 address)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = NULL;

	if (!HAS_FIND_VMA || bpf_find_vma(task, address, take_mapped_file, &file, 0))
		return 0;

	struct text_record *record = begin_text(task, RECORD_IMAGE_SOURCE, NULL);

	if (!record)
		return 0;
	record->number = address;
	record->related_pid = bpf_get_current_pid_tgid();
	if (file)
		append_path(record, SLOT_TARGET, path_of_file(file), NULL);
	submit_text(record, UNHURRIED);
	return 0;
}

// Half of the ring is kept for containers that have loaded little of late. Python reads the others'
// images from their processes.
GLOBAL int may_copy_image(u64 size)
{
	u64 account = account_number(task_state(&lineages, bpf_get_current_task_btf()));
	u64 now = bpf_ktime_get_boot_ns(), *paid_at = bpf_map_lookup_elem(&images_paid_at, &account);
	s64 owed = paid_at && debt(*paid_at, now) > 0 ? debt(*paid_at, now) : 0;
	u64 next = now + owed + size * BYTE_COST;

	if (owed > (s64)MODEST && bpf_ringbuf_query(&images, BPF_RB_AVAIL_DATA) > IMAGE_RING_SIZE / 2)
		return false;
	if (owed < (s64)BYTE_DEBT_LIMIT)
		bpf_map_update_elem(&images_paid_at, &account, &next, BPF_ANY);
	return true;
}

// Every load function takes its image, or the name of its file, as the second argument.
INLINE int module_loading(struct pt_regs *regs, const bool may_sleep)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct scratch *scratch = enter_probe(regs, task) ? begin_record(task) : NULL;

	if (!scratch)
		return 0;

	struct probe probe = probe_of(regs);
	struct load_record record = { .probe = probe.number, .thread = bpf_get_current_pid_tgid() };
	struct copy copy = { .address = SECOND_FUNCTION_ARGUMENT(regs) };

	fill_header(&record.header, RECORD_MODULE_LOAD);
	if (probe.action == ACTION_LOAD_IMAGE) {
		measure_image(&copy, may_sleep);
		send_image_source(copy.address);
		if (!may_copy_image(copy.is_text ? PAGE_SIZE : copy.size))
			copy.size = 0;
	} else {
		copy.is_text = true;
		copy.size = STRING_LIMIT;
	}
	record.address = copy.address;
	scratch->chunk.time_ns = record.header.time_ns;
	scratch->chunk.thread = record.thread;
	NO_UNROLL
	for (int i = 0; i < IMAGE_PAGES / PAGES_AT_ONCE; i++)
		if (may_sleep ? copy_any_pages(&scratch->chunk, &copy) : copy_resident_pages(&scratch->chunk, &copy))
			break;
	submit(&record, sizeof(record), URGENT);
	leave_slow_probe(task);
	return 0;
}
