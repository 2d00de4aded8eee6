"""Chromium as the tests and benchmarks start it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
_QUIET = ["background-networking", "component-update", "sync", "quic", "gpu"]
FLAGS = [*(f"--disable-{name}" for name in _QUIET), "--no-first-run", "--no-proxy-server"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
