"""A short key for values whose length a workload chooses."""

from hashlib import blake2b


def fingerprint(values: object) -> bytes:
    return blake2b(ascii(values).encode(), digest_size=12).digest()
