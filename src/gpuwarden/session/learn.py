"""Learns profiles from files or from a command, and merges them with those that are given."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.text import counted
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import Sink
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.document import SIZE_LIMIT
from gpuwarden.profiles.code import Code
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.learner import Learner
from gpuwarden.profiles.profile import NO_IMAGE, Profile, merge
from gpuwarden.profiles.reading import load_profiles
from gpuwarden.profiles.writing import to_yaml
from gpuwarden.session import live
from gpuwarden.session.analysis import Options
from gpuwarden.session.settings import Setting
from gpuwarden.sources.detect import open_records

_PROFILE_KEY = re.compile(rb"^profile:", re.MULTILINE)


@dataclass(frozen=True)
class LearnOptions:
    output: Annotated[Path | None, Setting("Write the profiles here.", "FILE", "-o")] = None
    image: Annotated[
        str | None, Setting("The image of the workloads that name none, as in a log.", "NAME")
    ] = None
    code: Annotated[
        Code,
        Setting(
            "How to know GPU modules: all by hash, or those outside a library by their kernels' "
            "names, which suits a JIT."
        ),
    ] = Code.AUTO
    driver_version: Annotated[
        str | None, Setting("Decode for this driver, such as 580.126.20.", "V")
    ] = None


def learn(
    files: list[Path], command: list[str], options: LearnOptions, sensing: live.SensorOptions
) -> int:
    if not files and not command:
        raise UserError("Give a capture, a log or a profile, or a command after '--'.")
    if command and not options.output:
        raise UserError("Standard output is the command's, so give --output for the profile.")
    if sensing.record and os.path.exists(sensing.record) and not os.path.isfile(sensing.record):
        raise UserError(f"learn reads its capture back, so {sensing.record} must be a plain file.")
    given = [file for file in files if _is_profile(file)]
    recordings = [file for file in files if file not in given]
    analysis = Options(driver_version=options.driver_version)
    rules = replace(analysis, output=options.output).checked_rules(
        *recordings, record=sensing.record
    )
    earlier = load_profiles(given)
    if options.output:
        _check_writable(options.output)
    learner = Learner(options.image, options.code)

    def study(path: Path) -> None:
        pipeline = Pipeline(rules, learner, True, options.driver_version)
        for record in open_records(path):
            pipeline.feed(record)
        pipeline.finish()
        learner.summary(pipeline.summary())

    for path in recordings:
        study(path)
    status = 0
    if command:
        with tempfile.TemporaryDirectory(prefix="gpuwarden-") as folder:
            capture = sensing.record or Path(folder, "capture")
            status = live.run(command, analysis, replace(sensing, record=capture))
            study(capture)

    learnt = [_joined(profile, earlier) for profile in learner.profiles()]
    profiles = merge([*earlier.all, *learnt])
    if not profiles:
        raise UserError("There is nothing to learn: no workload used the GPU or ran a hook.")
    _write(to_yaml(profiles, learner.remarks()).encode(), options.output)
    notes = learner.warnings()
    if status:
        notes.append(f"The command ended with status {status}, so it may not have shown all.")
    if options.output:
        notes.append(f"Wrote {counted(len(profiles), 'profile')} to {options.output}, to review.")
    for note in notes if sys.stderr else ():
        print(printable(note), file=sys.stderr)
    return status


def _is_profile(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml") or str(path) == "default" or os.path.isdir(path):
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return _PROFILE_KEY.search(file.read(1 << 12)) is not None
    except OSError:
        return False


def _joined(learnt: Profile, earlier: Profiles) -> Profile:
    """A profile that was given takes in the images that it selects, unless it is for all."""
    (image,) = learnt.images
    selecting = earlier.select(None if image == NO_IMAGE else image)
    if selecting is None or "*" in selecting.images:
        return learnt
    return replace(learnt, images=selecting.images)


def _check_writable(path: Path) -> None:
    """Before a long run, rather than after it."""
    is_file = os.path.isfile(path) or not os.path.exists(path)
    place = os.path.dirname(os.path.realpath(path)) if is_file else path
    if os.path.isdir(path) or not os.access(place, os.W_OK):
        raise UserError(f"Cannot write {path}: it is a folder, or in none that you may write to.")


def _write(text: bytes, path: Path | None) -> None:
    if len(text) > SIZE_LIMIT:
        raise UserError(
            "The profiles would be larger than the 1 MiB that a file may have; learn fewer images "
            "at once, or use --code names."
        )
    if path is None or not os.path.isfile(path):
        sink = Sink.create(path) if path else Sink.standard(use_stderr=False)
        sink.write(text)
        sink.flush()
        return
    # It may be a reviewed profile that is being added to, which a full disk must not cost.
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".gpuwarden-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(text)
            draft.chmod(target.stat().st_mode & 0o777)
            draft.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {reason(error)}.") from error
