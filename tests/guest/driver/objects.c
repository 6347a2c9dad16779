// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The machine-wide tree of objects. Every function here needs driver_lock.
#include <linux/cred.h>

#include "driver.h"

#define CLIENT_BASE 0xc1d00000
#define GENERATED_HANDLE_BASE 0xcaf00000

// Parents precede their children.
static LIST_HEAD(objects);

struct object *find_object(u32 client, u32 handle)
{
	struct object *object;

	list_for_each_entry(object, &objects, link)
		if (object->client->handle == client && object->handle == handle)
			return object;
	return NULL;
}

static struct opened *control_file_of(struct opened *caller)
{
	return caller->control ? caller->control->private_data : caller;
}

// A client answers to whoever holds the file that made it, or one registered with that file.
u32 reach_object(struct opened *caller, u32 client, u32 handle, struct object **found)
{
	struct object *root = find_object(client, client);

	if (root && root->owner != control_file_of(caller))
		return INVALID_CLIENT;
	*found = find_object(client, handle);
	return *found ? NV_OK : INVALID_OBJECT_HANDLE;
}

static struct object *append(u32 handle, struct content content)
{
	struct object *object = kzalloc(sizeof(*object), GFP_KERNEL);

	if (object) {
		object->handle = handle;
		object->content = content;
		list_add_tail(&object->link, &objects);
	}
	return object;
}

// Takes the lowest free handle: tests can predict it, and handles are soon reused.
u32 add_client(struct opened *caller, u32 *handle)
{
	struct object *client;

	for (*handle = CLIENT_BASE + 1; find_object(*handle, *handle);)
		++*handle;
	client = append(*handle, (struct content){ ROOT_CLIENT, NO_GPU });
	if (!client)
		return NO_MEMORY;
	client->client = client->parent = client;
	client->owner = control_file_of(caller);
	client->tgid = current->tgid;
	client->euid = current_euid();
	return NV_OK;
}

// A handle of zero asks the driver to choose one.
u32 add_object(struct object *parent, u32 *handle, struct content content)
{
	u32 client = parent->client->handle;
	struct object *object;

	if (!*handle)
		for (*handle = GENERATED_HANDLE_BASE; find_object(client, *handle);)
			++*handle;
	if (find_object(client, *handle))
		return INSERT_DUPLICATE_NAME;
	object = append(*handle, content);
	if (!object)
		return NO_MEMORY;
	object->client = parent->client;
	object->parent = parent;
	return NV_OK;
}

static void remove_the_doomed(void)
{
	struct object *object, *next;

	list_for_each_entry(object, &objects, link)
		object->doomed |= object->parent->doomed;
	list_for_each_entry_safe(object, next, &objects, link) {
		if (object->doomed) {
			list_del(&object->link);
			kfree(object);
		}
	}
}

u32 free_object(struct opened *caller, u32 client, u32 handle)
{
	struct object *object;
	u32 status = reach_object(caller, client, handle, &object);

	if (!status) {
		object->doomed = true;
		remove_the_doomed();
	}
	return status;
}

void free_clients_of(struct opened *owner)
{
	struct object *object;

	list_for_each_entry(object, &objects, link)
		object->doomed = object->owner == owner;
	remove_the_doomed();
}
