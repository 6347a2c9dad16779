"""Lays an inspection out for people. Names are as found: the caller escapes each line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuwarden.gpucode.inspection import Inspection
from gpuwarden.gpucode.results import Image, Kernel, Op, Problem, Signal, target_order
from gpuwarden.model.text import counted

KINDS = {"cubin": "cubin", "ptx": "PTX image", "ir": "opaque IR image"}
MEANINGS = {
    Signal.UNWRITTEN_SHARED_READ: "reads shared memory, and has no instruction that writes it",
    Signal.UNWRITTEN_LOCAL_READ: "reads local memory, and has no instruction that writes it",
    Signal.HASH_ROUNDS: "computes many rounds of a hash and stores little, as a miner does",
}
ROW = "  {:<8} {:>4} {:>7} {:>6} {:>6} {:>7}  {:<18} {}"
HEADINGS = ("target", "regs", "shared", "local", "params", "instrs", "largest class", "kernel")


def lines(name: str, inspection: Inspection, with_kernels: bool) -> Iterator[str]:
    """The verdict comes last, where it is still on the screen after a long list."""
    files = defaultdict(list)
    for image in inspection.images:
        files[image.member or name].append(image)
    for file, images in files.items():
        yield file
        yield from _contents(images)
        if with_kernels and any(image.kernels for image in images):
            yield ""
            yield from _table(images)
        yield ""
    yield from _signals(inspection.images)
    for problem in inspection.problems:
        yield f"Not read: {describe(problem)}."
    yield _verdict(name, inspection)


def describe(problem: Problem) -> str:
    places = [f"in {problem.member}"] if problem.member else []
    places += [f"at byte {problem.offset:,}"] if problem.offset else []
    return f"{problem.reason} ({', '.join(places)})" if places else problem.reason


def _contents(images: list[Image]) -> Iterator[str]:
    for kind, noun in KINDS.items():
        if targets := [image.arch for image in images if image.kind == kind]:
            yield f"  {counted(len(targets), noun)} for {_targets(targets)}"


def _table(images: list[Image]) -> Iterator[str]:
    """One row a name, from its newest machine code."""
    rows: dict[str, tuple[Image, Kernel]] = {}
    for image in sorted(images, key=lambda each: (each.kind == "cubin", target_order(each.arch))):
        rows |= {kernel.name: (image, kernel) for kernel in image.kernels}
    yield ROW.format(*HEADINGS)
    for image, kernel in sorted(rows.values(), key=lambda row: _name(row[1])):
        yield ROW.format(
            image.arch if image.kind == "cubin" else "PTX",
            "-" if kernel.registers is None else kernel.registers,
            kernel.shared_bytes,
            kernel.local_bytes,
            len(kernel.parameters),
            sum(kernel.instructions.values()) if kernel.analysed else "-",
            _largest_class(kernel),
            _name(kernel),
        )


def _largest_class(kernel: Kernel) -> str:
    if not kernel.analysed:
        return "not analysed"
    counts = {op: count for op, count in kernel.instructions.items() if count > 0}
    named = [op for op in counts if op != Op.OTHER]
    if not named:
        return "-"
    op = max(named, key=counts.__getitem__)
    return f"{counts[op] / sum(counts.values()):>3.0%} {op.replace('_', ' ')}"


def _signals(images: list[Image]) -> Iterator[str]:
    for signal, meaning in MEANINGS.items():
        places = defaultdict(list)
        for image in images:
            for kernel in image.kernels:
                if signal in kernel.signals:
                    target = image.arch if image.kind == "cubin" else "PTX"
                    places[_name(kernel), image.member].append(target)
        if places:
            yield f"{signal}: {meaning}"
            for (name, member), targets in places.items():
                yield f"  {name}  ({_targets(targets)}{f'; in {member}' if member else ''})"
            yield ""


def _verdict(name: str, inspection: Inspection) -> str:
    if not inspection.images:
        return f"No NVIDIA GPU code found in {name}."
    kernels = [kernel for image in inspection.images for kernel in image.kernels]
    names = {kernel.name for kernel in kernels}
    flagged = {kernel.name for kernel in kernels if kernel.signals}
    verdict = f"{counted(len(names), 'kernel')} in {counted(len(inspection.images), 'image')}; " + (
        f"{len(flagged):,} with a signal." if flagged else "no signals."
    )
    skipped = [
        image.arch if image.kind == "cubin" else "IR"
        for image in inspection.images
        if image.kind == "ir" or not all(kernel.analysed for kernel in image.kernels)
    ]
    return f"{verdict} Not analysed: {_targets(skipped)}." if skipped else verdict


def _targets(targets: Iterable[str]) -> str:
    return ", ".join(sorted(set(targets), key=target_order))


def _name(kernel: Kernel) -> str:
    return kernel.demangled or kernel.name
