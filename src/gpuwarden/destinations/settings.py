"""One `[[destinations]]` table of the configuration."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gpuwarden.model.findings import Severity
from gpuwarden.outputs.alerts import AlertFormat

Seconds = Annotated[float, Meta(gt=0, le=600)]
Facility = Literal[
    "user", "daemon", "auth", "authpriv",
    "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
]  # fmt: skip


class Secret(Struct, kw_only=True, forbid_unknown_fields=True):
    """Where a secret is kept. Settings never hold the secret itself, so they may be printed."""

    file: str | None = None
    env: str | None = None

    def __post_init__(self) -> None:
        if bool(self.file) == bool(self.env):
            raise ValueError("A secret takes either `file` or `env`")


class Tls(Struct, kw_only=True, forbid_unknown_fields=True):
    ca_file: str | None = None  # instead of the system's authorities
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")


class _Settings(Struct, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    name: str = ""  # the type, unless given
    min_severity: Severity = Severity.INFO

    def __post_init__(self) -> None:
        self.name = self.name or self.type
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", self.name):
            raise ValueError("A `name` is up to 64 letters, digits, dots, dashes and underscores")

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class FileSettings(_Settings, kw_only=True, tag="file"):
    path: str
    format: AlertFormat = "jsonl"


class SyslogSettings(_Settings, kw_only=True, tag="syslog"):
    address: str
    format: AlertFormat = "jsonl"
    facility: Facility = "daemon"
    framing: Literal["newline", "octet-counted"] | None = None  # None: as the transport expects
    max_bytes: Annotated[int, Meta(ge=2048, le=1 << 24)] = 8000  # rsyslog cuts at 8096
    tls: Tls | None = None
    timeout: Seconds = 10


class HttpSettings(_Settings, kw_only=True):
    url: str | Secret
    token: Secret | None = None
    username: str | None = None
    password: Secret | None = None
    headers: dict[str, str | Secret] = field(default_factory=dict)
    allow_cleartext_secrets: bool = False
    proxy: str | Secret | None = None
    tls: Tls | None = None
    timeout: Seconds = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        own_header = "authorization" in map(str.lower, self.headers)
        if bool(self.token) + bool(self.password) + own_header > 1:
            raise ValueError("Give only one of `token`, `password` and an Authorization header")


class WebhookSettings(HttpSettings, kw_only=True, tag="webhook"):
    format: AlertFormat = "jsonl"


class OtlpSettings(HttpSettings, kw_only=True, tag="otlp"):
    resource: dict[str, str] = field(default_factory=dict)


DestinationSettings = FileSettings | SyslogSettings | WebhookSettings | OtlpSettings
