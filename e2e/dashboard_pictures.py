"""Takes the dashboard's screenshots. Run by e2e/dashboard --pictures."""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from PIL import Image
from playwright.sync_api import Browser, FloatRect, Page

from dashboard_rig import KEY, WITH_EVENTS, chromium, large_fleet, printed, router, warmpath, words, workers
from dashboard_troubles import calm_scenes
from servers import HERE, unwind_on_signals

WIDE, NARROW = 1600, 360
DEMO_SECS = 60
TROUBLE_SECS = 15


def visit(browser: Browser, url: str, width: int, scheme: Literal["light", "dark"] = "light") -> Page:
    page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
    page.goto(url)
    page.locator("#unlock:visible, #experiments code").first.wait_for()
    return page


def shoot(browser: Browser, url: str, stem: Path, *rows_to_open: str) -> None:
    views: list[tuple[str, int, Literal["light", "dark"]]]
    views = [("wide", WIDE, "light"), ("narrow", NARROW, "light"), ("dark", 1024, "dark")]
    for name, width, scheme in views:
        page = visit(browser, url, width, scheme)
        for section in rows_to_open:
            page.locator(f"#{section} .opener").first.click()
        page.screenshot(path=f"{stem}-{name}.png", full_page=True)
        page.close()


def demo(browser: Browser, folder: Path) -> None:
    with warmpath("demo", "demo", "--keep") as process:
        [url] = printed(process, r"Dashboard: (\S+)")
        time.sleep(DEMO_SECS)
        page = visit(browser, url, 1400)
        last = page.locator("#workers").bounding_box()
        assert last is not None
        height = last["y"] + last["height"] + 22
        clip: FloatRect = {"x": 0, "y": 0, "width": 1400, "height": height}
        with Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip))) as picture:
            # A palette makes it a quarter of the size.
            small = picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3)
            small.save(HERE.parent / "docs" / "dashboard.png", optimize=True)
        page.close()
        shoot(browser, url, folder / "demo", "workers", "decisions")


def large(browser: Browser, folder: Path) -> None:
    with large_fleet(256, *WITH_EVENTS) as (fleet, _), ThreadPoolExecutor(200) as users:
        for i in range(1000):
            users.submit(fleet.chat, words(i % 150, 2000), output_tokens=200 + i % 7 * 100)
        time.sleep(20)
        shoot(browser, f"{fleet.url}/warmpath/", folder / "256-workers", "workers", "decisions")
        users.shutdown(cancel_futures=True)


def empty(browser: Browser, folder: Path) -> None:
    with router("empty", []) as started:
        shoot(browser, f"{started.url}/warmpath/", folder / "empty")
    with router("locked", [], "--admin-api-key", KEY) as started:
        shoot(browser, f"{started.url}/warmpath/", folder / "locked")


def experiment(browser: Browser, folder: Path) -> None:
    with workers("few", 4, "--speed", "10") as urls, router("tested", urls) as tested:
        tested.experiment("round_robin", "cache_aware")
        shoot(browser, f"{tested.url}/warmpath/", folder / "experiment")


def troubles(browser: Browser, folder: Path) -> None:
    """Take each trouble's first screen, and what `warmpath diagnose` prints beside it."""
    with calm_scenes() as scenes:
        for scene in scenes.values():
            scene.begin()
        time.sleep(TROUBLE_SECS)
        for name, scene in scenes.items():
            (folder / f"{name}.txt").write_text(scene.diagnose())
            for view, width in (("wide", WIDE), ("narrow", NARROW)):
                page = visit(browser, f"{scene.fleet.url}/warmpath/", width)
                page.screenshot(path=folder / f"{name}-{view}.png")
                page.close()
        fleet = scenes["refusing"].fleet
        retried = next(r["id"] for r in fleet.call("/warmpath/requests?limit=1000")["requests"] if r["attempts"] > 1)
        (folder / "retry.txt").write_text(scenes["refusing"].diagnose("--request", retried))
        for view, width in (("wide", WIDE), ("narrow", NARROW)):
            page = visit(browser, f"{fleet.url}/warmpath/", width)
            page.get_by_label("Request id").fill(retried)
            page.keyboard.press("Enter")
            page.get_by_label("Left out").wait_for()
            page.locator("#found").screenshot(path=folder / f"retry-{view}.png")
            page.close()


def main() -> None:
    unwind_on_signals("e2e/dashboard")
    scenes = {scene.__name__: scene for scene in (empty, experiment, large, troubles, demo)}
    folder, names = Path(sys.argv[1]), sys.argv[2:] or list(scenes)
    if not set(names) <= set(scenes):
        sys.exit(f"e2e/dashboard: the scenes are {', '.join(scenes)}")
    folder.mkdir(exist_ok=True)
    with chromium() as browser:
        for name in names:
            scenes[name](browser, folder)
    print(f"The pictures are in {folder}")


if __name__ == "__main__":
    main()
