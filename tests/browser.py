"""A real Chromium, which reaches nothing but what a test serves."""

from contextlib import contextmanager

from service.processes import installed

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = installed("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)
