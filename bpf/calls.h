// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The system calls that matter only from hooks, or on the toolkit's files. 32-bit ones are not listed.
#pragma once
#include "arch.h"
#include "records.h"

// Each field but the first is an argument's position, from 1, or 0 if the call has none.
struct signature {
	u8 operation;
	u8 directory, name;
	u8 source_directory, source_name;
	u8 flags; // AT_ flags
	u8 keeps_link; // a flag: the last link in the name is not followed
	u8 unused;
};

#define CALL_LIMIT 512

const volatile struct signature signatures[CALL_LIMIT] = {
#if defined(TARGET_x86_64)
	[82] = { OP_RENAME, 0, 2, 0, 1, .keeps_link = true },
	[83] = { OP_MKDIR, 0, 1, .keeps_link = true },
	[84] = { OP_REMOVE, 0, 1, .keeps_link = true }, // rmdir
	[86] = { OP_LINK, 0, 2, 0, 1, .keeps_link = true },
	[87] = { OP_REMOVE, 0, 1, .keeps_link = true }, // unlink
	[88] = { OP_SYMLINK, 0, 2, .keeps_link = true },
	[90] = { OP_CHMOD, 0, 1 },
	[92] = { OP_CHOWN, 0, 1 },
	[94] = { OP_CHOWN, 0, 1, .keeps_link = true }, // lchown
	[133] = { OP_MKNOD, 0, 1, .keeps_link = true },
#define NUMBER(x86_64, aarch64) x86_64
#else
#define NUMBER(x86_64, aarch64) aarch64
#endif
#define MOUNT_CALL NUMBER(165, 40)
	[NUMBER(264, 38)] = { OP_RENAME, 3, 4, 1, 2, .keeps_link = true },
	[NUMBER(316, 276)] = { OP_RENAME, 3, 4, 1, 2, .keeps_link = true },
	[NUMBER(258, 34)] = { OP_MKDIR, 1, 2, .keeps_link = true },
	[NUMBER(265, 37)] = { OP_LINK, 3, 4, 1, 2, .keeps_link = true },
	[NUMBER(263, 35)] = { OP_REMOVE, 1, 2, .keeps_link = true },
	[NUMBER(266, 36)] = { OP_SYMLINK, 2, 3, .keeps_link = true },
	[NUMBER(259, 33)] = { OP_MKNOD, 1, 2, .keeps_link = true },
	[NUMBER(91, 52)] = { OP_CHMOD, 1 },
	[NUMBER(268, 53)] = { OP_CHMOD, 1, 2 },
	[452] = { OP_CHMOD, 1, 2, .flags = 4 },
	[NUMBER(93, 55)] = { OP_CHOWN, 1 },
	[NUMBER(260, 54)] = { OP_CHOWN, 1, 2, .flags = 5 },
	[NUMBER(76, 45)] = { OP_TRUNCATE, 0, 1 },
	[MOUNT_CALL] = { OP_MOUNT, 0, 2, 0, 1 },
	[429] = { OP_MOVE_MOUNT, 3, 4, 1, 2 },
	[NUMBER(166, 39)] = { OP_UNMOUNT, 0, 1 },
	[NUMBER(155, 41)] = { OP_PIVOT_ROOT },
	[NUMBER(161, 51)] = { OP_CHROOT },
	[NUMBER(41, 198)] = { OP_SOCKET },
	[NUMBER(101, 117)] = { OP_PTRACE },
	[NUMBER(310, 270)] = { OP_READ_PROCESS },
	[NUMBER(311, 271)] = { OP_WRITE_PROCESS },
};

// A call in progress. Unlike a signature, it holds the arguments themselves.
struct call_details {
	u64 name, source_name;
	int directory, source_directory;
	u32 operation;
	u32 keeps_link;
};

#define AT_FDCWD (-100)
#define AT_SYMLINK_NOFOLLOW 0x100

INLINE u8 operation_of(u32 number, bool compat)
{
	u64 index = number;

	OPAQUE(index);
	return !compat && index < CALL_LIMIT ? signatures[index].operation : OP_NONE;
}

// In any ABI.
INLINE bool is_never_watched(u32 number)
{
	return identify_call(number, false) == CALL_OTHER && identify_call(number, true) == CALL_OTHER &&
	       operation_of(number, false) == OP_NONE;
}

INLINE u64 argument_at(const u64 arguments[8], u64 position, u64 otherwise)
{
	u64 index = position - 1;

	OPAQUE(index);
	return position ? arguments[index & 7] : otherwise;
}

INLINE struct call_details details_of(u32 number, const u64 arguments[8])
{
	u64 index = number;

	OPAQUE(index);

	const volatile struct signature *signature = &signatures[index % CALL_LIMIT];

	return (struct call_details){
		.name = argument_at(arguments, signature->name, 0),
		.source_name = argument_at(arguments, signature->source_name, 0),
		.directory = argument_at(arguments, signature->directory, AT_FDCWD),
		.source_directory = argument_at(arguments, signature->source_directory, AT_FDCWD),
		.operation = signature->operation,
		.keeps_link = signature->keeps_link | (argument_at(arguments, signature->flags, 0) & AT_SYMLINK_NOFOLLOW),
	};
}
