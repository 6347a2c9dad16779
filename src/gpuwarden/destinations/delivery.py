"""What every destination offers, and how it fails."""

from collections.abc import Sequence
from typing import Protocol

from gpuwarden.outputs.finding_lines import FindingLine


class DeliveryError(Exception):
    """The message is a clause that names the cause, and never holds a secret.

    Of the findings sent, `delivered` arrived and `refused` never will, since the receiver objects
    to their content. The caller goes on with `findings[delivered + refused:]`.
    """

    def __init__(
        self,
        cause: str,
        *,
        delivered: int = 0,
        refused: int = 0,
        retry_after: float | None = None,
        may_be_content: bool = False,
    ) -> None:
        super().__init__(cause)
        self.delivered = delivered
        self.refused = refused
        self.retry_after = retry_after  # seconds, where the receiver asked for a pause
        self.may_be_content = may_be_content  # the answer fits a refusal as well as an outage

    @property
    def retryable(self) -> bool:
        """True also for a wrong token or path, so that findings wait until it is put right."""
        return self.refused == 0


class Destination(Protocol):
    """For one thread at a time."""

    def send(self, findings: Sequence[FindingLine]) -> None:
        """Blocks until all have arrived, in order, or raises DeliveryError. Never retries."""

    def close(self) -> None: ...
