// A stand-in for NVML with two GPUs. The second reports one Xid, and the first supports no events.
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, TIMEOUT = 10 };
struct pci { char legacy[16]; unsigned domain, bus, device; };
struct event { uintptr_t gpu; uint64_t type, data; unsigned gpu_instance, compute_instance; };

static uint64_t subscribed;

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlEventSetCreate(void **set) { *set = &subscribed; return SUCCESS; }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *gpu) { *gpu = index + 1; return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(uintptr_t gpu, struct pci *pci) { pci->bus = 0xa0 + gpu; return SUCCESS; }

int nvmlDeviceGetUUID(uintptr_t gpu, char *uuid, unsigned size)
{
	snprintf(uuid, size, "GPU-stand-in-%d", (int)gpu);
	return SUCCESS;
}

int nvmlDeviceRegisterEvents(uintptr_t gpu, uint64_t types, uint64_t *set)
{
	if (gpu == 1)
		return NOT_SUPPORTED;
	*set = types;
	return SUCCESS;
}

int nvmlEventSetWait_v2(uint64_t *set, struct event *event, unsigned milliseconds)
{
	if (!(*set & 8)) {
		usleep(milliseconds * 1000);
		return TIMEOUT;
	}
	*set = 0;
	*event = (struct event){ 2, 8, 94, 3, 0xffffffff };
	return SUCCESS;
}
