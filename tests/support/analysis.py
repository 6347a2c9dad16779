"""Feeds records to the pipeline, in this process."""

from gpuwarden.model import devices, records
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.rules import load_rules

BUILT_IN_RULES = load_rules()


class Analysed:
    def __init__(self, stream, rules=BUILT_IN_RULES, driver_version="580.126.20"):
        self.events, self.findings = [], []
        self.event, self.finding = self.events.append, self.findings.append
        pipeline = Pipeline(rules, self, True, driver_version)
        for record in stream:
            pipeline.feed(record)
        pipeline.finish()
        self.summary = pipeline.summary()

    def begin(self, source):
        self.source = source

    def of(self, kind):
        return [event for event in self.events if event.kind.startswith(kind)]


def ioctl(request, before, after=None, pid=1, result=0, device="nvidiactl", **blocks):
    number, size = devices.number_and_size(device, request)
    return records.Ioctl(
        0, pid, device, request, number, size, result, before, after or before, **blocks
    )


def in_container(pid=1, container_id="tenant"):
    return [
        records.RuntimeStart(pid, "create", container_id),
        records.ProcessInfo(pid, "python", role="workload", start_id=pid),
    ]
