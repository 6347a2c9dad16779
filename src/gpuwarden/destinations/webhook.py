"""POSTs each finding as one JSON object, which is what Falcosidekick takes too."""

from collections.abc import Sequence
from urllib.parse import quote

from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.http import Endpoint
from gpuwarden.destinations.settings import WebhookSettings
from gpuwarden.outputs.alerts import render
from gpuwarden.outputs.finding_lines import FindingLine


class Webhook:
    def __init__(self, settings: WebhookSettings) -> None:
        self._format = settings.format
        self._endpoint = Endpoint(settings, "application/json")

    def send(self, findings: Sequence[FindingLine]) -> None:
        with self._endpoint.connect() as connection:
            for index, finding in enumerate(findings):
                headers = {"Idempotency-Key": quote(finding["id"])}
                try:
                    connection.post(render(finding, self._format), headers)
                except DeliveryError as error:
                    error.delivered = index
                    raise

    def close(self) -> None:
        """Nothing is held between batches."""
