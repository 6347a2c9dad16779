// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Dispatches controls, guards the privileged ones, and serves those of debuggers and profilers.
#include "driver.h"

#define FIRMWARE_BIT 0x8000
#define FIRMWARE_ADMIN_BITS 0xc000
#define INTERFACE(command) ((command) >> 16)
#define PROFILER_INTERFACE 0xb0cc

static const u32 admin_only[] = {
	0x278,      // drain a GPU
	0x602,      // dump the driver's state
	0x800287,   // persistence mode
	0x20800130, // compute mode
	0x20800134, // configure ECC
	0x20800136, // clear ECC counts
	0x20800183, // MIG mode
	0x20802402, // dump a GPU's state
};

// The category of subdevice controls that RM sends to itself.
static bool is_internal(u32 command)
{
	return command >> 8 == 0x20800a;
}

static bool is_admin_only(u32 command)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(admin_only); i++)
		if (admin_only[i] == command)
			return true;
	return (command & FIRMWARE_ADMIN_BITS) == FIRMWARE_ADMIN_BITS;
}

// The memory is looked up in the debugger's own client, and the buffer is left alone.
static u32 access_memory(struct request *request)
{
	u32 memory = *(u32 *)request->block;

	return find_object(request->object->client->handle, memory) ? NV_OK : OBJECT_NOT_FOUND;
}

static u32 operate_on_registers(struct request *request)
{
	struct { u32 client, channel; } *target = request->block;

	if (!target->client)
		return target->channel ? INVALID_ARGUMENT : NV_OK;
	return find_object(target->client, target->channel ?: target->client) ? NV_OK : INVALID_OBJECT_HANDLE;
}

static const struct control tool_controls[] = {
	{ 0x83de0315, 24, access_memory },
	{ 0x83de0316, 24, access_memory },
	{ 0x20800122, 48, operate_on_registers },
	{},
};

static const struct control *find_control(u32 command)
{
	const struct control *tables[] = { tool_controls, sharing_controls, system_controls, gpu_controls };
	const struct control *control;
	int i;

	for (i = 0; i < ARRAY_SIZE(tables); i++)
		for (control = tables[i]; control->command; control++)
			if (control->command == command)
				return control;
	return NULL;
}

static bool serves(u32 class, u32 interface)
{
	switch (interface) {
	case DEVICE:
	case SUBDEVICE:
	case DEBUGGER:
		return class == interface;
	case PROFILER_INTERFACE:
		return class == PROFILER || class == 0xb1cc;
	}
	return true;
}

static u32 answer(struct request *request, u32 command)
{
	const struct control *control = find_control(command);
	u32 class = request->object->content.class, interface = INTERFACE(command);

	if (class == BINARY_API || class == PRIVILEGED_BINARY_API)
		return NV_OK;
	if (!serves(class, interface) || is_internal(command))
		return NOT_SUPPORTED;
	if (is_admin_only(command))
		return capable(CAP_SYS_ADMIN) ? NV_OK : INSUFFICIENT_PERMISSIONS;
	if (control && request->size < control->least_size)
		return INVALID_ARGUMENT;
	if (control)
		return control->answer ? control->answer(request) : NV_OK;
	if (command & FIRMWARE_BIT || interface == DEBUGGER || interface == PROFILER_INTERFACE)
		return NV_OK;
	return NOT_SUPPORTED;
}

// As in RM, the parameters are fetched before any handle is looked up, and go back only on success.
u32 run_control(struct opened *caller, struct control_call *call)
{
	struct request request = { .size = call->size };
	u32 status = fetch(&request.block, call->parameters, call->size);

	status = status ?: reach_object(caller, call->client, call->object, &request.object);
	status = status ?: answer(&request, call->command);
	if (!status && call->size)
		status = os_memcpy_to_user(call->parameters, request.block, call->size);
	kvfree(request.block);
	return status;
}
