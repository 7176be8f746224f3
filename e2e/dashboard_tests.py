"""Uses the dashboard in Chromium, as an operator would. Run by e2e/dashboard."""

import os
import re
import subprocess
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, Response, Route, ViewportSize, expect

from dashboard_rig import (
    KEY,
    PATIENCE_SECS,
    PLAIN_HOST,
    WITH_EVENTS,
    Router,
    chromium,
    large_fleet,
    proxy,
    router,
    self_signed,
    words,
    workers,
)
from dashboard_troubles import Scene, calm_scenes
from servers import unwind_on_signals

REFRESH_MS = 2000
NOTICE_SECS = 15
PHONE: ViewportSize = {"width": 360, "height": 640}
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
HOSTILE_CLIENT = f"\u202e{HOSTILE}{'W' * 60}"
HOSTILE_ID = f"../overview?a=%zz#\"'{HOSTILE}"

browser: Browser
worker_urls: list[str]


def setUpModule() -> None:
    global browser, worker_urls
    expect.set_options(timeout=PATIENCE_SECS * 1000)
    browser = unittest.enterModuleContext(chromium())
    worker_urls = unittest.enterModuleContext(workers("few", 3, "--speed", "50", "--served-model-name", "<b>model</b>"))


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%"


def figure(within: Locator, name: str) -> Locator:
    return within.locator(f"dt:text-is('{name}') + dd")


class Case(unittest.TestCase):
    """Each test also fails on a console error, a dialog, or a request that leaves the page's origin."""

    def visit(self, url: str, *expected_errors: str) -> Page:
        context = browser.new_context(viewport={"width": 1600, "height": 900}, ignore_https_errors=True)
        page, problems = context.new_page(), list[str]()
        page.set_default_timeout(PATIENCE_SECS * 1000)
        requested: list[str] = []

        def note(message: ConsoleMessage) -> None:
            if message.type in ("error", "warning") and not any(part in message.text for part in expected_errors):
                problems.append(message.text)

        def check() -> None:
            context.close()
            self.assertEqual(problems, [])
            self.assertEqual({urlsplit(asked).netloc for asked in requested}, {urlsplit(url).netloc})
            self.assertEqual([asked for asked in requested if "the-admin" in asked], [])

        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(f"a dialog: {dialog.message}"))
        page.on("request", lambda request: requested.append(request.url))
        self.addCleanup(check)
        page.clock.install()
        page.goto(url)
        return page

    def refresh(self, page: Page, fleet: Router, request_id: str) -> None:
        """Send a request, and hurry the page's clock until the page has heard of it."""
        heard: list[bool] = []

        def note(response: Response) -> None:
            if "/requests?" in response.url:
                heard.append(request_id in response.text())

        fleet.chat(words(request_id, 200), request_id=request_id)
        page.on("response", note)
        # A round begins only when the one before it has been painted.
        while heard.count(True) < 2:
            page.clock.fast_forward(REFRESH_MS)
            page.wait_for_timeout(150)
        page.remove_listener("response", note)

    def assert_fits(self, page: Page) -> None:
        """Nothing may stick out of the screen, or out of its card, and no state or figure may be cut short."""
        sticking_out = """() => [...document.querySelectorAll("html, .card, .details > td, .found, td.state, td.bar")]
            .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.textContent.slice(0, 60))"""
        for width in (360, 700, 1100, 1280, 1600):
            page.set_viewport_size({"width": width, "height": 900})
            self.assertEqual(page.evaluate(sticking_out), [], f"at {width} px")


class WithTraffic(Case):
    def setUp(self) -> None:
        self.fleet = self.enterContext(router("open", worker_urls))
        self.url = f"{self.fleet.url}/warmpath/"

    def test_sections_show_what_the_clients_saw_and_their_text_stays_text(self) -> None:
        served = [self.fleet.chat(words(i % 3, 1000)) for i in range(12)]
        served += [self.fleet.chat(f"{words(i, 8)} {words('rules', 2000)}", HOSTILE_CLIENT) for i in range(100, 130)]
        served.append(last := self.fleet.chat(words(0, 1000), HOSTILE_CLIENT, HOSTILE_ID))
        prompt, cached = sum(s.prompt_tokens for s in served), sum(s.cached_tokens for s in served)
        page = self.visit(self.url, "404")

        hit_rate = page.locator("#hit-rate")
        expect(page.locator("#misses")).to_contain_text(f"over {len(served)} requests")
        expect(figure(hit_rate, "reported")).to_have_text(percent(cached, prompt))
        expect(figure(hit_rate, "predicted")).to_have_text(percent(sum(s.predicted_tokens for s in served), prompt))
        diagnosis = self.fleet.call("/warmpath/diagnosis")
        expect(figure(hit_rate, "attainable")).to_have_text(percent(diagnosis["hit_rate"]["attainable"], 1))
        total = self.fleet.call("/warmpath/overview")["total"]
        for panel, field in (("#first-token", "ttft_secs"), ("#latency", "latency_secs")):
            shown, unit = figure(page.locator(panel), "p95").inner_text().split()
            self.assertAlmostEqual(float(shown) / (1000 if unit == "ms" else 1) / total[field]["p95"], 1, delta=0.06)
        volatile = percent(diagnosis["causes"]["volatile_prefix"], prompt - cached)
        expect(page.locator("#misses tr", has_text="Volatile prefix")).to_contain_text(volatile)
        expect(page.locator(".finding").first).to_contain_text(HOSTILE)
        expect(page.locator(".bottleneck")).to_contain_text(diagnosis["bottleneck"]["summary"][:20])

        row = page.locator(f"#workers tbody[data-key='{last.worker}']")
        row.get_by_role("button").press("Enter")
        own = [s for s in served if s.worker == last.worker]
        expect(figure(row, "Last minute")).to_contain_text(f"{len(own)} request")
        own_rate = percent(sum(s.cached_tokens for s in own), sum(s.prompt_tokens for s in own))
        expect(figure(row, "Hit rate")).to_contain_text(f"{own_rate} reported")
        expect(figure(row, "Model")).to_have_text("<b>model</b>")
        expect(row).to_contain_text("Its index is estimated")

        page.get_by_role("button", name=HOSTILE_ID).click()
        page.get_by_label("Request id").fill(HOSTILE_ID)
        page.get_by_role("button", name="Look up").click()
        for explanation in (page.locator("#decisions .details"), page.locator("#found")):
            expect(figure(explanation, "Id")).to_have_text(HOSTILE_ID)
            expect(figure(explanation, "Client")).to_contain_text(HOSTILE)
            candidates = explanation.get_by_label("Candidates").locator("> tbody > tr")
            expect(candidates).to_have_count(len(worker_urls))
            chosen = rf"{re.escape(urlsplit(last.worker).netloc)}chosen{last.predicted_tokens:,}[\d.]+ m?s"
            expect(candidates.filter(has_text="chosen")).to_have_text(re.compile(chosen))
        expect(page.locator("main img, main script, main b")).to_have_count(0)
        page.set_viewport_size(PHONE)
        load = re.compile(r"Open 0Tokens queued 0Pool in use 0\.0%")
        expect(page.locator("#found .dropped")).to_have_text([load] * len(worker_urls))
        self.assert_fits(page)

        page.get_by_label("Request id").fill("never-sent")
        page.get_by_label("Request id").press("Enter")
        expect(page.locator("#found h3")).to_have_text("never-sent")
        expect(page.locator("#found")).to_contain_text(re.compile("recent|last", re.IGNORECASE))

        page.get_by_role("slider", name="Cache hit rate").press("ArrowLeft")
        expect(hit_rate).to_contain_text(re.compile(r"at \d\d:\d\d:\d\d"))

    def test_the_attainable_rate_says_when_it_covers_less_than_the_chart(self) -> None:
        def an_hour_later(route: Route) -> None:
            overview = self.fleet.call("/warmpath/overview")
            overview["total"]["secs"] = 3600
            route.fulfill(json=overview)

        self.fleet.chat(words("once", 200))
        page = self.visit(self.url)
        expect(figure(page.locator("#hit-rate"), "attainable")).to_contain_text("%")
        page.route("**/overview?window_secs=3600", an_hour_later)
        page.get_by_label("Last").select_option("hour")
        expect(figure(page.locator("#hit-rate"), "attainable, 5 min")).to_contain_text("%")
        self.assert_fits(page)

    def test_a_lone_spike_is_off_the_scale_and_rare_failures_are_counted(self) -> None:
        slow_spans = [30]

        def quiet_hour(route: Route) -> None:
            overview = self.fleet.call("/warmpath/overview")
            span = overview["total"] | {"secs": 60, "requests": 4}
            overview["series"] = [
                span
                | {
                    "end": f"2030-01-01T00:{i:02}:00Z",
                    "latency_secs": {"p50": 0.1, "p95": 0.15, "p99": 50 if i in slow_spans else 0.18},
                }
                for i in range(60)
            ]
            overview["total"] |= {"secs": 3600, "requests": 240, "failed": 2}
            route.fulfill(json=overview)

        self.fleet.chat(words("once", 200))
        page = self.visit(self.url)
        page.route("**/overview?window_secs=3600", quiet_hour)
        page.get_by_label("Last").select_option("hour")
        expect(page.locator("#latency .peak")).to_have_text("peak 50 s")
        expect(page.locator("#latency .ticks span")).to_have_text(["200 ms", "100 ms", "0"])
        expect(figure(page.locator("#rate"), "failed")).to_have_text("0.8%")
        expect(figure(page.locator("#rate"), "all")).to_have_text("4/min")
        self.assert_fits(page)

        slow_spans.append(31)
        page.clock.fast_forward(REFRESH_MS)
        expect(page.locator("#latency .ticks span").first).to_have_text("60 s")
        expect(page.locator("#latency .peak")).to_have_count(0)

    def test_holding_is_shown_once_a_request_is_held(self) -> None:
        small = self.enterContext(workers("small", 1, "--max-total-tokens", "8000", "--speed", "10"))
        fleet = self.enterContext(router("holding", small, "--max-hold-secs", "0.2"))
        page = self.visit(f"{fleet.url}/warmpath/")
        expect(page.locator("#rate")).to_be_visible()
        expect(page.locator("#hold")).to_have_count(0)

        with ThreadPoolExecutor(6) as users:
            list(users.map(lambda i: fleet.chat(words(i, 5000), request_id=f"big-{i}", output_tokens=200), range(6)))
        self.refresh(page, fleet, "last")
        held = [request["id"] for request in fleet.call("/warmpath/requests")["requests"] if request["hold_secs"]]
        expect(page.locator("#hold")).to_contain_text(f"Held now: none. Held earlier: {len(held)} of 7 finished")
        page.get_by_role("button", name=held[0]).click()
        expect(figure(page.locator("#decisions"), "Held")).to_contain_text("ms for ")
        self.assert_fits(page)

    def test_classes_tenants_and_groups_appear_with_their_traffic_and_their_names_stay_text(self) -> None:
        tenancy = ["--trust-tenant-header", "--tenant-requests-per-minute", "batch:1"]
        fleet = self.enterContext(router("shared", worker_urls, *tenancy))
        fleet.chat(words("plain", 200))
        page = self.visit(f"{fleet.url}/warmpath/")
        expect(page.locator("#decisions .opener")).to_have_count(1)
        expect(page.locator("#shares")).to_be_hidden()

        fleet.divide(worker_urls, HOSTILE)
        served = [fleet.chat(words(i % 2, 500), tenant=HOSTILE, priority="interactive") for i in range(6)]
        fleet.chat(words("batch", 500), request_id="batch", tenant="batch", priority="bulk")
        with self.assertRaises(httpx.HTTPStatusError):
            fleet.chat("More?", request_id="too-many", tenant="batch", priority="bulk")
        self.refresh(page, fleet, "last")
        expect(page.locator("#classes .opener")).to_have_text(["interactive", "default", "bulk"])
        expect(page.locator("#tenants .state .badge")).to_have_text(["1 over limit"])
        expect(page.locator("#decisions tbody[data-key$=' too-many']")).to_contain_text("over its limit")
        expect(page.locator("#tenants .opener")).to_have_text([HOSTILE, "no tenant", "batch"])
        expect(page.locator("#latency h2")).to_have_text("Latency, not bulk")
        expect(page.locator("#workers .summary .badge")).to_have_text(["1 cordoned", "2 healthy"])

        page.locator("#tenants").get_by_role("button", name=HOSTILE).click()
        tenant, prompt = page.locator("#tenants .details"), sum(s.prompt_tokens for s in served)
        expect(figure(tenant, "Tokens")).to_have_text(f"{prompt:,} prompt, 48 output")
        expect(figure(tenant, "Hit rate")).to_have_text(percent(sum(s.cached_tokens for s in served), prompt))
        page.locator("#groups").get_by_role("button", name="old").click()
        expect(figure(page.locator("#groups"), "Healthy workers")).to_have_text("1 of 2")
        expect(page.locator("#groups").get_by_role("button", name=HOSTILE)).to_be_visible()
        page.locator("#decisions").get_by_role("button", name="batch").click()
        expect(figure(page.locator("#decisions"), "Class")).to_have_text("bulk")
        expect(figure(page.locator("#decisions"), "Group")).to_be_visible()
        expect(page.locator("main img, main script, main b")).to_have_count(0)
        self.assert_fits(page)

    def test_a_crowd_of_tenants_fits_and_held_bulk_is_no_trouble(self) -> None:
        def crowded(route: Route) -> None:
            overview = self.fleet.call("/warmpath/overview")
            names = [HOSTILE_CLIENT, "other", *(f"team-{i}" for i in range(255))]
            overview["tenants"] = [overview["tenants"][0] | {"name": n, "limited": 12345, "failed": 7} for n in names]
            overview["total"]["limited"] = 1
            overview["classes"].append(overview["classes"][0] | {"name": "bulk", "waiting": 9})
            overview["held"]["prefill_queue"] = 9
            route.fulfill(json=overview)

        self.fleet.chat(words("once", 200))
        page = self.visit(self.url)
        page.route("**/overview?window_secs=900", crowded)
        page.get_by_label("Last").select_option("15 minutes")
        tenants = page.locator("#tenants")
        expect(tenants.locator(".opener")).to_have_count(8)
        expect(tenants.locator(".state .badge").first).to_have_text("7 failed")
        expect(tenants).to_contain_text("12,345 over limit")
        expect(figure(page.locator("#rate"), "over limit")).to_be_visible()
        expect(page.locator("#classes")).to_contain_text("bulk")
        expect(page.locator("#hold")).to_have_count(0)
        tenants.locator(".opener").first.click()
        tenants.get_by_role("button", name="Show more").click()
        expect(tenants.locator(".opener")).to_have_count(257)
        self.assert_fits(page)

    def test_a_refresh_leaves_the_reader_where_they_were(self) -> None:
        self.fleet.chat(words("first", 200), request_id="first")
        page = self.visit(self.url)
        page.get_by_role("button", name="first").click()
        page.get_by_label("Order of the workers").select_option("firstToken")
        worker = page.get_by_role("button", name=urlsplit(max(worker_urls)).netloc)
        worker.press("Enter")
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#misses p'))")
        selected = page.evaluate("getSelection().toString()")
        self.assertIn("1 request", selected)
        page.evaluate("document.querySelector('#workers').scrollIntoView()")
        top = "Math.round(document.querySelector('#workers').getBoundingClientRect().top)"
        before = page.evaluate(top)

        for name in ("second", "third", "fourth"):
            self.refresh(page, self.fleet, name)
        expect(worker).to_be_focused()
        expect(worker).to_have_attribute("aria-expanded", "true")
        expect(page.locator("#decisions .opener")).to_have_text(["first"])
        self.assertEqual(page.evaluate("getSelection().toString()"), selected)
        self.assertAlmostEqual(page.evaluate(top), before, delta=1)

        page.evaluate("getSelection().empty()")
        page.get_by_role("button", name="first").click()
        page.get_by_role("heading", name="Workers").click()
        self.refresh(page, self.fleet, "fifth")
        expect(page.locator("#decisions .opener")).to_have_text(["fifth", "fourth", "third", "second", "first"])
        expect(page.locator("#misses")).to_contain_text("5 requests")

    def test_nothing_is_asked_while_paused_or_hidden(self) -> None:
        page = self.visit(self.url)
        # A browser without a screen never hides a tab.
        hide = """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }"""
        switches: dict[str, Callable[[bool], object]] = {
            "hidden": lambda on: page.evaluate(hide, on),
            "paused": lambda on: page.get_by_role("button", name="Pause" if on else "Resume").click(),
        }
        # Counted in the page, since word of a request reaches the test a little late.
        page.evaluate("""() => {
            const send = fetch;
            window.asked = 0;
            window.fetch = (url, options) => ((asked += url.startsWith("overview")), send(url, options));
        }""")
        for name, switch in switches.items():
            expect(page.locator("#experiments")).to_contain_text("cache_aware")
            switch(True)
            asked = page.evaluate("asked")
            for _ in range(3):
                page.clock.fast_forward(REFRESH_MS)
            self.fleet.chat(words(name, 200), request_id=name)
            self.assertEqual(page.evaluate("asked"), asked, name)
            switch(False)
            expect(page.locator("#decisions")).to_contain_text(name)
            self.assertGreater(page.evaluate("asked"), asked, name)

    def test_an_experiment_is_shown_with_its_intervals(self) -> None:
        report = self.fleet.experiment("round_robin", "cache_aware")
        page = self.visit(self.url)
        section, found = page.locator("#experiments"), report["differences"]["hit_rate"]
        expect(section).to_contain_text(report["reason"])
        row = section.get_by_label("Differences").locator("tr", has_text="Hit rate")
        expect(row.locator("td").nth(0)).to_have_text(percent(found["control"], 1))
        expect(row.locator("td").nth(1)).to_have_text(percent(found["candidate"], 1))
        # On a starved machine, some periods get no request.
        interval = "too few pairs"
        if found["low"] is not None:
            interval = f"{100 * found['low']:+.1f} pt to {100 * found['high']:+.1f} pt".replace("-", "−")
        expect(row).to_contain_text(interval)

        command = [os.environ["WARMPATH"], "experiment", "status", "--url", self.fleet.url]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        figures = re.compile(r"[-+]?\d+(?:\.\d+)?(?:%| pt| m?s)?")
        rows = section.get_by_label("Differences").locator("> tbody > tr").all_inner_texts()
        lines = printed.partition("95% interval\n")[2].partition("\n\n")[0].splitlines()
        self.assertEqual(len(lines), 4)
        self.assertEqual([figures.findall(row.replace("−", "-")) for row in rows], list(map(figures.findall, lines)))
        p_values = [] if report["p_value"] is None else [f"{report['p_value']:.2g}"]
        for text in (section.inner_text(), printed):
            self.assertEqual(re.findall(r"\bp(?: =|-value)\s([\d.e-]+)", text), p_values)

        self.fleet.call("/warmpath/experiments", {"control": "cache_aware", "candidate": "random"})
        page.clock.fast_forward(REFRESH_MS)
        expect(section.locator("tbody").first).to_contain_text(re.compile("against random.*running.*Pair 1 of"))
        self.assert_fits(page)


class WithKeys(Case):
    def test_the_key_is_asked_for_and_kept_for_the_tab(self) -> None:
        keyed = self.enterContext(router("keyed", worker_urls, "--admin-api-key", KEY, "--api-key", "for-inference"))
        proxied = self.enterContext(proxy(keyed.url, "/under/here", self_signed()))
        page = self.visit(f"{proxied}/warmpath", "401", "403")
        expect(page).to_have_url(f"{proxied}/warmpath/")
        expect(page.get_by_label("Key", exact=True)).to_be_focused()
        for key, refusal in {
            "wrong ключ": "does not know that key",
            "pasted\x01key": "control character",
            "k" * 100_000: "longer than",
            "for-inference": "admin key",
            KEY: "",
        }.items():
            expect(page.locator("#board")).to_be_hidden()
            page.get_by_label("Key", exact=True).fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#refusal")).to_contain_text(refusal)
        expect(page.locator("#workers")).to_contain_text("3 healthy")
        page.reload()
        expect(page.locator("#workers")).to_contain_text("3 healthy")
        self.assertEqual(page.evaluate("localStorage.length + document.cookie.length"), 0)

        # Whatever keeps a stored key from being sent, there is a way out.
        page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'a\\0b')")
        page.reload()
        expect(page.locator("#link")).to_have_text("Not connected")
        page.get_by_role("button", name="Forget key").click()
        expect(page.locator("#unlock")).to_be_visible()
        self.assertEqual(page.evaluate("sessionStorage.length"), 0)
        self.assertNotIn(urlsplit(worker_urls[0]).netloc, page.content())
        self.assert_fits(page)


class AtTheEdges(Case):
    def test_predictions_and_requests_that_did_not_end_well_are_marked(self) -> None:
        with ExitStack() as living:
            urls = living.enter_context(workers("short-lived", 1))
            fleet = self.enterContext(router("marked", urls))
            with fleet.endless_stream("impatient"):
                pass
            with fleet.endless_stream("cut") as rest, suppress(httpx.TransportError):
                living.close()
                list(rest)
        with self.assertRaises(httpx.HTTPStatusError) as refusal:
            fleet.chat("Anyone?", request_id="refused")
        page = self.visit(f"{fleet.url}/warmpath/")
        for request_id, shown in {
            # A worker gives its counts at the end of a stream, so these two have only a prediction.
            "impatient": r"~0\.0%.*client left",
            "cut": r"~[\d.]+%.*cut off",
            "refused": f"failed, {refusal.exception.response.status_code}",
        }.items():
            expect(page.locator(f"#decisions tbody[data-key$=' {request_id}']")).to_contain_text(re.compile(shown))
        expect(figure(page.locator("#hit-rate"), "reported")).to_have_text("–")
        expect(page.locator("#misses")).to_contain_text("the index's predictions")
        for opener in page.locator("#decisions .opener").all():
            opener.click()
        expect(page.locator("#decisions")).to_contain_text("the worker's stream broke off")
        expect(page.locator("#board")).not_to_contain_text(re.compile("stream_cut|client_gone|_workers|_unreachable"))
        self.assert_fits(page)

    def test_an_empty_router_that_goes_away_and_comes_back_without_diagnosis(self) -> None:
        with router("empty", []) as empty:
            page = self.visit(f"http://{PLAIN_HOST}:{empty.port}/warmpath/", "net::ERR_", "404")
            expect(page.locator("#workers")).to_contain_text("no workers")
            expect(page.locator("#misses")).to_contain_text("No prompt has been served")
            expect(page.locator("#decisions")).to_contain_text("No request has finished")
            expect(page.locator("#experiments")).to_contain_text("None has been run")
            expect(figure(page.locator("#hit-rate"), "reported")).to_have_text("–")
            expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined|null"))
            self.assert_fits(page)

            elsewhere = page.context.new_page()
            elsewhere.goto(f"{worker_urls[0]}/health")
            read = "(url) => fetch(url).then(() => 'read', () => 'refused')"
            self.assertEqual(elsewhere.evaluate(read, f"{empty.url}/v1/models"), "read")
            self.assertEqual(elsewhere.evaluate(read, f"{empty.url}/warmpath/overview"), "refused")
            elsewhere.close()
        page.clock.fast_forward(REFRESH_MS)
        expect(page.locator("#notices")).to_contain_text("Cannot reach the router")
        with router("undiagnosed", worker_urls, "--disable-diagnosis", port=empty.port):
            page.clock.fast_forward(REFRESH_MS)
            expect(page.locator("#workers")).to_contain_text("3 healthy")
            expect(page.locator("#notices")).to_be_empty()
            expect(page.locator("#verdict")).to_contain_text(re.compile("diagnosis is off", re.IGNORECASE))
            for section in ("#misses", "#advice", "#decisions"):
                expect(page.locator(section)).to_contain_text("Diagnosis is off")

    def test_a_restart_under_a_focused_chart_throws_nothing(self) -> None:
        with router("before", worker_urls) as before:
            before.chat(words("once", 200))
            page = self.visit(f"{before.url}/warmpath/", "net::ERR_")
            page.get_by_role("slider", name="Latency").press("ArrowLeft")
            expect(page.locator("#latency")).to_contain_text(re.compile(r"at \d\d:\d\d:\d\d"))
        page.clock.fast_forward(REFRESH_MS)
        expect(page.locator("#notices")).to_contain_text("Cannot reach the router")
        expect(page.locator("#verdict")).to_be_hidden()
        with router("after", worker_urls, port=before.port) as after:
            page.clock.fast_forward(REFRESH_MS)
            expect(page.locator("#latency")).to_contain_text("No requests in this time")
            self.refresh(page, after, "again")
            expect(page.locator("#decisions .opener")).to_have_text(["again"])

    def test_trouble_comes_first_among_256_workers(self) -> None:
        fleet, stopped = self.enterContext(large_fleet(256, "--speed", "50", *WITH_EVENTS))
        served = fleet.chat(words("large", 500), request_id="among-many")
        page = self.visit(f"{fleet.url}/warmpath/")
        section, rows = page.locator("#workers"), page.locator("#workers .opener")
        expect(section.locator(".summary .badge")).to_have_text(["3 unhealthy", "253 healthy"])
        expect(rows).to_have_count(10)
        stopped_hosts = sorted(urlsplit(url).netloc for url in stopped)
        self.assertEqual(sorted(rows.all_inner_texts()[:3]), stopped_hosts)
        page.get_by_label("Order of the workers").select_option("firstToken")
        expect(rows.first).to_have_text(urlsplit(served.worker).netloc)
        expect(section.locator("td.note").first).to_have_text("events")
        page.get_by_label("Filter the workers").fill("UNHEALTHY")
        expect(rows).to_have_count(3)
        page.get_by_label("Filter the workers").fill("")
        section.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(256)
        page.get_by_role("button", name="among-many").click()
        expect(page.locator("#decisions")).to_contain_text("8 of the 253 eligible workers")
        self.assert_fits(page)


class InTrouble(Case):
    def test_the_first_screen_and_diagnose_name_each_trouble_in_time(self) -> None:
        scenes = self.enterContext(calm_scenes())
        pages = {name: self.visit(f"{scene.fleet.url}/warmpath/", "net::ERR_") for name, scene in scenes.items()}
        for name, page in pages.items():
            expect(page.locator("#verdict .notice"), name).to_have_class(re.compile("good|warn|idle"))

        def on_page(name: str) -> bool:
            return pages[name].locator(f".trouble:first-child[data-key^='{scenes[name].kind} ']").count() == 1

        def in_terminal(name: str) -> bool:
            troubles = scenes[name].fleet.call("/warmpath/verdict")["troubles"]
            if not troubles or troubles[0]["kind"] != scenes[name].kind:
                return False
            return bool(re.search(scenes[name].says, scenes[name].diagnose().partition("\n")[0], re.IGNORECASE))

        began, waiting = {}, {(name, check) for name in scenes for check in (on_page, in_terminal)}
        for name, scene in scenes.items():
            began[name] = time.monotonic()
            scene.begin()
        while waiting:
            for name, check in list(waiting):
                secs = time.monotonic() - began[name]
                if check(name):
                    waiting.remove((name, check))
                    print(f"  {name}: {check.__name__} after {secs:.1f} s", flush=True)
                elif secs > NOTICE_SECS:
                    self.fail(f"{name} is not named {check.__name__} in {NOTICE_SECS} s:\n{scenes[name].diagnose()}")
            time.sleep(0.4)

        for name, scene in scenes.items():
            with self.subTest(name):
                self.assert_shows(pages[name], scene)
        self.assert_explains_a_retry(pages["refusing"], scenes["refusing"])

    def assert_shows(self, page: Page, scene: Scene) -> None:
        trouble = page.locator(".trouble").first
        expect(trouble.locator("h2")).to_contain_text(re.compile(scene.says, re.IGNORECASE))
        expect(page.locator("#verdict .good, #advice .good")).to_have_count(0)
        expect(page).to_have_title(re.compile(scene.says, re.IGNORECASE))
        parts = [trouble.locator("h2")]
        if scene.victim:
            parts.append(own := trouble.locator(f"[data-key='{scene.victim}']"))
            expect(own).to_contain_text(re.compile(rf"Last error at [\d:]+, \d+ s ago: .*{scene.error}"))
            expect(own).to_contain_text(re.compile("tried again in|being probed now|still gets requests"))
            expect(page.locator("#workers .rows > tbody").first).to_have_attribute("data-key", scene.victim)
            expect(page.locator("#workers .rows > tbody .badge").first).to_have_class("badge bad")
        page.set_viewport_size(PHONE)
        for part in parts:
            expect(part).to_be_in_viewport(ratio=1)
        self.assert_fits(page)

    def assert_explains_a_retry(self, page: Page, scene: Scene) -> None:
        requests = scene.fleet.call("/warmpath/requests?limit=1000")["requests"]
        retried = next(request for request in requests if request["attempts"] > 1)
        page.get_by_label("Request id").fill(retried["id"])
        page.keyboard.press("Enter")
        victim, served = urlsplit(scene.victim).netloc, urlsplit(retried["worker"]).netloc
        found = page.locator("#found")
        attempts = found.get_by_label("Attempts").locator("> tbody > tr")
        expect(attempts).to_contain_text([f"1. {victim}answered 503", f"2. {served}answered 200"])
        expect(found.get_by_label("Left out")).to_contain_text(f"{victim}it had already been tried")
        self.assert_fits(page)
        printed = scene.diagnose("--request", retried["id"])
        self.assertRegex(
            printed, rf"(?s)\n1 +{scene.victim} .* answered 503.*\n2 .*\n{scene.victim} +\d+ +it had already"
        )
        for text in (page.content(), printed, scene.diagnose()):
            self.assertNotIn("Why?", text)  # which every prompt has, and the worker's error quotes


if __name__ == "__main__":
    unwind_on_signals("e2e/dashboard")
    unittest.main(verbosity=2)
