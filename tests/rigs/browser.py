"""Debian's Chromium, which can reach only this machine."""

from contextlib import contextmanager

from tests.rigs.processes import program


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[offline])
