// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A tracepoint that prints as the real driver's does.
#undef TRACE_SYSTEM
#define TRACE_SYSTEM nvidia

#if !defined(STAND_IN_XID_TRACE) || defined(TRACE_HEADER_MULTI_READ)
#define STAND_IN_XID_TRACE
#include <linux/tracepoint.h>

TRACE_EVENT(nvidia_dev_xid,
	TP_PROTO(u8 bus, u32 xid, const char *text),
	TP_ARGS(bus, xid, text),
	TP_STRUCT__entry(__field(u8, bus) __field(u32, error_code) __array(char, msg, 256)),
	TP_fast_assign(__entry->bus = bus; __entry->error_code = xid; strscpy(__entry->msg, text, 256);),
	TP_printk("Xid (PCI:0000:%02x:00.0): %u, %s", __entry->bus, __entry->error_code, __entry->msg));
#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE xid_trace
#include <trace/define_trace.h>
