// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reaches a verdict by following the decision graph that Python compiles from the deny rules.
// src/gpuwarden/sensor/enforce_layouts.py mirrors the types here.
#pragma once
#include "core.h"

#define SIGKILL 9
#define EPERM 1

// A node is a number whose low byte is what it asks. The answer chooses an edge to the next node.
enum question {
	ASK_NOTHING, // a leaf: the rest of its number is a rule's, or 0 for none
	ASK_KIND,
	ASK_CONTAINER,
	ASK_ROLE,
	ASK_ADMIN,
	ASK_UID,
	ASK_DEVICE,
	ASK_UVM,
	ASK_NUMBER,
	ASK_WRAPPED,
	ASK_UNREADABLE,
	ASK_CLASS,
	ASK_CONTROL,
	ASK_INTERFACE,
	ASK_ROUTE,
	ASK_VENDOR,
	ASK_STAGE,
	ASK_OPERATION,
	ASK_ORIGIN,
	ASK_FILE_TYPE,
	ASK_SOURCE_ORIGIN,
	ASK_SOURCE_TYPE,
	ASK_BYTE, // the next one of the text that was last asked for
	ASK_PATH, // this and the rest ask whether there is such a text, and go to its start
	ASK_NAME,
	ASK_FILESYSTEM,
	ASK_SOURCE_PATH,
	ASK_SOURCE_NAME,
	ASK_SOURCE_FILESYSTEM,
	ASK_REQUESTED,
	ASK_HOOK_PATH,
	ASK_COUNT,
};

// The answers to ASK_KIND.
enum subject {
	SUBJECT_IOCTL,
	SUBJECT_OPEN,
	SUBJECT_START,
	SUBJECT_EXEC,
	SUBJECT_LIBRARY,
	SUBJECT_WRITE,
	SUBJECT_MOUNT,
	SUBJECT_VENDOR, // no operation: is this hook NVIDIA's?
};

// The answers to ASK_UNREADABLE.
enum unreadable { UNREADABLE_NOTHING, UNREADABLE_ARGUMENT, UNREADABLE_WRAPPER };

// The first answers to ASK_CONTAINER. Python gives out the others.
enum known_container { CONTAINER_NONE, CONTAINER_UNDESCRIBED };

// A verdict is a leaf's number with these in its low byte.
enum verdict_flag { VERDICT_DENIED = 1, VERDICT_KILLED = 2, VERDICT_UNREADABLE = 4 };

struct edge {
	u32 node;
	u32 is_otherwise; // taken when no other edge has the answer
	u32 answer;
};

struct enforcement {
	u64 loaded_ns; // 0 without --enforce
};

struct guard_state {
	u32 root; // one store replaces the whole policy
	u32 uvm_major;
};

struct judged_task {
	u32 verdict; // on the ioctl in progress, for its record
	u32 is_probe;
};

#define TEXT_ROOM 1024
#define DECISION_STEPS 256 // squared

// For a text, the answer is where it begins, or 0.
struct facts {
	u32 answers[ASK_COUNT];
	u32 node, cursor, flags;
	u64 texts;
};

const volatile struct enforcement enforcement SEC(".rodata.enforcement") = {};
#define ENFORCING (enforcement.loaded_ns != 0)

// Python enlarges the tables when it enforces.
TABLE(edges, HASH, 1, struct edge, u32);
TABLE(containers, HASH, 1, u64, u32); // by the id of a start or of a cgroup
TABLE(guard_state, ARRAY, 1, u32, struct guard_state);
TASK_STORAGE(judged_tasks, struct judged_task);

INLINE struct guard_state *current_guard_state(void)
{
	return bpf_map_lookup_elem(&guard_state, &(u32){ 0 });
}

INLINE u32 root_node(void)
{
	struct guard_state *state = current_guard_state();

	return state ? state->root : 0;
}

// A node without edges belongs to rules that a reload has just replaced, so the walk begins again.
INLINE u32 follow_edge(u32 node, u32 answer)
{
	u32 *next = bpf_map_lookup_elem(&edges, &(struct edge){ node, false, answer });

	if (!next)
		next = bpf_map_lookup_elem(&edges, &(struct edge){ node, true, 0 });
	return next ? *next : root_node();
}

INLINE bool has_rules(enum subject subject)
{
	return follow_edge(root_node(), subject);
}

// Returns true at a leaf.
GLOBAL int decision_step(struct facts *facts)
{
	if (!facts)
		return true;

	u64 question = facts->node & 0xff;

	OPAQUE(question);
	if (question == ASK_NOTHING || question >= ASK_COUNT)
		return true;

	u32 answer = facts->answers[question];

	if (question == ASK_BYTE) {
		u8 byte = 0;

		bpf_probe_read_kernel(&byte, 1, (void *)facts->texts + facts->cursor++);
		answer = byte;
	} else if (question > ASK_BYTE) {
		facts->cursor = answer;
		answer = answer != 0;
	} else if (question == ASK_UNREADABLE && answer) {
		facts->flags = VERDICT_UNREADABLE;
	}
	facts->node = follow_edge(facts->node, answer);
	return false;
}

GLOBAL int decision_steps(struct facts *facts)
{
	NO_UNROLL
	for (int i = 0; i < DECISION_STEPS; i++)
		if (decision_step(facts))
			return true;
	return false;
}

// Returns 0 to allow. Python refuses a graph that could take more steps than these.
GLOBAL int decide(struct facts *facts, u32 subject)
{
	if (!facts)
		return 0;
	facts->answers[ASK_KIND] = subject;
	facts->node = root_node();
	facts->flags = 0;
	NO_UNROLL
	for (int i = 0; i < DECISION_STEPS; i++)
		if (decision_steps(facts))
			return facts->node ? facts->node | facts->flags : 0;
	return 0;
}

// The signal arrives before the task's next instruction.
INLINE u32 killed_for(u32 verdict)
{
	return verdict && !bpf_send_signal(SIGKILL) ? verdict | VERDICT_KILLED : 0;
}

INLINE void leave_verdict(struct task_struct *task, u32 verdict)
{
	struct judged_task *judged = create_task_state(&judged_tasks, task);

	if (judged)
		judged->verdict = verdict;
}

INLINE u32 verdict_on_call(void)
{
	struct judged_task *judged = ENFORCING ? task_state(&judged_tasks, bpf_get_current_task_btf()) : NULL;

	return judged ? judged->verdict : 0;
}

// Puts the shared types into the object's BTF, for Python's layout check.
const struct {
	enum question question;
	enum subject subject;
	enum unreadable unreadable;
	enum known_container known_container;
	enum verdict_flag verdict_flag;
} enforcement_types SEC(".rodata") = {};
