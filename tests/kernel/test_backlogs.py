"""What the sensor yields when its reader stalls. /dev/full stands in for the driver.

These hold the sensor itself, to stop it in the middle of a batch as a blocked output does.
"""

import contextlib
import struct
import subprocess
import sys
import time
from collections import Counter

import pytest

from bench.harness import DEBUG_WRITE, calling
from gpuwarden.model.records import Ioctl, Loss, ProcessExit, ProcessInfo, Repeats
from gpuwarden.sensor import live
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.tables import Watch
from gpuwarden.session.live import SensorOptions
from tests.support import ioctls
from tests.support.containers import inside, own_cgroup

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]
LARGEST_BLOCK, FLOOD = 512, 45_000
# Each line of input has some new threads, or else the first, make one call many times.
POLLER = f"""
import ctypes, os, sys, threading
device, send = os.open("/dev/full", 0), ctypes.CDLL(None).ioctl
def poll(client, times):
    for _ in range(times):
        send(device, {ioctls.FREE}, client.to_bytes(16, "little"))
def poll_and_sleep(client, times, done):
    poll(client, times)
    done.release()
    threading.Event().wait()
for line in sys.stdin:
    client, times, threads = map(int, line.split())
    done = threading.Semaphore(0)
    for _ in range(threads):
        threading.Thread(target=poll_and_sleep, args=(client, times, done), daemon=True).start()
        done.acquire()
    if not threads:
        poll(client, times)
    print(flush=True)
"""


class Watched:
    def __init__(self, sensor, cgroup):
        self.sensor, self.cgroup = sensor, cgroup
        self.records, self._rest = [], ()

    def run(self, where, command):
        subprocess.run(inside(self.cgroup / where, command), check=True, stdout=subprocess.DEVNULL)

    @contextlib.contextmanager
    def poller(self, where):
        command = inside(self.cgroup / where, [sys.executable, "-IS", "-c", POLLER])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as process:

            def poll(client, times, threads=0):
                print(client, times, threads, file=process.stdin, flush=True)
                assert process.stdout.readline()

            yield poll

    def stall(self):
        """Takes the first record of a batch, and leaves the rest."""
        self._rest = self.sensor.poll()
        self.records.append(next(self._rest))

    def read(self, polls=1):
        self.records += self._rest
        for _ in range(polls):
            self.records += self.sensor.poll()

    def finish(self):
        self.records += [*self._rest, *self.sensor.finish()]

    def of(self, kind):
        return [record for record in self.records if type(record) is kind]

    def calls_by_client(self):
        """A count whose call has not come before it is under None."""
        totals, clients = Counter(), {}
        for record in self.records:
            if type(record) is Ioctl:
                (clients[record.fold],) = struct.unpack_from("<I", record.before)
                totals[clients[record.fold]] += 1
            elif type(record) is Repeats:
                for slot, count in record.counts.items():
                    totals[clients.get((record.table, slot))] += count
        return totals


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(live, "TICK_SECONDS", 0)
    with own_cgroup() as cgroup:
        watch = Watch(Scope.CGROUP, cgroup, {"nvidiactl": "/dev/full"}, [], "580.126.20")
        with SensorOptions().open(watch) as sensor:
            sensor.start()
            yield Watched(sensor, cgroup)


def test_a_count_never_comes_before_the_call_that_it_repeats(watched):
    with watched.poller("poller") as poll:
        poll(1, 1100)
        watched.stall()
        poll(2, 100)
        watched.read()
        assert watched.calls_by_client() == {1: 1100, 2: 100}


def test_a_loss_never_comes_before_the_records_that_preceded_it(watched):
    """Else the clients that those records make would be free of its doubt."""
    watched.run("first", calling("same", 1))
    watched.stall()
    watched.run("flooder", calling("distinct", FLOOD, LARGEST_BLOCK))
    watched.finish()
    assert [type(r) for r in watched.records if type(r) in (Ioctl, Loss)][-2:] == [Ioctl, Loss]


def test_a_loss_behind_a_long_rare_ring_neither_stops_the_merge_nor_upsets_its_order(
    watched, monkeypatch
):
    flooders = 3  # each has 256 KiB of the rare ring
    monkeypatch.setattr(live, "HELD_BYTES", 1 << 17)
    for number in range(flooders):
        flood = calling("distinct", FLOOD, LARGEST_BLOCK, 1, ioctls.SET_COMPUTE_MODE)
        watched.run(str(number), flood)
    for _ in range(500):  # `finish` would hang if the merge were stuck
        if len(watched.of(ProcessExit)) < flooders:
            watched.read()
    assert len(watched.of(ProcessExit)) == flooders
    watched.finish()
    alive, unannounced = set(), Counter()
    for record in watched.records:
        if type(record) is ProcessInfo:
            alive.add(record.pid)
        elif type(record) in (Ioctl, ProcessExit) and record.pid not in alive:
            unannounced[type(record).__name__] += 1
        elif type(record) is ProcessExit:
            alive.remove(record.pid)
    assert (unannounced, alive) == ({}, set())


def test_a_full_ring_costs_no_dangerous_call_no_exit_and_no_exact_count(watched):
    with watched.poller("poller") as poll:
        poll(1, 5000)
        watched.read(2)
        assert watched.calls_by_client() == {1: 5000}
        fillers = [(FLOOD, LARGEST_BLOCK), (18_000, LARGEST_BLOCK), *[(6000, 0)] * 12]
        for number, (calls, block) in enumerate(fillers):
            watched.run(str(number), calling("distinct", calls, block, 2))
        watched.run("late", calling("same", 1, 24, 3, DEBUG_WRITE))
    watched.finish()
    calls, losses = watched.calls_by_client(), watched.of(Loss)
    assert "ring_full" in {loss.cause for loss in losses}
    assert (calls[1], calls[3]) == (5000, 1)
    assert calls[2] + sum(loss.calls for loss in losses) == sum(calls for calls, _ in fillers)
    assert len(watched.of(ProcessExit)) == len(watched.of(ProcessInfo))


def test_the_sleeping_threads_of_others_do_not_keep_a_poller_from_being_folded(watched):
    accounts = watched.sensor._sensor.map("accounts")
    with contextlib.ExitStack() as stack:
        for where in "abcdefghijklmnop":
            poll = stack.enter_context(watched.poller(where))
            # A debt of 30 s makes each thread busy at once, and saves 300,000 calls.
            paid_at = time.clock_gettime_ns(time.CLOCK_BOOTTIME) + 30 * 10**9
            number = struct.pack("Q", (watched.cgroup / where).stat().st_ino)
            accounts.update(number, struct.pack("Q1024x", paid_at))
            poll(1, 1, threads=128)
        watched.run("poller", calling("same", 20_000, 0, 2))
    watched.finish()
    assert watched.calls_by_client() == {1: 16 * 128, 2: 20_000}
    assert len(watched.of(Ioctl)) < 16 * 128 + 2000


def test_a_thread_that_is_no_longer_busy_gives_up_its_table(watched):
    with watched.poller("poller") as poll:
        poll(1, 3000)
        time.sleep(2)
        poll(2, 1)
        watched.read(2)
        opened = {call.fold[0] for call in watched.of(Ioctl) if call.fold}
        assert {counts.table for counts in watched.of(Repeats) if counts.is_last} == opened != set()
