// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// System call numbers and registers: all that differs between architectures.
#pragma once
#include "kernel.h"

enum call { CALL_OTHER, CALL_IOCTL, CALL_OPEN, CALL_OPENAT, CALL_MMAP, CALL_MPROTECT };

// i386 and 32-bit Arm agree on these numbers, except for the two given as arguments.
INLINE enum call compat_call(u32 number, u32 openat, u32 pkey_mprotect)
{
	if (number == 54)
		return CALL_IOCTL;
	if (number == 5 || number == 8) // open, creat
		return CALL_OPEN;
	if (number == openat || number == 437) // openat2
		return CALL_OPENAT;
	if (number == 192) // mmap2
		return CALL_MMAP;
	return number == 125 || number == pkey_mprotect ? CALL_MPROTECT : CALL_OTHER;
}

#if defined(TARGET_x86_64)

#define X32_BIT 0x40000000
#define IS_COMPAT(task) ((task)->thread_info.status & 0x2) // TS_COMPAT
#define SYSCALL_NUMBER(regs) ((regs)->orig_ax)
#define INSTRUCTION_POINTER(regs) ((regs)->ip)
#define FIRST_FUNCTION_ARGUMENT(regs) ((regs)->di)
#define SECOND_FUNCTION_ARGUMENT(regs) ((regs)->si)
#define THIRD_FUNCTION_ARGUMENT(regs) ((regs)->dx)
#define FIFTH_FUNCTION_ARGUMENT(regs) ((regs)->r8)
#define FUNCTION_RESULT(regs) ((regs)->ax)

INLINE enum call identify_call(u32 number, bool compat)
{
	if (compat)
		return compat_call(number, 295, 380);
	number &= ~X32_BIT;
	if (number == 16 || number == 514) // the second is x32's
		return CALL_IOCTL;
	if (number == 2 || number == 85) // open, creat
		return CALL_OPEN;
	if (number == 257 || number == 437) // openat2
		return CALL_OPENAT;
	if (number == 9)
		return CALL_MMAP;
	return number == 10 || number == 329 ? CALL_MPROTECT : CALL_OTHER;
}

INLINE void read_arguments(struct pt_regs *regs, bool compat, u64 arguments[8])
{
	// Loaded before the choice is made: the verifier wants each load at a fixed offset.
	u64 di = regs->di, si = regs->si, dx = regs->dx, r10 = regs->r10, r8 = regs->r8;
	u64 bx = regs->bx, cx = regs->cx;

	arguments[0] = compat ? (u32)bx : di;
	arguments[1] = compat ? (u32)cx : si;
	arguments[2] = compat ? (u32)dx : dx;
	arguments[3] = compat ? (u32)si : r10;
	arguments[4] = compat ? (u32)di : r8;
}

#else

#define IS_COMPAT(task) ((task)->thread_info.flags & (1 << 22)) // TIF_32BIT
#define SYSCALL_NUMBER(regs) ((regs)->syscallno)
#define INSTRUCTION_POINTER(regs) ((regs)->pc)
#define FIRST_FUNCTION_ARGUMENT(regs) ((regs)->regs[0])
#define SECOND_FUNCTION_ARGUMENT(regs) ((regs)->regs[1])
#define THIRD_FUNCTION_ARGUMENT(regs) ((regs)->regs[2])
#define FIFTH_FUNCTION_ARGUMENT(regs) ((regs)->regs[4])
#define FUNCTION_RESULT(regs) ((regs)->regs[0])

INLINE enum call identify_call(u32 number, bool compat)
{
	if (compat)
		return compat_call(number, 322, 394);
	if (number == 29)
		return CALL_IOCTL;
	if (number == 56 || number == 437) // openat2
		return CALL_OPENAT;
	if (number == 222)
		return CALL_MMAP;
	return number == 226 || number == 288 ? CALL_MPROTECT : CALL_OTHER;
}

INLINE void read_arguments(struct pt_regs *regs, bool compat, u64 arguments[8])
{
	u64 mask = compat ? 0xffffffff : ~0ULL;

	arguments[0] = regs->orig_x0 & mask; // x0 itself holds the result at exit
	arguments[1] = regs->regs[1] & mask;
	arguments[2] = regs->regs[2] & mask;
	arguments[3] = regs->regs[3] & mask;
	arguments[4] = regs->regs[4] & mask;
}

#endif

// Whether the caller is a 32-bit one costs a helper call, which most syscalls are spared by this.
INLINE bool may_be_ioctl(u32 number)
{
	return identify_call(number, false) == CALL_IOCTL || identify_call(number, true) == CALL_IOCTL;
}
