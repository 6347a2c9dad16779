// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// How an object reaches another client: share policies, duplicates, and exports to a file.
#include <linux/file.h>

#include "driver.h"

enum { WITH_NOBODY, WITH_ALL, WITH_SAME_USER, WITH_CLIENT, WITH_SAME_PROCESS, LAST_SHARE_TYPE = 7 };
enum { REVOKE = 1, REQUIRE = 2, COMPOSE = 4 };

#define EXPORT_EMPTY_FD 1

struct named_object { u32 type, device, parent, handle; };
struct share_object { u32 handle; struct policy policy; };
struct export_one { struct named_object object; int fd; u32 flags; };
struct import_one { int fd; struct named_object object; };

struct export_many {
	int fd;
	u32 device;
	u16 capacity;
	u8 metadata[64];
	u32 handles[512];
	u16 count, first;
};

struct import_many {
	int fd;
	u32 parent, handles[128];
	u8 types[128];
	u16 count, first;
};

static bool covers(struct policy *policy, struct object *owner, struct object *client)
{
	switch (policy->type) {
	case WITH_ALL:
		return true;
	case WITH_SAME_USER:
		return uid_eq(owner->euid, client->euid) || owner->tgid == client->tgid;
	case WITH_CLIENT:
		return policy->target == client->handle;
	case WITH_SAME_PROCESS:
		return owner->tgid == client->tgid;
	}
	return false;
}

// An object has its own policies and its ancestors'. Its process may always duplicate it.
bool has_right(struct object *client, struct object *object, u32 right)
{
	struct object *owner = object->client;
	int i;

	if (client == owner || (right == RIGHT_TO_DUPLICATE && client->tgid == owner->tgid))
		return true;
	for (;; object = object->parent) {
		for (i = 0; i < MOST_POLICIES; i++)
			if (object->policies[i].rights & right && covers(&object->policies[i], owner, client))
				return true;
		if (object == owner)
			return false;
	}
}

u32 share(struct object *object, struct policy policy)
{
	struct policy *slot, *vacant = NULL;

	if (policy.type > LAST_SHARE_TYPE)
		return INVALID_ARGUMENT;
	// A requirement grants nothing, and the stand-in enforces none.
	if (policy.action & REQUIRE)
		return NV_OK;
	if (!(policy.action & (COMPOSE | REVOKE)))
		memset(object->policies, 0, sizeof(object->policies));
	for (slot = object->policies; slot < object->policies + MOST_POLICIES; slot++) {
		if (slot->type == policy.type && slot->target == policy.target) {
			slot->rights = policy.action & REVOKE ? slot->rights & ~policy.rights :
								slot->rights | policy.rights;
			return NV_OK;
		}
		if (!slot->rights)
			vacant = slot;
	}
	if (policy.action & REVOKE)
		return NV_OK;
	if (!vacant)
		return NO_MEMORY;
	*vacant = policy;
	return NV_OK;
}

u32 duplicate(struct opened *caller, struct dup_call *call)
{
	struct object *parent, *source = find_object(call->source_client, call->source);
	u32 status = reach_object(caller, call->client, call->parent, &parent);

	if (status || !source)
		return status ?: INVALID_OBJECT_HANDLE;
	if (source == source->client)
		return INVALID_ARGUMENT;
	if (!has_right(parent->client, source, RIGHT_TO_DUPLICATE))
		return INSUFFICIENT_PERMISSIONS;
	return add_object(parent, &call->handle, source->content);
}

static struct object *own_object(struct request *request, u32 handle)
{
	return find_object(request->object->client->handle, handle);
}

static u32 set_inherited_policy(struct request *request)
{
	return share(request->object->client, *(struct policy *)request->block);
}

static u32 share_object(struct request *request)
{
	struct share_object *block = request->block;
	struct object *object = own_object(request, block->handle);

	return object ? share(object, block->policy) : OBJECT_NOT_FOUND;
}

// The file keeps what was exported, even after its owner has gone.
static u32 export(struct request *request, int fd, u32 *handles, u32 first, u32 count)
{
	struct file *file = get_driver_file(fd);
	struct opened *carrier;
	u32 i, status = NV_OK;

	if (!file)
		return INVALID_PARAMETER;
	carrier = file->private_data;
	if (!carrier->exports)
		carrier->exports = kcalloc(MOST_EXPORTS, sizeof(struct content), GFP_KERNEL);
	if (!carrier->exports)
		status = NO_MEMORY;
	else if (first + count > MOST_EXPORTS)
		status = INVALID_ARGUMENT;
	for (i = 0; i < count && !status; i++) {
		struct object *object = own_object(request, handles[i]);

		if (object)
			carrier->exports[first + i] = object->content;
		else if (handles[i])
			status = OBJECT_NOT_FOUND;
	}
	fput(file);
	return status;
}

// Holding the file is the only right that is needed.
static u32 import(struct object *parent, int fd, u32 *handles, u32 first, u32 count)
{
	struct file *file = get_driver_file(fd);
	struct content *exports;
	u32 i, status = NV_OK;

	if (!file)
		return INVALID_PARAMETER;
	exports = ((struct opened *)file->private_data)->exports;
	if (!parent)
		status = INVALID_OBJECT_HANDLE;
	else if (!exports || first + count > MOST_EXPORTS)
		status = INVALID_PARAMETER;
	for (i = 0; i < count && !status; i++)
		status = exports[first + i].class ? add_object(parent, &handles[i], exports[first + i]) :
						    INVALID_PARAMETER;
	fput(file);
	return status;
}

static u32 export_one(struct request *request)
{
	struct export_one *block = request->block;

	return export(request, block->fd, &block->object.handle, 0, !(block->flags & EXPORT_EMPTY_FD));
}

static u32 import_one(struct request *request)
{
	struct import_one *block = request->block;

	return import(own_object(request, block->object.parent), block->fd, &block->object.handle, 0, 1);
}

static u32 export_many(struct request *request)
{
	struct export_many *block = request->block;

	return export(request, block->fd, block->handles, block->first, block->count);
}

static u32 import_many(struct request *request)
{
	struct import_many *block = request->block;
	struct object *parent = own_object(request, block->parent);

	if (block->count > ARRAY_SIZE(block->handles))
		return INVALID_ARGUMENT;
	return import(parent, block->fd, block->handles, block->first, block->count);
}

const struct control sharing_controls[] = {
	{ 0xd04, sizeof(struct policy), set_inherited_policy },
	{ 0xd06, sizeof(struct share_object), share_object },
	{ 0x3d05, sizeof(struct export_one), export_one },
	{ 0x3d06, sizeof(struct import_one), import_one },
	{ 0x3d0b, sizeof(struct export_many), export_many },
	{ 0x3d0c, sizeof(struct import_many), import_many },
	{},
};
