"""A short, seeded turn of each target of scripts/fuzz, with no need of atheris."""

import random

import pytest

from tests.fuzz.targets import TARGETS

ROUNDS = 60
PIECES = (
    b"9" * 30,
    b"-",
    b"[",
    b"{",
    b'"',
    b": ",
    b"\n",
    b"*",
    b"\0",
    b"\xff" * 8,
    b"\\ud800",
    b"",
)


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, piece = rng.randint(0, len(data)), rng.choice((*PIECES, rng.randbytes(2)))
        data = data[:at] + piece + data[at + rng.choice((0, 1, len(piece))) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_whatever_the_input_it_is_read_or_refused(name):
    check, seeds, mutate = TARGETS[name]
    rng, originals = random.Random(name), seeds()
    assert check(originals[0]), "a seed that is refused leads the fuzzer nowhere"
    outcomes = {check((mutate or damaged)(rng.choice(originals), rng)) for _ in range(ROUNDS)}
    assert mutate or False in outcomes
