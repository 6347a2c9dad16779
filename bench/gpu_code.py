"""Measures the GPU code parser against NVIDIA's cuobjdump, on published wheels.

Usage: .venv/bin/python bench/gpu_code.py [agreement|hidden|speed|signals|held_out|burst|live]...

The first run downloads about 3 GB into .cache/. The status is 1 if a comparison fails.
`signals` and `held_out` only count.
"""

import hashlib
import re
import resource
import select
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from gpu_code_corpus import (
    HELD_OUT,
    LIBRARIES,
    VERSIONS,
    RefusedError,
    cuobjdump,
    inspect,
    unpacked,
    wheel,
)

from gpuwarden.gpucode.client import ImageParser
from gpuwarden.gpucode.sass import OPERATIONS, read_function
from gpuwarden.model.records import GpuCode

LEAST_SPEED_RATIO = 10
BURST = 2500
LIVE = {
    "torch": "libtorch_cuda.so",
    "nvidia-cublas": "libcublasLt.so.13",
    "nvidia-cusparselt-cu13": "libcusparseLt.so.0",
}
SAMPLE = Path(__file__).parents[1] / "tests/fixtures/gpu_code/sm_90a.cubin"


def agreement() -> bool:
    """Every kernel of every image, and every cubin's hash."""
    agreed = True
    for package in ("torchvision", "bitsandbytes"):
        ours: Counter[tuple[object, ...]] = Counter()
        for image in inspect(wheel(package)):
            place = (image["member"], image["arch"])
            for kernel in image["kernels"]:
                usage = (kernel["registers"], kernel["shared_bytes"])
                ours[*place, kernel["name"], *(usage if image["kind"] == "cubin" else ())] += 1
            if image["kind"] == "cubin":
                ours[image["member"], image["sha256"]] += 1
        theirs: Counter[tuple[object, ...]] = Counter()
        folder = unpacked(package)
        for library in folder.rglob("*.so*"):
            member = str(library.relative_to(folder))
            try:
                theirs.update((member, *row) for row in _listed(library))
            except RefusedError:
                print(f"Not compared: {member}, which needs CUDA 12's cuobjdump on the PATH")
                ours = Counter({row: count for row, count in ours.items() if row[0] != member})
        differing = (ours - theirs) + (theirs - ours)
        cubins = sum(count for row, count in theirs.items() if len(row) == 2)
        print(
            f"{package}: cuobjdump lists {theirs.total() - cubins:,} kernels and {cubins} cubins; "
            f"{differing.total()} differ"
        )
        agreed &= bool(theirs) and not differing
    return agreed


def _listed(library: Path) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for part in cuobjdump("-all", "-symbols", "-res-usage", "-ptx", library).split("\narch = ")[1:]:
        arch = part.split()[0]
        rows += [(arch, name) for name in re.findall(r"\.entry\s+([\w$]+)", part)]
        usage = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:\S+ SHARED:(\d+)", part)
        by_name = {name: (int(registers), int(shared)) for name, registers, shared in usage}
        rows += [(arch, name, *by_name[name]) for name in re.findall(r"[ _]ENTRY +(\S+)", part)]
    with tempfile.TemporaryDirectory() as folder:
        cuobjdump("-all", "-xelf", "all", library, cwd=Path(folder))
        rows += [(hashlib.sha256(f.read_bytes()).hexdigest(),) for f in Path(folder).iterdir()]
    return rows


def hidden() -> bool:
    """The fatbins that cuRAND keeps outside their usual section."""
    library = unpacked("nvidia-curand", "libcurand.so.10")
    with library.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".data")
        start, data = section["sh_offset"], section.data()
    # The oracle is a plain search for a fatbin's first eight bytes.
    headers = [match.start() for match in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00", data)]
    hashes = Counter(
        hashlib.sha256(
            data[at : at + 16 + int.from_bytes(data[at + 8 : at + 16], "little")]
        ).hexdigest()
        for at in headers
    )
    images = inspect(library)
    inside = [image for image in images if 0 <= image["offset"] - start < len(data)]
    missed = hashes.keys() - {image["fatbin_sha256"] for image in inside}
    print(
        f"cuRAND: {hashes.total():,} fatbins in .data, {len(missed)} missed; inspect finds "
        f"{sum(image['kind'] == 'cubin' for image in images):,} cubins in the library, cuobjdump "
        f"{len(cuobjdump('-all', '-lelf', library).splitlines())}"
    )
    return bool(hashes) and not missed


def speed() -> bool:
    """Whole commands, start-up included. The listing also checks the table of opcodes."""
    passed = True
    for package, name in (
        ("torchvision", "_C_stable.so"),
        ("bitsandbytes", "libbitsandbytes_cuda130.so"),
    ):
        library = unpacked(package, name)
        cuobjdump("--version")
        our_wall, our_cpu, _ = _timed(inspect, library)
        their_wall, their_cpu, listing = _timed(cuobjdump, "-sass", library)
        checked, wrong = _check_opcodes(str(listing))
        print(
            f"{name}: inspect {our_wall:.2f} s, cuobjdump -sass {their_wall:.1f} s: "
            f"{their_wall / our_wall:.0f} times faster ({their_cpu / our_cpu:.0f} by CPU time); "
            f"{wrong} of {checked:,} instructions in another class than their mnemonic's"
        )
        passed &= their_wall / our_wall >= LEAST_SPEED_RATIO and checked > 0 and not wrong
    return passed


def _timed(work: Callable[..., object], *arguments: object) -> tuple[float, float, object]:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall_before, cpu_before = time.monotonic(), cpu()
    result = work(*arguments)
    return time.monotonic() - wall_before, cpu() - cpu_before, result


def _check_opcodes(listing: str) -> tuple[int, int]:
    classes = {name.split(".")[0]: op for op, names in OPERATIONS.items() for name in names}
    line = re.compile(r"\*/ +(?:@\S+ )?([A-Z]\w*)[^;]*; +/\* 0x\w{12}(\w{4}) \*/")
    checked = wrong = 0
    for part in listing.split("code for sm_")[1:]:
        sm = int(part.split()[0].rstrip("af"))
        for (mnemonic, word), count in Counter(line.findall(part)).items():
            for op in read_function(int(word, 16).to_bytes(16, "little"), sm).mix.elements():
                checked += count
                wrong += count * (op != classes.get(mnemonic, "other"))
    return checked, wrong


def signals() -> bool:
    return _false_positives(LIBRARIES)


def held_out() -> bool:
    return _false_positives(HELD_OUT)


def _false_positives(packages: Iterable[str]) -> bool:
    """All of this code is benign, so every signal is a false positive."""
    print("| Wheel | Kernels | Builds analysed | Kernels flagged | Builds flagged | Seconds |")
    totals = [0, 0, 0, 0]
    notes: Counter[str] = Counter()
    for package in packages:
        seconds, _, images = _timed(inspect, wheel(package))
        builds = [(image, kernel) for image in images for kernel in image["kernels"]]
        analysed = [kernel["name"] for _, kernel in builds if kernel["analysed"]]
        flagged = [kernel["name"] for _, kernel in builds if kernel["signals"]]
        counts = [len(set(analysed)), len(analysed), len(set(flagged)), len(flagged)]
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        cells = " | ".join(f"{count:,}" for count in counts)
        print(f"| {package} {VERSIONS[package]} | {cells} | {seconds:.0f} |", flush=True)
        notes.update(
            f"{package} {image['arch']} {signal} {kernel['name'][:40]}"
            for image, kernel in builds
            for signal in kernel["signals"]
        )
    print(f"| All | {' | '.join(f'{total:,}' for total in totals)} | |")
    for note, count in sorted(notes.items()):
        print(f"{count:6,} {note}")
    return True


def burst() -> bool:
    """Distinct loads, submitted at once, as the monitor would."""
    images = [SAMPLE.read_bytes() + number.to_bytes(8) for number in range(BURST)]
    hashes = [hashlib.sha256(image).hexdigest() for image in images]
    with ImageParser() as parser:
        started = time.monotonic()
        for sha256, image in zip(hashes, images, strict=True):
            parser.submit(sha256, image)
        submitted = time.monotonic()
        parsed = sum(summary.analysed for summary in _results(parser))
    print(
        f"{parsed:,} of {BURST:,} cubins of {len(images[0]) >> 10} KiB parsed in "
        f"{time.monotonic() - started:.1f} s; submitting took {(submitted - started) * 1e3:.0f} ms"
    )
    return parsed == BURST


def live() -> bool:
    """Every fatbin of a library, as the monitor has them parsed. By CPU time, of both processes."""
    passed = True
    for package, name in LIVE.items():
        images = {hashlib.sha256(each).hexdigest(): each for each in _fatbins(package, name)}
        sizes = [len(image) / (1 << 20) for image in images.values()]
        before = time.process_time()
        _, seconds, parsed = _timed(_parse_in_turn, images)
        seconds += time.process_time() - before
        print(
            f"{name}: {parsed:,} of {len(images):,} fatbins, {sum(sizes):.0f} MiB, the largest "
            f"{max(sizes):.0f} MiB, in {seconds:.1f} s: {sum(sizes) / seconds:.1f} MiB a second",
            flush=True,
        )
        passed &= parsed == len(images)
    return passed


def _fatbins(package: str, name: str) -> Iterator[bytes]:
    data = unpacked(package, name).read_bytes()
    for header in re.finditer(rb"(?s)\x50\xed\x55\xba\x01\x00\x10\x00(.{8}).\x00\x01\x01", data):
        yield data[header.start() : header.end(1) + int.from_bytes(header[1], "little")]


def _parse_in_turn(images: dict[str, bytes]) -> int:
    parsed = 0
    with ImageParser() as parser:
        for sha256, image in images.items():
            parser.submit(sha256, image)
            parsed += sum(summary.reason is None for summary in _results(parser))
    return parsed


def _results(parser: ImageParser) -> Iterator[GpuCode]:
    while parser.pending:
        select.select([parser], [], [])
        yield from parser.poll()


if __name__ == "__main__":
    every = (agreement, hidden, speed, signals, held_out, burst, live)
    parts = {part.__name__: part for part in every}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
