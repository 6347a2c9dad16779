import pytest

from gpuwarden.driver.contexts import OBJECTS_PER_PROCESS
from gpuwarden.model.records import ProcessExit
from tests.support import ioctls
from tests.support.analysis import Analysed, ioctl
from tests.support.ioctls import CLIENT, DEVICE

GROUP, CHANNEL, OTHER_CHANNEL = 10, 11, 12


def alloc(parent, handle, class_id, pid=1, status=0):
    argument = ioctls.alloc_argument(parent, handle, class_id, status=status)
    return ioctl(ioctls.ALLOC, argument, pid=pid)


def free(handle, pid=1):
    return ioctl(ioctls.FREE, ioctls.free_argument(handle), pid=pid)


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


def test_a_channel_or_another_process_does_not_end_it():
    stream = [*CONTEXT, free(CHANNEL), free(GROUP, pid=2), ProcessExit(0, 2), ProcessExit(0, 1)]
    assert story(stream) == ["created", "process_exit"]


def test_copy_engines_and_failed_allocations_are_no_contexts():
    assert (
        story([*CHANNELS, alloc(CHANNEL, 20, 0xC8B5), alloc(CHANNEL, 21, 0xCBC0, status=81)]) == []
    )


def test_a_reused_handle_is_a_new_context():
    assert story(CONTEXT * 2) == ["created", "freed", "created"]


def test_a_channel_from_before_the_watch_still_counts():
    assert story([alloc(CHANNEL, 20, 0xC3C0), free(CLIENT)]) == ["created", "freed"]


def test_a_flood_of_objects_is_bounded_counted_and_spares_others():
    flood = [alloc(CLIENT, 100 + n, 0xA06C, pid=2) for n in range(OBJECTS_PER_PROCESS + 9)]
    analysed = Analysed(flood + CONTEXT)
    assert analysed.summary.losses == {"driver_objects_untracked": 10}
    assert len(analysed.of("gpu.context_create")) == 1
