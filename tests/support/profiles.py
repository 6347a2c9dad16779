"""Learns from records and judges them, in this process."""

from pathlib import Path

from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.document import parse_documents
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.learner import Learner
from gpuwarden.profiles.reading import profile_in
from gpuwarden.profiles.writing import to_yaml
from tests.support.analysis import BUILT_IN_RULES, Analysed

VERSION = "580.126.20"


def parsed(text):
    return [profile_in(document) for document in parse_documents(text.encode(), Path("profile"))]


def learnt(stream, version=VERSION, **options):
    """By way of YAML, as a user has them."""
    learner = Learner(**options)
    _feed(Pipeline(BUILT_IN_RULES, learner, True, version), stream)
    return parsed(to_yaml(learner.profiles(), learner.remarks()))


def judged(profiles, stream, version=VERSION):
    output = Analysed([])
    pipeline = Pipeline(BUILT_IN_RULES, output, True, version)
    pipeline.use_profiles(Profiles(profiles))
    _feed(pipeline, stream)
    return output


def drift(profiles, stream, version=VERSION):
    events = judged(profiles, stream, version).of("profile.")
    return [getattr(event, "item", "no profile") for event in events]


def _feed(pipeline, stream):
    for record in stream:
        pipeline.feed(record)
    pipeline.finish()
