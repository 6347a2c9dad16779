"""Attaches as deep as the kernel and the driver allow, and follows the driver's loads."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from gpuwarden.host import nvidia
from gpuwarden.model.records import Attachment, Gap, Record
from gpuwarden.sensor import loader

ENTRY_TRACEPOINT = "on_syscall_entry"


class _Module(NamedTuple):
    entry_points: tuple[tuple[str, ...], ...]  # one of these sets must be probed whole
    extras: dict[str, tuple[str, ...]]  # functions, by program


_MODULES = {
    "nvidia": _Module(
        (
            ("nvidia_unlocked_ioctl",),
            ("nvidia_frontend_unlocked_ioctl", "nvidia_frontend_compat_ioctl"),  # up to 535
        ),
        {
            "on_driver_close": ("nvidia_close",),
            "on_driver_fetch": ("os_memcpy_from_user",),
            "on_driver_fetched": ("os_memcpy_from_user",),
        },
    ),
    "nvidia_uvm": _Module(
        (("uvm_unlocked_ioctl_entry", "uvm_tools_unlocked_ioctl_entry"),),
        {
            "on_uvm_handler": (
                "uvm_api_register_gpu",
                "uvm_api_register_gpu_va_space",
                "uvm_api_register_channel",
                "uvm_api_map_external_allocation",
                "uvm_api_tools_read_process_memory",
                "uvm_api_tools_write_process_memory",
            )
        },
    ),
}
RELOADED = Gap(
    "The driver was unloaded and loaded again at once, so its first calls may be missing."
)
NO_FIND_VMA = Gap(
    "Before Linux 5.17, code that a hook makes executable by mprotect, and its ELF interpreter, "
    "are not reported unless --enforce denies them."
)


def kernel_gaps() -> list[Gap]:
    return [] if loader.known_to_kernel("BPF_FUNC_find_vma") else [NO_FIND_VMA]


class _Probed(NamedTuple):
    instance: int | None = None
    links: tuple[int, ...] = ()
    is_whole: bool = False


class Attachments:
    def __init__(self, loaded: loader.Loaded, may_probe_driver: bool) -> None:
        self._sensor = loaded.object
        self._security_programs = loaded.security_programs
        self._has_security_hooks = bool(self._security_programs)
        self._may_probe_driver = may_probe_driver
        self._probed = dict.fromkeys(_MODULES, _Probed())
        self._entry_link: int | None = None

    def start(self) -> Iterator[Record]:
        for program in loader.TRACEPOINT_PROGRAMS:
            self._sensor.attach(program)
        self._entry_link = self._sensor.attach(ENTRY_TRACEPOINT)
        try:
            for program in self._security_programs:
                self._sensor.attach(program)
        except OSError:  # as on aarch64 before Linux 6.4. What did attach does no harm.
            self._has_security_hooks = False
        yield Attachment("hooks", "security_hooks" if self._has_security_hooks else "tracepoints")
        yield Attachment("driver", "tracepoints")
        yield from kernel_gaps()
        yield from self.follow_driver()

    def follow_driver(self) -> Iterator[Record]:
        """The tracepoint stays until probes cover the driver, and is back before it loads again."""
        if not self._may_probe_driver:
            return
        for name, earlier in self._probed.items():
            instance = nvidia.module_instance(name)
            if instance == earlier.instance:
                continue
            if self._entry_link is None:
                self._entry_link = self._sensor.attach(ENTRY_TRACEPOINT)
                if self._has_unprobed_module():
                    yield RELOADED
            for link in earlier.links:
                self._sensor.detach(link)
            probed = self._probed[name] = self._probe(name, instance) if instance else _Probed()
            if name == "nvidia" and instance:
                yield Attachment("driver", "kprobes" if probed.is_whole else "tracepoints")
        is_covered = all(probed.is_whole for probed in self._probed.values())
        if is_covered and self._has_security_hooks and self._entry_link:
            self._sensor.detach(self._entry_link)
            self._entry_link = None

    def _has_unprobed_module(self) -> bool:
        return any(
            nvidia.module_instance(name) not in (None, probed.instance)
            for name, probed in self._probed.items()
        )

    def _probe(self, name: str, instance: int) -> _Probed:
        module, links = _MODULES[name], dict[tuple[str, str], int]()
        wanted = {"on_driver_call": sum(module.entry_points, ())} | module.extras
        for program, functions in wanted.items():
            for function in functions:
                with contextlib.suppress(OSError):
                    links[program, function] = self._sensor.attach_kprobe(
                        program, f"{name}:{function}", at_return=program == "on_driver_fetched"
                    )
        is_whole = any(
            all(("on_driver_call", function) in links for function in functions)
            for functions in module.entry_points
        )
        return _Probed(instance, tuple(links.values()), is_whole)
