"""Measures the page's cost with 1,000 workers, in CPU time. Run by e2e/dashboard --time."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import Browser

from dashboard_rig import Router, chromium, large_fleet, words
from servers import http, unwind_on_signals

WORKERS, REFRESHES = 1000, 5


def time_page(browser: Browser, fleet: Router) -> None:
    page = browser.new_page(viewport={"width": 1600, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_ms() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * float(next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))

    def measure(what: str, action: Callable[[], object], times: int = 1) -> None:
        before = busy_ms()
        for _ in range(times):
            action()
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
        print(f"{what}: {(busy_ms() - before) / times:.0f} ms of the page's main thread", flush=True)

    def refresh() -> None:
        with page.expect_request_finished(lambda request: "/diagnosis" in request.url):
            pass
        time.sleep(0.5)

    def act(script: str) -> Callable[[], object]:
        # Playwright's own clicks would search the page, and be counted.
        return lambda: page.evaluate(script)

    page.goto(f"{fleet.url}/warmpath/")
    page.locator("#experiments code").first.wait_for()
    measure("A refresh", refresh, REFRESHES)
    key = "f = document.getElementById('worker-filter'); f.value += ' '; f.dispatchEvent(new Event('input'))"
    measure("A key in the filter", act(key), REFRESHES)
    measure("Show more", act("document.querySelector('[data-action=more-workers]').click()"))
    measure("A refresh with more shown", refresh, REFRESHES)


def main() -> None:
    unwind_on_signals("e2e/dashboard")
    with large_fleet(WORKERS, "--speed", "50") as (fleet, _), chromium() as browser:
        with ThreadPoolExecutor(8) as users:
            list(users.map(lambda i: fleet.chat(words(i, 200)), range(WORKERS)))
        reply = http.get(f"{fleet.url}/warmpath/overview").raise_for_status()
        print(f"The overview: {len(reply.content) / 1000:.0f} KB, sent as {reply.num_bytes_downloaded / 1000:.0f} KB")
        time_page(browser, fleet)


if __name__ == "__main__":
    main()
