// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The way out to Python, shared so that no container can take it from the others.
//
// Workloads write to the main ring, each container within a budget. Runtimes and hooks write to
// the rare ring, and so does a container over its budget, if the record is one that matters.
#pragma once
#include "core.h"

#define SECOND 1000000000ULL
#define MIB (1ULL << 20)
#define BPF_NOEXIST 1
#define BPF_RB_PROD_POS 3

#define MAIN_RING_SIZE (64 * MIB)
#define RARE_RING_SIZE (16 * MIB)
// For the ends of what was admitted: all the fold tables and exits that there can be take 1.3 MB.
#define OWED_ROOM (2 * MIB)
#define WAKE_AT (MIB / 4)

RING(records, MAIN_RING_SIZE);
RING(rare_records, RARE_RING_SIZE);

// Spending is a debt in nanoseconds, which time pays off.
#define RECORD_COST (SECOND / 10000)
#define RECORD_BUDGET (400000 * RECORD_COST)
#define BYTE_COST 512 // about 2 MB a second
#define MODEST (1 * MIB * BYTE_COST)
#define HEAVY (24 * MIB * BYTE_COST)
#define BYTE_DEBT_LIMIT (2 * HEAVY)
#define RARE_BYTE_COST 32768 // about 30 kB a second
#define RARE_BUDGET (MIB / 4 * RARE_BYTE_COST)
#define TOPIC_PERIOD (10 * SECOND)

// Ored to a topic, for the announcement that must precede a record about it.
#define ANNOUNCING TOPIC_COUNT

enum lane {
	LANE_UNCHOSEN,
	LANE_MAIN,
	LANE_RARE,
	LANE_OVERFLOW, // the rare ring, for a container over its budget
	LANE_OVER_BUDGET,
	LANE_FULL,
};

struct account {
	u64 records_paid_at, bytes_paid_at, rare_paid_at;
	u64 latest; // of the times at which it was used
	u64 flood_noticed_at, topics_cleared_at;
	u64 changes; // counts the calls that changed the driver's objects
	s64 fold_tables;
	u64 topics_sent[2 * TOPIC_COUNT / 64];
};

TABLE(accounts, LRU_HASH, 8192, u64, struct account);
const struct account new_account SEC(".rodata") = {};

INLINE bool is_of_runtime(const struct lineage *lineage)
{
	return lineage && lineage->role >= ROLE_RUNTIME && lineage->role != ROLE_WORKLOAD;
}

// A container whose start was seen has one account, whatever cgroups it makes. Its hooks have another.
INLINE u64 account_number(const struct lineage *lineage)
{
	if (!lineage || lineage->role < ROLE_RUNTIME)
		return bpf_get_current_cgroup_id();
	return lineage->role == ROLE_WORKLOAD ? lineage->start_id : ~lineage->start_id;
}

INLINE struct account *account_of(u64 number)
{
	struct account *account = bpf_map_lookup_elem(&accounts, &number);

	if (account)
		return account;
	bpf_map_update_elem(&accounts, &number, &new_account, BPF_NOEXIST);
	return bpf_map_lookup_elem(&accounts, &number);
}

INLINE s64 debt(u64 paid_at, u64 now)
{
	return paid_at - now;
}

// Two CPUs may both catch up with `now`, which forgives one record.
INLINE void spend(u64 *paid_at, u64 now, u64 cost)
{
	if (debt(*paid_at, now) < 0)
		*paid_at = now + cost;
	else
		__sync_fetch_and_add(paid_at, cost);
}

INLINE bool has_lane(u32 lane)
{
	return lane <= LANE_OVERFLOW;
}

// The more a container has written of late, the less of a ring it may fill.
INLINE u32 usual_lane(struct account *account, u64 now, bool of_runtime)
{
	if (!account)
		return LANE_FULL;

	s64 bytes = debt(account->bytes_paid_at, now);

	if (of_runtime) {
		bool is_crowded = bpf_ringbuf_query(&rare_records, BPF_RB_AVAIL_DATA) > RARE_RING_SIZE / 4 * 3;

		return is_crowded && bytes > (s64)MODEST ? LANE_FULL : LANE_RARE;
	}
	if (debt(account->records_paid_at, now) > (s64)RECORD_BUDGET)
		return LANE_OVER_BUDGET;

	u64 waiting = bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA);

	if (bytes <= (s64)MODEST)
		return waiting > MAIN_RING_SIZE - OWED_ROOM ? LANE_FULL : LANE_MAIN;
	if (bytes > (s64)HEAVY)
		return waiting > MAIN_RING_SIZE / 8 * 5 ? LANE_OVER_BUDGET : LANE_MAIN;
	return waiting > MAIN_RING_SIZE / 8 * 7 ? LANE_FULL : LANE_MAIN;
}

// Once its small budget there is spent too, a container still gets the first record on each
// topic through, so that a flood of one dangerous call does not hide another.
GLOBAL int may_overflow(struct account *account, u64 now, u32 topic)
{
	u64 word = topic / 64, bit = 1ULL << topic % 64;

	OPAQUE(word);
	if (!account || word >= sizeof(account->topics_sent) / sizeof(u64) ||
	    bpf_ringbuf_query(&rare_records, BPF_RB_AVAIL_DATA) > RARE_RING_SIZE / 2)
		return false;
	if (debt(account->topics_cleared_at + TOPIC_PERIOD, now) < 0) { // another CPU's time may be later
		account->topics_cleared_at = now;
		bpf_probe_read_kernel(account->topics_sent, sizeof(account->topics_sent), new_account.topics_sent);
	}
	if (account->topics_sent[word] & bit)
		return debt(account->rare_paid_at, now) < (s64)RARE_BUDGET;
	account->topics_sent[word] |= bit;
	return true;
}

// Every other topic may overflow.
INLINE bool is_routine(u32 topic)
{
	topic &= ~ANNOUNCING;
	return topic == RECORD_IOCTL || topic == RECORD_DRIVER_OPEN || topic == RECORD_DRIVER_CLOSE ||
	       topic == RECORD_LIBCUDA_FORK || topic == RECORD_MODULE_LOAD ||
	       (topic >= RECORD_IMAGE_SOURCE && topic <= RECORD_KERNEL_ALIAS);
}

// These finish what an admitted record began, or come once a second, so they need no budget.
INLINE bool is_owed(u32 topic)
{
	return topic == RECORD_PROCESS_EXIT || topic == RECORD_REPEATS || (topic & ~ANNOUNCING) == RECORD_FLOOD;
}

// For the current task's next record.
GLOBAL int choose_lane(u32 topic)
{
	struct lineage *lineage = task_state(&lineages, bpf_get_current_task_btf());

	if (is_owed(topic))
		return is_of_runtime(lineage) ? LANE_RARE : LANE_MAIN;

	struct account *account = account_of(account_number(lineage));
	u64 now = bpf_ktime_get_boot_ns();
	u32 lane = usual_lane(account, now, is_of_runtime(lineage));

	return has_lane(lane) || is_routine(topic) || !may_overflow(account, now, topic) ? lane : LANE_OVERFLOW;
}

// Refused bytes are charged too, so that a flood never comes to look modest.
INLINE int charge(struct account *account, u64 now, u32 lane, u64 size)
{
	if (!account)
		return 0;
	if (now > account->latest)
		account->latest = now;
	if (debt(account->bytes_paid_at, now) < (s64)BYTE_DEBT_LIMIT)
		spend(&account->bytes_paid_at, now, size * BYTE_COST);
	if (lane == LANE_MAIN)
		spend(&account->records_paid_at, now, RECORD_COST);
	else if (lane == LANE_OVERFLOW && debt(account->rare_paid_at, now) < (s64)RARE_BUDGET)
		spend(&account->rare_paid_at, now, size * RARE_BYTE_COST);
	return 0;
}

GLOBAL int charge_current(u32 lane, u64 size)
{
	struct lineage *lineage = task_state(&lineages, bpf_get_current_task_btf());

	return charge(account_of(account_number(lineage)), bpf_ktime_get_boot_ns(), lane, size);
}

// Python polls on a timer, so a wake-up is spent only once as a ring begins to fill, and on
// records that send it to look at something short-lived.
enum urgency { UNHURRIED, URGENT };

INLINE bool write_to(void *ring, void *record, u64 size, enum urgency urgency)
{
	u64 footprint = size + 16;

	OPAQUE(footprint);
	footprint &= 0xffff; // or Linux 6.12 ties it to `size`, and loses that one's bounds

	bool wake = urgency == URGENT || WAKE_AT - bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) <= footprint;

	return !bpf_ringbuf_output(ring, record, size, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// By the lane in its header. Nothing is charged or counted.
INLINE bool send(void *record, u64 size, enum urgency urgency)
{
	struct header *header = record;

	if (header->lane == LANE_MAIN)
		return write_to(&records, record, size, urgency);
	if (!has_lane(header->lane))
		return false;
	header->place = bpf_ringbuf_query(&records, BPF_RB_PROD_POS);
	return write_to(&rare_records, record, size, urgency);
}

INLINE void count_refusal(u32 lane)
{
	count_loss(lane == LANE_OVER_BUDGET ? LOSS_OVER_BUDGET : LOSS_RING_FULL);
}

INLINE bool submit(void *record, u64 size, enum urgency urgency)
{
	struct header *header = record;

	if (header->lane == LANE_UNCHOSEN)
		header->lane = choose_lane(header->kind);

	bool is_sent = send(record, size, urgency);

	if (!is_sent)
		count_refusal(header->lane);
	charge_current(header->lane, size);
	return is_sent;
}
