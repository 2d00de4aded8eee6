import json
import subprocess

import pytest
from playwright.sync_api import expect

from tailrace_service import Client
from testbed.browser import chromium
from testbed.servers import Server, environment
from testbed.tools import installed

# Only so that a broken test ends: every wait is on a condition.
_PATIENT_MS = 120_000

expect.set_options(timeout=_PATIENT_MS)


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, which other tests need back."""
    if not installed("chromium"):
        pytest.skip("needs chromium")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def profile(browser):
    """Tabs that share a cache compile Plotly only once."""
    return browser.new_context(reduced_motion="reduce")


@pytest.fixture(scope="session")
def service(stocked, tables, history):
    with Server(stocked()) as running, Client(running.url) as running.client:
        for name, table in (tables | {"history": history}).items():
            running.client.upload(name, table)
        yield running


class Dashboard:
    """A tab that notes whatever goes wrong in it."""

    def __init__(self, page, url, folder):
        self.page, self.url, self.folder, self.faults = page, url, folder, []
        # Chromium itself logs each refused request, also one that is shed and then sent again.
        self.allowed = ["status of 503"]
        page.set_default_timeout(_PATIENT_MS)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: said.type == "error" and self.faults.append(said.text))
        page.on("request", self._note_if_foreign)
        self.headline = page.locator(".answer .headline").first

    def open(self, view):
        self.page.goto(f"{self.url}/#/{view}")

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def type(self, label, text):
        self.control(label).fill(text)
        self.control(label).press("Enter")

    def drop(self, name, text):
        """As from a file manager, anywhere on the page."""
        expect(self.page.locator(".drop")).to_be_visible()
        script = """([name, text]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], name));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        self.page.evaluate(script, [name, text])

    def figure(self, title):
        """Its traces by name, once it is drawn."""
        plot = self.page.get_by_role("img", name=title, exact=True)
        expect(plot.locator(".main-svg").first).to_be_visible()
        return {trace.get("name"): trace for trace in plot.evaluate("plot => plot.data")}

    def rows(self, title):
        return self.page.get_by_role("table", name=title, exact=True).locator("tbody tr")

    def curl(self, **env):
        """What the view's curl prints."""
        command = ["bash", "-ec", self._code("curl")]
        env = environment(no_proxy="127.0.0.1", **env)
        return subprocess.check_output(command, cwd=self.folder, env=env, stderr=subprocess.DEVNULL)

    def curl_json(self, **env):
        return json.loads(self.curl(**env))

    def python(self):
        """The value of the last line of the view's Python."""
        *lines, last = self._code("Python").splitlines()
        names = {}
        exec("\n".join(lines), names)
        return eval(last, names)

    def unexpected_faults(self):
        return [fault for fault in self.faults if not any(text in fault for text in self.allowed)]

    def _code(self, language):
        self.page.get_by_role("radio", name=language).check()
        return self.page.locator("pre").text_content()

    def _note_if_foreign(self, request):
        if not request.url.removeprefix("blob:").startswith((self.url, "data:")):
            self.faults.append(f"loaded {request.url}")


@pytest.fixture
def new_dashboard(browser, profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TAILRACE_API_KEY", raising=False)
    opened = []

    def make(url, **options):
        page = browser.new_page(**options) if options else profile.new_page()
        opened.append(Dashboard(page, url, tmp_path))
        return opened[-1]

    yield make
    faults = [fault for dashboard in opened for fault in dashboard.unexpected_faults()]
    for dashboard in opened:
        dashboard.page.close()
    assert not faults


@pytest.fixture
def dashboard(new_dashboard, service):
    return new_dashboard(service.url)
