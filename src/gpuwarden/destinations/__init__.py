"""Delivers findings to the systems that a user names. Nothing here has a default address."""

from gpuwarden.destinations.delivery import DeliveryError, Destination
from gpuwarden.destinations.settings import (
    DestinationSettings,
    FileSettings,
    OtlpSettings,
    Secret,
    SyslogSettings,
    WebhookSettings,
)
from gpuwarden.model.errors import UserError

__all__ = [
    "DeliveryError",
    "Destination",
    "DestinationSettings",
    "FileSettings",
    "OtlpSettings",
    "Secret",
    "SyslogSettings",
    "WebhookSettings",
    "open_destination",
]


def open_destination(settings: DestinationSettings) -> Destination:
    """Checks the settings, secrets and certificates, or raises UserError. Contacts nothing."""
    try:
        return _open(settings)
    except DeliveryError as error:
        raise UserError(f"Destination {settings.name}: {error}.") from None


def _open(settings: DestinationSettings) -> Destination:
    # Imported here, since httpx and ssl would slow every start.
    match settings:
        case FileSettings():
            from gpuwarden.destinations.file import File

            return File(settings)
        case SyslogSettings():
            from gpuwarden.destinations.syslog import Syslog

            return Syslog(settings)
        case WebhookSettings():
            from gpuwarden.destinations.webhook import Webhook

            return Webhook(settings)
        case OtlpSettings():
            from gpuwarden.destinations.otlp import Otlp

            return Otlp(settings)
