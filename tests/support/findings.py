"""Findings as their JSON lines: ordinary, hostile, and as bare as one can be."""

import copy
import functools

from tests.support import cli
from tests.support.needs import FIXTURES

HOSTILE = (
    'a\n<2>1 - forged root - - - b\r\nX-Forged: 1\0\x1b]0;title\x07\x9b2J\x7f\u2028\u202e"}]'
    "\\xff<script>%s{{x}}é😀"
)
# HOSTILE as a person should see it.
SHOWN = (
    r'a\n<2>1 - forged root - - - b\r\nX-Forged: 1\x00\x1b]0;title\x07\x9b2J\x7f\u2028\u202e"}]'
    r"\xff<script>%s{{x}}é😀"
)


@functools.cache
def recorded():
    return cli.replay(FIXTURES / "capture-v1.capture").findings


def ordinary(**changes):
    return copy.deepcopy(recorded()[0]) | changes


def hostile(text=HOSTILE, **changes):
    finding = ordinary(message=text, node=text, **changes)
    for part in (finding, finding["evidence"][0]):
        part["process"] |= dict.fromkeys(("comm", "exe"), text)
        part["container"] |= dict.fromkeys(("id", "image", "pod", "namespace"), text)
    finding["evidence"][0]["path"] = text
    return finding


def bare(**changes):
    return {"id": "1", "rule": "a-rule", "severity": "info", "message": "Hello."} | changes
