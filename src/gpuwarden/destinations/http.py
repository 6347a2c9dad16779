"""POSTs to a configured URL, and says what a failure means."""

import base64
import ipaddress
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

import httpx

from gpuwarden import __version__
from gpuwarden.destinations.credentials import cause, proxy_context, reveal, tls_context
from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.settings import HttpSettings, Secret

MAX_ANSWER_BYTES = 1 << 16
MAX_RETRY_AFTER = 3600
# These judge the content. Any other failure may pass, or be mended by the operator.
REFUSALS = {400, 413, 422}
# What firewalls and failed parsers answer, but so do receivers that are out of order.
DOUBTFUL = {403, 406, 500}
FRAMING_HEADERS = {"content-length", "transfer-encoding", "content-encoding"}


class Connection:
    def __init__(self, client: httpx.Client, url: httpx.URL, timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._url = url

    def post(self, body: bytes, headers: dict[str, str]) -> bytes:
        """The start of a successful answer. A failed one is never quoted: it may echo a secret."""
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as answer:
                return _start_of(answer, time.monotonic() + self._timeout)
        except httpx.HTTPError as error:
            raise DeliveryError(f"cannot reach the receiver: {_cause(error)}") from None


class Endpoint:
    def __init__(self, settings: HttpSettings, content_type: str, usual_path: str = "/") -> None:
        self._settings = settings
        self._content_type = content_type
        self._usual_path = usual_path
        with self.connect():  # checks the settings; only a post contacts the receiver
            pass

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        settings = self._settings
        url = _url(settings.url, "url")
        if url.path == "/":
            url = url.copy_with(path=self._usual_path)
        if url.scheme == "http":
            self._check_cleartext(url)
        headers = self._headers()
        if url.userinfo and "Authorization" in headers:
            raise DeliveryError("`url` holds a password, which would replace the other credentials")
        with httpx.Client(
            headers=headers,
            verify=tls_context(settings.tls) if url.scheme == "https" else _trust_nobody(),
            proxy=self._proxy(),
            timeout=settings.timeout,
            trust_env=False,  # neither a proxy nor .netrc that the configuration does not name
            follow_redirects=False,
            # A hook, since httpx would first parse a redirect's address, and may fail at that.
            event_hooks={"response": [_require_success]},
        ) as client:
            yield Connection(client, url, settings.timeout)

    def _proxy(self) -> httpx.Proxy | None:
        if not self._settings.proxy:
            return None
        url = _url(self._settings.proxy, "proxy")
        context = proxy_context(self._settings.tls) if url.scheme == "https" else None
        return httpx.Proxy(url, ssl_context=context)

    def _check_cleartext(self, url: httpx.URL) -> None:
        settings = self._settings
        if settings.tls:
            raise DeliveryError("`tls` is set, but `url` is not https")
        values = (settings.token, settings.password, *settings.headers.values())
        has_secrets = url.userinfo or any(isinstance(value, Secret) for value in values)
        stays_here = _is_loopback(url.host) and not settings.proxy
        if has_secrets and not stays_here and not settings.allow_cleartext_secrets:
            raise DeliveryError(
                "secrets would cross the network in the clear; use https, or set "
                "`allow_cleartext_secrets`"
            )

    def _headers(self) -> httpx.Headers:
        settings = self._settings
        headers = httpx.Headers(
            {
                "Content-Type": self._content_type,
                "User-Agent": f"gpuwarden/{__version__}",
                "Accept-Encoding": "identity",
            }
        )
        for name, value in settings.headers.items():
            if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
                raise DeliveryError("a key of `headers` is not a header's name")
            if name.lower() in FRAMING_HEADERS:
                raise DeliveryError(f"the header {name} cannot be set")
            headers[name] = _header_value(value, f"headers.{name}")
        if settings.token:
            headers["Authorization"] = f"Bearer {_header_value(settings.token, 'token')}"
        if settings.password:
            pair = f"{settings.username}:{reveal(settings.password, 'password')}"
            encoded = base64.b64encode(pair.encode(errors="surrogateescape")).decode()
            headers["Authorization"] = f"Basic {encoded}"
        return headers


def _url(value: str | Secret, key: str) -> httpx.URL:
    text = reveal(value, key)
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and url.raw_host.decode().encode("idna")
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid or " " in text or not 0 < (80 if url.port is None else url.port) < 65536:
        raise DeliveryError(f"`{key}` must look like https://HOST[:PORT][/PATH]")
    if url.userinfo and isinstance(value, str):
        raise DeliveryError(f"`{key}` holds a password, so it must come from a file or a variable")
    return url


def _header_value(value: str | Secret, key: str) -> str:
    text = reveal(value, key).strip()
    if not (text.isascii() and text.isprintable()):
        raise DeliveryError(f"`{key}` must be one line of printable ASCII")
    return text


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trust_nobody() -> ssl.SSLContext:
    """For plain HTTP, where loading the system's authorities would cost 20 ms for nothing."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _start_of(answer: httpx.Response, deadline: float) -> bytes:
    """The status has said that the findings arrived, so a body that fails changes nothing."""
    start = b""
    with suppress(httpx.HTTPError):
        for chunk in answer.iter_raw():
            start += chunk
            if len(start) >= MAX_ANSWER_BYTES or time.monotonic() > deadline:
                break
    return start


def _require_success(answer: httpx.Response) -> None:
    if answer.is_success:
        return
    status = answer.status_code
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    raise DeliveryError(
        f"the receiver answered {status}{phrase}",
        refused=int(status in REFUSALS),
        retry_after=_seconds(answer.headers.get("Retry-After", "")),
        may_be_content=status in DOUBTFUL,
    )


def _seconds(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,9}", retry_after):
        return min(int(retry_after), MAX_RETRY_AFTER)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return min(max(mktime_tz(date) - time.time(), 0), MAX_RETRY_AFTER)
    return None


def _cause(error: httpx.HTTPError) -> str:
    """The OS's words, since httpx's own can quote headers and URLs."""
    if isinstance(error, httpx.TimeoutException):
        return "no answer in time"
    if isinstance(error, httpx.ProxyError):
        return "the proxy refused"
    inner: BaseException | None = error
    while inner := inner and (inner.__cause__ or inner.__context__):
        if isinstance(inner, OSError):
            return cause(inner)
    return "it closed the connection, or does not speak HTTP"
