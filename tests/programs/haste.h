#pragma once
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HASTE 50

// Takes the place of libc's. The stand-in finishes no GPU work, and libcuda gives up on each piece
// only after a second.
int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (syscall(SYS_clock_gettime, clock, now))
		return -1;
	if (clock == CLOCK_MONOTONIC_RAW) {
		now->tv_sec = now->tv_sec * HASTE + now->tv_nsec / (1000000000 / HASTE);
		now->tv_nsec = now->tv_nsec % (1000000000 / HASTE) * HASTE;
	}
	return 0;
}
