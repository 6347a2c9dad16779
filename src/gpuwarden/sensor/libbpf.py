"""The few calls into libbpf, through ctypes."""

import ctypes
import os
from collections import deque
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from gpuwarden.model.errors import UserError
from gpuwarden.sensor.shared_library import open_library

LIBRARY = "libbpf.so.1"
WARNING_LEVEL = 0
MESSAGE_SIZE = 1 << 20

_PrintCallback = ctypes.CFUNCTYPE(c_int, c_int, c_char_p, c_void_p)

# libbpf's latest warnings, with the verifier's log after a refusal.
warnings: deque[str] = deque(maxlen=16)


class UprobeOptions(ctypes.Structure):
    _fields_ = (
        ("sz", c_size_t),
        ("ref_ctr_offset", c_size_t),
        ("bpf_cookie", c_uint64),
        ("retprobe", c_bool),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_print": (c_void_p, _PrintCallback),
    "libbpf_version_string": (c_char_p,),
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__btf": (c_void_p, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__find_program_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__set_expected_attach_type": (c_int, c_void_p, c_int),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_uprobe_opts": (
        *(c_void_p, c_void_p, c_int, c_char_p, c_size_t),
        POINTER(UprobeOptions),
    ),
    "bpf_program__attach_kprobe": (c_void_p, c_void_p, c_bool, c_char_p),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_obj_pin": (c_int, c_int, c_char_p),
    "bpf_obj_get": (c_int, c_char_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__reuse_fd": (c_int, c_void_p, c_int),
    "bpf_map__value_size": (c_uint32, c_void_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, c_size_t),
    "bpf_map_lookup_elem": (c_int, c_int, c_char_p, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_char_p, c_char_p, c_uint64),
    "bpf_map_delete_elem": (c_int, c_int, c_char_p),
    "btf__find_by_name_kind": (c_int, c_void_p, c_char_p, c_uint32),
    "btf__type_by_id": (c_void_p, c_void_p, c_uint32),
    "btf__name_by_offset": (c_char_p, c_void_p, c_uint32),
    "btf__resolve_size": (ctypes.c_int64, c_void_p, c_uint32),
}


def _keep_warning(level: int, template: bytes, arguments: int) -> int:
    if level == WARNING_LEVEL:
        message = ctypes.create_string_buffer(MESSAGE_SIZE)
        # On x86-64 and aarch64 alike, a va_list arrives as a pointer and is passed on as one.
        ctypes.CDLL(None).vsnprintf(message, c_size_t(MESSAGE_SIZE), template, c_void_p(arguments))
        warnings.append(message.value.decode(errors="replace"))
    return 0


_print_callback = _PrintCallback(_keep_warning)


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = open_library(LIBRARY)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise UserError(
            f"The sensor needs libbpf 1.0 or later, and {LIBRARY} cannot be loaded; "
            "install it (Debian, Ubuntu: apt install libbpf1)."
        ) from error
    loaded.libbpf_set_print(_print_callback)
    return loaded


def version() -> str:
    return str(library().libbpf_version_string().decode().lstrip("v"))


def pointer(result: int | None) -> int:
    if not result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def status(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result
