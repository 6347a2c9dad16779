"""The system's Chromium, headless and offline."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


def find_chromium():
    return os.environ.get("GPUWARDEN_CHROMIUM") or shutil.which("chromium")


@contextlib.contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=QUIET) as browser,
    ):
        yield browser


def opened(browser, path, width=1200, **options):
    """`page.surprises` gathers whatever an inert page would not do, policy violations included."""
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
    address = path.absolute().as_uri()
    surprises = page.surprises = []
    page.on("console", lambda message: surprises.append(message.text))
    page.on("pageerror", surprises.append)
    page.on("request", lambda request: request.url == address or surprises.append(request.url))
    page.goto(address)
    return page


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
