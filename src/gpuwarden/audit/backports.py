"""Finds the CVEs that a Debian or Ubuntu package says it has fixed without a new version."""

import contextlib
import gzip
import hashlib
import re
import zlib
from pathlib import Path

from gpuwarden.host.files import open_regular

PACKAGES = Path("/var/lib/dpkg/info")
DOCUMENTS = Path("/usr/share/doc")
TEXT_LIMIT = 1 << 20  # the newest entries of a changelog come first
PROGRAM_LIMIT = 64 << 20
_CVE = re.compile(r"CVE-[0-9]{4}-[0-9]{4,}")


def cves_in_changelog(component: str, program: str) -> set[str]:
    """Empty if anything is missing, which leaves a finding at its full severity."""
    with contextlib.suppress(OSError, EOFError, zlib.error):
        for sums in sorted(PACKAGES.glob(f"*{component}*.md5sums")):
            if _is_as_packaged(program, sums):
                changelog = DOCUMENTS / sums.stem.partition(":")[0] / "changelog.Debian.gz"
                with open_regular(str(changelog)) as file, gzip.open(file) as text:
                    return set(_CVE.findall(text.read(TEXT_LIMIT).decode(errors="replace")))
    return set()


def _is_as_packaged(program: str, sums: Path) -> bool:
    """By content, since a runtime is often replaced by hand under its package's feet."""
    with open_regular(program) as file:
        digest = hashlib.md5(file.read(PROGRAM_LIMIT), usedforsecurity=False).hexdigest()
    with open_regular(str(sums)) as file:
        return f"\n{digest} ".encode() in b"\n" + file.read(TEXT_LIMIT)
