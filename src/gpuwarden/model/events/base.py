"""What every event has."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from gpuwarden.model.identity import Container, Gpu, Process
from gpuwarden.model.records import Verdict

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def moment(time_ns: int | None) -> datetime | None:
    return None if time_ns is None else _EPOCH + _MICROSECOND * (time_ns // 1000)


class Event(Struct, kw_only=True, tag_field="kind", forbid_unknown_fields=True, gc=False):
    time: datetime | None = None
    process: Process = Process()
    container: Container | None = None
    gpu: Gpu | None = None
    count: int = 1
    verdict: Verdict | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)
