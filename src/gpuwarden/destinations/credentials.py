"""Reads secrets and certificates. Each is read again for each connection, so it can be rotated."""

import os
import ssl

from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.settings import Secret, Tls
from gpuwarden.host.files import open_regular
from gpuwarden.model.errors import reason
from gpuwarden.outputs.escape import printable

MAX_SECRET_BYTES = 1 << 14


def reveal(value: str | Secret, key: str) -> str:
    """Errors name the setting's key alone: its value may be a secret pasted in the wrong place."""
    if isinstance(value, str):
        return value
    if value.file:
        try:
            with open_regular(value.file) as file:
                text = os.fsdecode(file.read(MAX_SECRET_BYTES + 1))
        except (OSError, ValueError) as error:
            raise DeliveryError(f"cannot read the file of `{key}`: {cause(error)}") from None
    elif value.env and value.env in os.environ:
        text = os.environ[value.env]
    else:
        raise DeliveryError(f"the variable of `{key}` is not set")
    if len(text) > MAX_SECRET_BYTES:
        raise DeliveryError(f"the secret of `{key}` is longer than {MAX_SECRET_BYTES} bytes")
    if not (text := text.removeprefix("\ufeff").strip()):
        raise DeliveryError(f"the secret of `{key}` is empty")
    return text


def tls_context(tls: Tls | None) -> ssl.SSLContext:
    tls = tls or Tls()
    try:
        context = ssl.create_default_context(cafile=_regular(tls.ca_file))
    except (OSError, ValueError) as error:
        raise DeliveryError(f"cannot load `tls.ca_file`: {cause(error)}") from None
    if tls.cert_file:
        try:
            _regular(tls.cert_file)
            context.load_cert_chain(tls.cert_file, _regular(tls.key_file), _refuse_to_prompt)
        except (OSError, ValueError) as error:
            raise DeliveryError(f"cannot load `tls.cert_file` or its key: {cause(error)}") from None
    return context


def proxy_context(tls: Tls | None) -> ssl.SSLContext:
    """Trusts the system's authorities as well as the receiver's, and shows no certificate."""
    context = tls_context(Tls(ca_file=tls.ca_file) if tls else None)
    context.load_default_certs()
    return context


def cause(error: Exception) -> str:
    """A failure of a file or a connection, in words that can end a sentence."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return printable(f"its certificate is not trusted ({error.verify_message.rstrip('.')})")
    if isinstance(error, ssl.SSLError):
        detail = getattr(error, "reason", None) or "bad data"
        return f"TLS failed ({detail.lower().replace('_', ' ')})"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return printable(reason(error) if isinstance(error, OSError) else str(error))


def _regular(path: str | None) -> str | None:
    """OpenSSL would block on a FIFO."""
    if path is not None:
        open_regular(path).close()
    return path


def _refuse_to_prompt() -> str:
    raise ValueError("the key is encrypted")
