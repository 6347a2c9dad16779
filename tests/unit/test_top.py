"""The screen of top: its contents through Textual's pilot, and the command on a terminal."""

import asyncio
import signal
import sys

import pytest

from gpuwarden.model import records
from gpuwarden.outputs.top import snapshot
from gpuwarden.outputs.top.screen import Top
from gpuwarden.session.analysis import Options
from gpuwarden.session.top import Observer
from gpuwarden.sources.detect import open_records
from tests.support import cli, scenes
from tests.support.needs import FIXTURES
from tests.support.terminal import COLOUR, terminal
from tests.unit import calls

CAPTURE = FIXTURES / "capture-v1.capture"
LEAVES_FULL_SCREEN = "\x1b[?1049l"


def observed(stream, is_live=False):
    observer = Observer(Options())
    observer.feed(stream)
    return observer, snapshot.Camera(observer.usage, is_live)


def table(app, name):
    listing = app.query_one(name)
    return [[cell.plain for cell in listing.get_row_at(row)] for row in range(listing.row_count)]


def details(app):
    pane = app.query_one("#details")
    return "\n".join(pane.render_line(row).text for row in range(pane.size.height))


def test_who_uses_which_gpu_with_what_code_and_their_findings():
    observer, camera = observed(scenes.incident())
    shown = [camera.take("source")]

    async def use():
        app = Top(lambda: shown[0], is_live=False)
        async with app.run_test(size=(160, 40)) as pilot:
            await pilot.pause()
            assert table(app, "#users") == [
                ["thief", "probe[108]", "nvidia0", "1", "64 MiB", "9", "1 high", "dump_shared"],
                ["train", "python[104]", "nvidia0", "1", "2 GiB", "242", "1 low", "gemm_f16"],
                ["helper", "loader[106]", "nvidia0", "ended", "256 MiB", "9", "", "decode_jpeg"],
            ]
            assert [row[0] for row in table(app, "#findings")] == [
                "critical",
                "high",
                "medium",
                "low",
            ]
            await pilot.press("down")
            assert "gemm_f16, 12,000 times" in details(app)

            observer.feed([records.ProcessExit(None, 104)])
            observer.feed([records.ProcessExit(None, 108)])
            observer.feed(scenes.Scene().asks(999))
            shown[0] = camera.take("source")
            while len(table(app, "#users")) == 3:
                await pilot.pause(0.05)
            await pilot.pause()
            assert table(app, "#users")[2][0] == "train"
            assert "pid 104" in details(app)

            await pilot.press("tab", "enter")
            assert not app.query_one("#users").display
            assert "LD_PRELOAD=/libevil.so" in details(app)

    asyncio.run(asyncio.wait_for(use(), 60))


def test_live_an_ended_process_goes_unless_it_has_findings(monkeypatch):
    monkeypatch.setattr(snapshot, "LINGER_SECONDS", 0)
    _, camera = observed([*scenes.incident(), records.ProcessExit(None, 108)], is_live=True)
    camera.take("source")
    users = [(row.cells["container"], row.cells["calls"]) for row in camera.take("source").users]
    assert users == [("train", "0"), ("thief", "0")]


def test_live_memory_drops_after_a_free_and_a_file_shows_the_peak():
    scene, client = scenes.Scene(), scenes.client_of(7)
    more = scene.calls(7, calls.memory(client, calls.NEW, scenes.GIB))
    observer, live = observed([*scene.opening, *scene.context(7, 2 * scenes.GIB), *more], True)
    shown = []
    for step in (
        [],
        scene.calls(7, calls.free(client, calls.MEMORY)),
        [records.ProcessExit(None, 7)],
    ):
        observer.feed(step)
        shown += [row.cells["memory"] for row in live.take("source").users]
    assert shown == ["3 GiB", "1 GiB", ""]
    (row,) = snapshot.Camera(observer.usage, is_live=False).take("source").users
    assert row.cells["memory"] == "3 GiB"


def test_a_pid_that_is_used_again_is_another_process():
    again = [records.ProcessInfo(106, "other"), *scenes.Scene().asks(106)]
    users = observed([*scenes.incident(), *again])[1].take("source").users
    calls = {row.cells["process"]: row.cells["calls"] for row in users}
    assert (calls["loader[106]"], calls["other[106]"]) == ("9", "1")


def test_a_process_whose_first_event_follows_its_exit_has_ended():
    late = [records.ProcessExit(None, 7), *scenes.Scene().loads(7, "kernel")]
    assert [row.has_ended for row in observed(late)[1].take("source").users] == [True]


def test_a_real_cuda_program_uses_one_of_the_gpus_that_it_opens(data):
    stream = open_records(data / "recordings/ioctl-payload/matmul.jsonl.gz")
    (user,) = observed(stream)[1].take("source").users
    assert user.cells["gpu"] == "nvidia0"


def test_hostile_names_stay_text_and_no_color_is_obeyed(tmp_path):
    capture = scenes.save(tmp_path / "[blink].capture", scenes.incident(**scenes.HOSTILE_NAMES))
    with terminal(*cli.GPUWARDEN, "top", capture, NO_COLOR="1") as screen:
        screen.wait_for("[blink].capture, at its end")
        screen.wait_for("probe[108]")
        screen.type("\x1b[B")
        screen.wait_for("pid 104")
        screen.type("\r")
        for field in ("node", "container", "comm", "kernel"):
            screen.wait_for(f"{field}={scenes.HOSTILE_AS_SHOWN}")
        screen.type("q")
        assert screen.finish() == 0
    for sequence in ("\x1b]0;t", "\x1b[5m", "\u202e"):
        assert sequence not in screen.raw
    assert not COLOUR.search(screen.raw)


def test_a_store_is_followed_and_sigterm_restores_the_terminal(tmp_path):
    first, second = cli.replay(CAPTURE).findings
    store = scenes.store(tmp_path / "findings.db", [first])
    with terminal(*cli.GPUWARDEN, "top", store) as screen:
        screen.wait_for(first["title"])
        scenes.store(store, [second | {"action": "killed"}], first_seq=2)
        screen.wait_for(f"[killed] {second['title']}")
        screen.process.send_signal(signal.SIGTERM)
        assert screen.finish() == 0
    assert LEAVES_FULL_SCREEN in screen.raw
    assert COLOUR.search(screen.raw)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [((CAPTURE,), "needs a terminal"), ((CAPTURE, "--cgroup=/"), "not both")],
)
def test_refusals(arguments, phrase):
    cli.assert_refused(cli.gpuwarden("top", *arguments), phrase)


def test_without_textual_it_names_the_extra():
    hidden = "import sys; sys.modules['textual'] = None; from gpuwarden.cli import main; main()"
    process = cli.gpuwarden("top", CAPTURE, command=[sys.executable, "-c", hidden])
    cli.assert_refused(process, "[top]")
