// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Counts the calls that a busy thread repeats byte for byte, in place of sending each.
//
// A thread counts in a table for a second at most. A call seen twice is sent once more, marked with
// its slot, and only counted from then on. Only that thread writes to the table, so the counts are
// exact. Python reads the tables of threads that have gone quiet.
#pragma once
#include "rings.h"

HELPER(7, u32, bpf_get_prandom_u32, void);

#define BUSY_CALLS 1000 // in a second
#define BUSY_ACCOUNT (RECORD_BUDGET / 4)
#define TABLE_LIMIT 2048
#define TABLES_PER_ACCOUNT 128
#define FEW_TABLES 4
#define PROBES 4
// A thread that repeats nothing has only the first calls of each round compared.
#define MISS_ROUND 2048
#define COMPARED_IN_ROUND 256
#define PAYLOAD_WORDS (sizeof(((struct ioctl_record *)0)->data) / sizeof(u64))

struct fold_table {
	struct repeats_record repeats;
	u64 account, changes, opened_at;
	u64 secret; // so that no call can be made to pass for another
	u64 sent; // a bit for each slot whose call Python has
	u64 hashes[FOLD_SLOTS];
};

TABLE(fold_tables, HASH, TABLE_LIMIT, u64, struct fold_table);
TABLE(open_fold_tables, ARRAY, 1, u32, s64); // how many
const struct fold_table new_fold_table SEC(".rodata") = {};

GLOBAL int count_fold_tables(struct account *account, s64 change)
{
	s64 *in_all = bpf_map_lookup_elem(&open_fold_tables, &(u32){ 0 });

	if (account)
		__sync_fetch_and_add(&account->fold_tables, change);
	if (in_all)
		__sync_fetch_and_add(in_all, change);
	return 0;
}

// A sleeping thread keeps its table, so the last quarter is for containers that have few.
GLOBAL int has_room_for_table(struct account *account)
{
	s64 *in_all = bpf_map_lookup_elem(&open_fold_tables, &(u32){ 0 });

	return account && in_all &&
	       account->fold_tables < (*in_all < TABLE_LIMIT / 4 * 3 ? TABLES_PER_ACCOUNT : FEW_TABLES);
}

GLOBAL int close_fold_table(struct scratch *scratch)
{
	if (!scratch || !scratch->fold_table)
		return 0;

	u64 number = scratch->fold_table;
	struct fold_table *table = bpf_map_lookup_elem(&fold_tables, &number);

	scratch->fold_table = 0;
	if (!table)
		return 0;
	count_fold_tables(bpf_map_lookup_elem(&accounts, &table->account), -1);
	if (table->sent && !submit(&table->repeats, sizeof(table->repeats), UNHURRIED)) {
		u64 lost = 0;

		NO_UNROLL
		for (int i = 0; i < FOLD_SLOTS; i++)
			lost += table->repeats.counts[i];
		count_losses(LOSS_RING_FULL_CALLS, lost);
	}
	bpf_map_delete_elem(&fold_tables, &number);
	return 0;
}

INLINE struct fold_table *open_fold_table(struct scratch *scratch, struct account *account, u64 owner, u64 now)
{
	u64 number = unique_number() * FOLD_SLOTS;

	if (!has_room_for_table(account) || bpf_map_update_elem(&fold_tables, &number, &new_fold_table, BPF_NOEXIST))
		return NULL;

	struct fold_table *table = bpf_map_lookup_elem(&fold_tables, &number);

	if (!table)
		return NULL;
	count_fold_tables(account, 1);
	fill_header(&table->repeats.header, RECORD_REPEATS);
	table->repeats.table = scratch->fold_table = number;
	table->account = owner;
	table->changes = account->changes;
	table->opened_at = now;
	table->secret = (u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32() | 1;
	return table;
}

// The same bytes mean something else once the container has changed its objects.
INLINE struct fold_table *current_fold_table(struct scratch *scratch, struct account *account, u64 owner, u64 now)
{
	struct fold_table *table = bpf_map_lookup_elem(&fold_tables, &(u64){ scratch->fold_table });

	if (table && now - table->opened_at < SECOND && table->changes == account->changes)
		return table;
	close_fold_table(scratch);
	return open_fold_table(scratch, account, owner, now);
}

// An ordinary program is never folded, and each of its calls keeps its time and order.
INLINE bool is_busy(struct scratch *scratch, struct account *account, u64 now)
{
	u64 elapsed = now - scratch->second_began;

	if (elapsed >= SECOND) {
		scratch->calls_last_second = elapsed < 2 * SECOND ? scratch->calls_this_second : 0;
		scratch->calls_this_second = 0;
		scratch->second_began = now;
	}
	return ++scratch->calls_this_second > BUSY_CALLS || scratch->calls_last_second > BUSY_CALLS ||
	       debt(account->records_paid_at, now) > (s64)BUSY_ACCOUNT;
}

INLINE bool is_worth_comparing(struct scratch *scratch)
{
	return scratch->fold_misses++ % MISS_ROUND < COMPARED_IN_ROUND;
}

// With a single round, a flipped top bit would have a known effect that the next word could undo.
INLINE u64 mix(u64 hash, u64 word, u64 secret)
{
	hash = (hash ^ word) * secret;
	hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

struct hashing {
	u64 hash, secret;
};

GLOBAL int hash_call(struct ioctl_record *record, struct hashing *hashing)
{
	if (!record || !hashing)
		return 0;

	u64 length = 2 * ((u64)record->argument_length + record->block_length);
	u64 hash = hashing->hash, secret = hashing->secret;

	OPAQUE(length);
	if (length > sizeof(record->data) - sizeof(u64))
		return 0;
	*(u64 *)(record->data + length) = 0;
	for (u64 *word = (u64 *)&record->node; word < &record->fold; word++)
		hash = mix(hash, *word, secret);

	u64 words = (length + 7) / 8;

	NO_UNROLL
	for (u64 i = 0; i < PAYLOAD_WORDS; i++) {
		OPAQUE(words);
		if (i >= words)
			break;
		hash = mix(hash, ((u64 *)record->data)[i], secret);
	}
	hashing->hash = hash;
	return 0;
}

// True if the call has been counted. Otherwise it is to be sent, and if `fold` has been set in it,
// note_fold_sent() is to follow.
GLOBAL int fold_call(struct scratch *scratch, struct account *account, u64 owner, u64 now)
{
	if (!scratch || !account)
		return false;

	struct fold_table *table = current_fold_table(scratch, account, owner, now);

	if (!table)
		return false;

	struct hashing hashing = { table->secret + scratch->identity, table->secret };
	u64 unused = FOLD_SLOTS;

	hash_call(&scratch->ioctl, &hashing);
	NO_UNROLL
	for (u64 i = 0; i < PROBES; i++) {
		u64 slot = hashing.hash + i;

		OPAQUE(slot);
		slot %= FOLD_SLOTS;

		bool is_sent = table->sent >> slot & 1;

		if (table->hashes[slot] != hashing.hash) {
			if (!is_sent && (unused == FOLD_SLOTS || !table->hashes[slot]))
				unused = slot;
			continue;
		}
		scratch->fold_misses = 0;
		if (!is_sent) {
			scratch->ioctl.fold = table->repeats.table + slot;
			return false;
		}
		table->repeats.header.time_ns = scratch->ioctl.header.time_ns;
		table->repeats.counts[slot]++;
		return true;
	}
	OPAQUE(unused);
	if (unused < FOLD_SLOTS)
		table->hashes[unused] = hashing.hash;
	return false;
}

INLINE void note_fold_sent(struct scratch *scratch)
{
	struct fold_table *table = bpf_map_lookup_elem(&fold_tables, &(u64){ scratch->fold_table });

	if (table)
		table->sent |= 1ULL << scratch->ioctl.fold % FOLD_SLOTS;
}
