"""How soon the dashboard shows its first view and answers a slider, on the browser's own clock.

That needs a quiet machine. For sliders it also gives the CPU time of the service and of the page's
main thread, which never work at the same time.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import tailrace
from benchmarks.service.load import cpu_seconds
from tailrace_service import Client
from tailrace_service.cli.demo_data import tables
from testbed.browser import CHROMIUM, FLAGS, chromium
from testbed.servers import Server, publish, state_at

# Records when the answer's text, and then its first figure, reach the page.
_WATCH = """
window.seen = {};
window.drawn = new Promise((done) => new MutationObserver(() => {
  if (document.querySelector(".headline")) seen.words ??= performance.now();
  if (document.querySelector(".scatterlayer .trace")) done(seen.figure ??= performance.now());
}).observe(document, { childList: true, subtree: true }));
"""
# From the input event to the frame after the new text and the new main figure.
_MOVE = """async (slider, share) => {
  const [plot, started] = [document.querySelector(".plot"), performance.now()];
  const drawn = new Promise((done) => plot.once("plotly_afterplot", done));
  slider.value = +slider.min + share * (slider.max - slider.min);
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""
_REST_MS = 2000


def returns(columns: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    values = random.standard_t(4, (10_000, 1)) + random.standard_t(4, (10_000, columns))
    return pd.DataFrame(values, pd.bdate_range("1985", periods=10_000)).add_prefix("stock ")


@contextmanager
def plain_chromium() -> Iterator[Callable[..., Any]]:
    """A function that sends one DevTools command to the tab of a new browser.

    Playwright listens to a page's console, which doubles the time that plotly.js takes to start.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        own = [
            "--headless",
            "--no-sandbox",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
        ]
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "-", CHROMIUM, *FLAGS, *own]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, text=True, **pipes) as browser:
            commands, answers, tab = browser.stdin, browser.stdout, {}
            assert commands
            assert answers

            def send(method: str, **params: Any) -> Any:
                message = {"id": 1, "method": method, "params": params} | tab
                print(json.dumps(message), end="\0", file=commands, flush=True)
                while True:
                    answer = json.loads("".join(iter(lambda: answers.read(1) or "\0", "\0")))
                    if "id" in answer:
                        return answer["result"]

            try:
                target = send("Target.createTarget", url="about:blank")
                tab = send("Target.attachToTarget", flatten=True, **target)
                send("Page.enable")
                yield send
            finally:
                browser.terminate()


def visits(url: str, count: int = 1) -> list[dict[str, float]]:
    """Time page loads. The first starts with an empty browser cache."""
    with plain_chromium() as send:
        send("Page.addScriptToEvaluateOnNewDocument", source=_WATCH)
        seen = []
        for _ in range(count):
            send("Page.navigate", url="about:blank")
            time.sleep(_REST_MS / 1000)
            send("Page.navigate", url=url)
            time.sleep(2 * _REST_MS / 1000)
            waited = {"expression": "drawn.then(() => seen)", "awaitPromise": True}
            seen.append(send("Runtime.evaluate", returnByValue=True, **waited)["result"]["value"])
        return seen


def slider(server: Server, view: str, label: str) -> list[tuple[float, float]]:
    """Wall-clock and CPU time for eight slider positions that the service has not cached."""
    with chromium() as browser, browser.new_page() as page:
        page.goto(f"{server.url}/#/{view}")
        page.locator(".scatterlayer .trace").first.wait_for()
        control = page.get_by_label(label, exact=True).element_handle()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def cpu() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            (thread,) = (metric["value"] for metric in metrics if metric["name"] == "ThreadTime")
            return 1000 * (thread + cpu_seconds(server.process))

        times = []
        for share in (0.9, 0.1, 0.8, 0.2, 0.7, 0.3, 0.6, 1.0):
            page.wait_for_timeout(_REST_MS)
            before = cpu()
            times.append((control.evaluate(_MOVE, share), cpu() - before))
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="keeps the trained models for another run")
    with tempfile.TemporaryDirectory() as folder:
        home = parser.parse_args().home or Path(folder)
        state, models = state_at(home), {f"stocks-{width}": returns(width) for width in (5, 20)}
        for name, frame in models.items():
            if state.registry.find(name) is None:
                publish(state, name, tailrace.train(frame, task="scenario"))
        with Server(home, "--no-worker") as server:
            client = Client(server.url)
            for name, frame in models.items():
                client.upload(name, frame)
            for name in ("rain", "innsbruck"):
                client.upload(name, tables()[name][1])
            views = {
                "First visit, service just started": visits(server.url),
                "First visit": [visits(server.url)[0] for _ in range(5)],
                "Later visits": visits(server.url, 6)[1:],
            }
            for name, found in views.items():
                words, figure = (median(view[at] for view in found) for at in ("words", "figure"))
                print(f"{name}: words {words:.0f} ms, figure {figure:.0f} ms")
            sliders = {"levels?dataset=rain&observations_per_year=365": "Threshold"}
            sliders |= {
                f"scenarios?model={name}&dataset={name}": "Return period" for name in models
            }
            for view, label in sliders.items():
                clock, cpu = (
                    f"median {median(times):.0f} ms, worst {max(times):.0f} ms"
                    for times in zip(*slider(server, view, label), strict=True)
                )
                print(f"{view}: {clock}; CPU {cpu}")
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
