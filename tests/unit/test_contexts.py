import pytest

from gpuwarden.model.records import DriverClose, DriverOpen, ProcessExit
from tests.support import ioctls
from tests.support.analysis import Analysed, ioctl
from tests.support.ioctls import CLIENT, DEVICE

GROUP, CHANNEL, OTHER_CHANNEL = 10, 11, 12
FILE = 7


def alloc(parent, handle, class_id, status=0):
    argument = ioctls.alloc_argument(parent, handle, class_id, status=status)
    return ioctl(ioctls.ALLOC, argument, file=FILE)


def free(handle, pid=1, status=0):
    return ioctl(ioctls.FREE, ioctls.free_argument(handle, status=status), pid=pid)


CHANNELS = [
    alloc(CLIENT, DEVICE, 0x80),
    alloc(DEVICE, GROUP, 0xA06C),
    alloc(GROUP, CHANNEL, 0xC86F),
    alloc(GROUP, OTHER_CHANNEL, 0xC86F),
]
CONTEXT = [*CHANNELS, alloc(CHANNEL, 20, 0xCBC0), alloc(OTHER_CHANNEL, 21, 0xCBC0)]


def story(stream):
    return [getattr(event, "cause", "created") for event in Analysed(stream).of("gpu.context")]


@pytest.mark.parametrize("handle", [GROUP, DEVICE, CLIENT])
def test_freeing_the_group_or_an_ancestor_ends_the_context_once(handle):
    assert story([*CONTEXT, free(handle), free(CLIENT), ProcessExit(0, 1)]) == ["created", "freed"]


def test_a_channel_a_refused_free_or_another_exit_does_not_end_it():
    refused = free(GROUP, pid=2, status=0x23)
    stream = [*CONTEXT, free(CHANNEL), refused, ProcessExit(0, 2), ProcessExit(0, 1)]
    assert story(stream) == ["created", "process_exit"]


def test_copy_engines_and_failed_allocations_are_no_contexts():
    assert (
        story([*CHANNELS, alloc(CHANNEL, 20, 0xC8B5), alloc(CHANNEL, 21, 0xCBC0, status=81)]) == []
    )


def test_a_reused_handle_is_a_new_context():
    assert story(CONTEXT * 2) == ["created", "freed", "created"]


def test_a_channel_from_before_the_watch_still_counts():
    assert story([alloc(CHANNEL, 20, 0xC3C0), free(CLIENT)]) == ["created", "freed"]


@pytest.mark.parametrize(
    "close", [DriverClose(0, 2, FILE), DriverOpen(0, 2, "nvidiactl", FILE)], ids=["seen", "implied"]
)
def test_the_last_close_ends_it_in_the_name_of_its_own_process(close):
    events = Analysed([*CONTEXT, close, ProcessExit(0, 1)]).of("gpu.context_destroy")
    assert [(event.cause, event.process.pid) for event in events] == [("closed", 1)]


def test_a_close_after_the_exit_ends_nothing_twice():
    stream = [*CONTEXT, ProcessExit(0, 1), DriverClose(0, 1, FILE)]
    assert story(stream) == ["created", "process_exit"]
