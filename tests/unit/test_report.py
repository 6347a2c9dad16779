"""The page, as headless Chromium shows it."""

import os
import stat

import pytest

from tests.support import browser as browsing
from tests.support import cli, scenes
from tests.support.needs import FIXTURES
from tests.support.terminal import terminal

CAPTURE = FIXTURES / "capture-v1.capture"


@pytest.fixture(scope="module")
def browser():
    if not browsing.find_chromium():
        give_up = pytest.fail if os.environ.get("GPUWARDEN_REQUIRE_KERNEL_TESTS") else pytest.skip
        give_up("needs chromium, which scripts/setup test installs")
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def incident(folder):
    return scenes.save(folder / "incident.capture", scenes.incident())


def drawn(source, *arguments, status=0):
    output = source.with_suffix(f".{len(arguments)}.html")
    process = cli.gpuwarden(
        "report", source, "-o", output, *arguments, env=os.environ | {"TZ": "UTC"}
    )
    assert process.returncode == status, process.stderr
    return output


@pytest.fixture(scope="module")
def page_file(incident):
    return drawn(incident)


@pytest.fixture
def page(browser, page_file):
    with browsing.opened(browser, page_file) as opened:
        yield opened
        assert opened.surprises == []


def section(page, name):
    return page.locator(".container", has=page.get_by_role("heading", name=name, exact=True))


def rows(table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return table.locator("tr:has(td)").evaluate_all(script)


def test_the_first_screen_ranks_findings_and_containers(page):
    assert page.inner_text("h1") == "4 findings on gpu-7"
    assert [row[:3] for row in rows(page.locator("#findings"))] == [
        ["critical", "15:06:40.003", "train"],
        ["high", "15:07:25.204", "thief"],
        ["medium", "15:06:44.033", "thief"],
        ["low", "15:07:44.281", "train"],
    ]
    assert [row[0] for row in rows(page.locator("#containers"))] == ["train", "thief", "helper"]


def test_the_policy_admits_the_style_and_nothing_else(browser, page_file):
    with browsing.opened(browser, page_file) as page:
        colour = "getComputedStyle(document.querySelector('.badge.critical')).backgroundColor"
        assert page.evaluate(colour) == "rgb(179, 20, 43)"
        assert page.locator("script, link, img, iframe, [style], a:not([href^='#'])").count() == 0
        with pytest.raises(Exception, match="Content Security Policy"):
            page.add_script_tag(content="document.title = 'ran'")
        assert page.title() == "gpuwarden: incident.capture"
    assert stat.S_IMODE(page_file.stat().st_mode) == 0o600


def test_each_lane_of_the_timeline_adds_up_and_follows_the_order_of_events(page):
    timeline = section(page, "train").locator(".timeline")
    totals, lefts = {}, []
    for lane in ("hooks", "driver", "device"):
        bars = timeline.locator(f".bar.{lane}")
        titles = bars.locator("title").all_text_contents()
        totals[lane] = sum(int(title.split()[0].replace(",", "")) for title in titles)
        lefts.append(bars.first.bounding_box()["x"])
    asked = sum(1 + second % 7 for second in range(60))
    # Device: two allocations, a context, a load, an Xid and the launches.
    assert totals == {"hooks": 5, "driver": 8 + asked, "device": 5 + 12_000}
    assert lefts[0] < lefts[1] <= lefts[2]


def test_a_mark_on_the_timeline_leads_to_the_finding_and_its_evidence(page):
    section(page, "thief").locator(".mark.high").click()
    card = page.locator(".finding:target")
    assert "gpu-memory-crosses-tenants" in card.inner_text()
    card.get_by_text("Every field of the driver.ioctl event").click()
    assert ["target.container.id", "train"] in rows(card.locator(".fields"))
    card.get_by_text("What came just before").click()
    assert rows(card.locator(".events"))[-1][1] == "gpu.module_load"


def test_the_hooks_process_tree(page):
    tree = section(page, "train").locator(".tree")
    levels = [tree.locator(f"> li {'> ul > li ' * depth}> div").inner_text() for depth in range(3)]
    for level, words in zip(levels, ("nvidia-ctk hook", "sh -c ldconfig", "pid 103"), strict=True):
        assert words in level
    assert ["critical" in level for level in levels] == [True, False, False]
    assert "LD_PRELOAD=/libevil.so" in levels[0]


def test_who_shares_memory_with_whom(page):
    theft = ["train python[104]", "→", "thief probe[108]", "duplicate", "foreign", "1", "2 GiB"]
    help = ["train python[104]", "→", "helper loader[106]", "duplicate", "same pod", "1", "2 GiB"]
    assert rows(page.locator("#crossings")) == [theft]
    assert rows(section(page, "train").locator(".sharing")) == [theft, help]
    assert rows(section(page, "helper").locator(".sharing")) == [help]


def test_the_code_that_was_loaded_and_launched(page):
    browsing.unfold(page)
    ((kernels, image, _, _),) = rows(section(page, "train").locator(".modules"))
    assert "all_reduce" in kernels
    assert "sm_90" in image
    assert rows(section(page, "train").locator(".launches")) == [["gemm_f16", "12,000"]]
    signal = section(page, "thief").locator(".signal").inner_text()
    assert signal == "unwritten-shared-read in dump_shared"


def test_a_phone_does_not_scroll_sideways(page):
    page.set_viewport_size({"width": 390, "height": 800})
    browsing.unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_hostile_names_stay_text(browser, page, folder):
    name = os.fsdecode(b"<img src=x>\xff.capture")
    hostile = scenes.save(folder / name, scenes.incident(**scenes.HOSTILE_NAMES))
    with browsing.opened(browser, drawn(hostile)) as attacked:
        browsing.unfold(attacked)
        text = attacked.inner_text("body")
        for field in scenes.NAMES:
            assert f"{field}={scenes.HOSTILE_AS_SHOWN}" in text
        assert r"<img src=x>\xff.capture" in text
        assert all(character.isprintable() for character in text if character not in "\n\t")
        shape = (
            "[...document.all].map(e => e.tagName + e.getAttributeNames().filter(n => n != 'open'))"
        )
        assert attacked.evaluate(shape) == page.evaluate(shape)
        assert attacked.surprises == []


def test_a_store_gives_its_findings_and_says_what_it_lacks(browser, incident, page, folder):
    findings = cli.replay(incident).findings
    findings[0] |= {"action": "denied", "would": None}
    findings[1] |= {"would": "kill"}
    findings[1]["evidence"].append({"kind": "gpu.from_a_later_release"})
    findings.append(findings[2] | {"id": "later", "repeat_of": findings[2]["id"], "count": 1200})
    store = scenes.store(folder / "findings.db", findings)
    with browsing.opened(browser, drawn(store)) as stored:
        titles = page.locator("#findings a").all_inner_texts()
        tags = (" denied", " 1,201 times", " would kill", "")
        tagged = [title + tag for title, tag in zip(titles, tags, strict=True)]
        assert [row[3] for row in rows(stored.locator("#findings"))] == tagged
        assert "only findings" in stored.inner_text(".notes")
        assert "piece-1.capture" in stored.inner_text("#finding-1")
        assert rows(stored.locator("#crossings"))[0][2] == "thief probe[108]"
    cli.assert_refused(cli.gpuwarden("report", store, "--driver-version=580.126.20"), "a capture")


def test_a_selection_keeps_the_sharing_that_concerns_it(browser, incident):
    selection = ("--container=team/train:1", "--until=2025-06-15T15:07:30")
    with browsing.opened(browser, drawn(incident, *selection)) as page:
        assert page.locator(".container h2").all_inner_texts() == ["train"]
        assert page.inner_text("h1") == "1 finding on gpu-7"
        assert rows(page.locator("#crossings"))[0][2] == "thief probe[108]"


def test_a_log_on_standard_input_claims_no_container():
    line = "[ 12.5] NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=job, GPU has fallen off the bus.\n"
    html = cli.gpuwarden("report", "-", input=line).stdout
    for phrase in ("standard input", "<h2>unknown container</h2>", "Xid 79"):
        assert phrase in html


def test_a_capture_that_is_cut_off_still_gets_its_page(incident, tmp_path):
    cut = tmp_path / "cut.capture"
    cut.write_bytes(incident.read_bytes()[:3000])
    html = drawn(cut, status=2).read_text()
    assert "This account is incomplete" in html
    assert "An OCI hook ran code from the container" in html


def test_bad_input_destroys_nothing(incident, tmp_path):
    earlier = tmp_path / "earlier.html"
    earlier.write_text("kept")
    cli.assert_refused(cli.gpuwarden("report", tmp_path / "absent", "-o", earlier), "absent")
    cli.assert_refused(cli.gpuwarden("report", incident, "-o", incident), "named twice")
    assert earlier.read_text() == "kept"


def test_a_terminal_gets_a_file_and_not_the_html(tmp_path):
    with terminal(*cli.GPUWARDEN, "report", CAPTURE, cwd=tmp_path) as screen:
        assert screen.finish() == 0
    assert screen.text.endswith("Wrote gpuwarden-report.html, with 2 findings.\r\n")
    assert "not a real GPU" in (tmp_path / "gpuwarden-report.html").read_text()
