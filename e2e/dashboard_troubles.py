"""Five fleets under calm traffic, each with a trouble that can be set off. For the dashboard's tests and pictures."""

import itertools
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import httpx

from dashboard_rig import PATIENCE_SECS, Router, listening, proxy, router, sim_workers, words, workers

REQUESTS_PER_SEC = 6
CALM_REQUESTS = 30
FAST = ("--speed", "10")


@dataclass
class Scene:
    fleet: Router
    # The kind that the verdict must name first, and words that its title or summary must have.
    kind: str
    says: str
    begin: Callable[[], object] = lambda: None
    # The worker in trouble, if it is one's, and words of its last error.
    victim: str = ""
    error: str = ""
    # Clients ask about each of the documents in turn.
    documents: list[str] = field(default_factory=lambda: [words(i, 600) for i in range(9)])

    def diagnose(self, *flags: str) -> str:
        command = [os.environ["WARMPATH"], "diagnose", "--url", self.fleet.url, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE_SECS).stdout


def signalled(stack: ExitStack, name: str, number: int, kind: str, says: str, error: str) -> Scene:
    process = stack.enter_context(sim_workers(f"{name}-victim", 1, *FAST))
    [victim] = listening(process)
    fleet = stack.enter_context(router(name, [victim, *stack.enter_context(workers(f"{name}-peers", 2, *FAST))]))
    return Scene(fleet, kind, says, lambda: process.popen.send_signal(number), victim, error)


def dead(stack: ExitStack) -> Scene:
    return signalled(stack, "dead", signal.SIGKILL, "workers_down", "down", "connection refused")


def frozen(stack: ExitStack) -> Scene:
    return signalled(stack, "frozen", signal.SIGSTOP, "workers_silent", "frozen", "answer")


def refusing(stack: ExitStack) -> Scene:
    behind, *peers = stack.enter_context(workers("refusing-workers", 3, *FAST))
    broken = threading.Event()
    victim = stack.enter_context(proxy(behind, refusing=broken))
    fleet = stack.enter_context(router("refusing", [victim, *peers]))
    return Scene(fleet, "workers_refusing", "refus", broken.set, victim, "answered 503")


def queue_full(stack: ExitStack) -> Scene:
    # By default there is no cap, and so no queue.
    urls = stack.enter_context(workers("queue-workers", 3))
    fleet = stack.enter_context(router("queue", urls, "--max-concurrent-requests", "4", "--queue-size", "8"))

    def take_every_place() -> None:
        for i in range(4):
            stack.enter_context(fleet.endless_stream(f"long-{i}"))

    return Scene(fleet, "queue_full", "queue", take_every_place)


def thrashing(stack: ExitStack) -> Scene:
    urls = stack.enter_context(workers("thrashing-workers", 2, *FAST, "--max-total-tokens", "8000"))
    scene = Scene(stack.enter_context(router("thrashing", urls)), "cache_thrashing", "thrash")
    scene.begin = lambda: setattr(scene, "documents", [words(("more", i), 2000) for i in range(17)])
    return scene


@contextmanager
def calm_scenes() -> Iterator[dict[str, Scene]]:
    """Yield the five, side by side, once each has served some traffic. It goes on until the end."""
    ended = threading.Event()

    def ask(scene: Scene, turn: int) -> None:
        with suppress(httpx.HTTPError, IndexError):  # a refusal, or a stream with no usage, is what a trouble is like
            scene.fleet.chat(f"{scene.documents[turn % len(scene.documents)]} {words(turn, 10)}")

    def send(scenes: list[Scene]) -> None:
        for turn in itertools.takewhile(lambda _: not ended.wait(1 / REQUESTS_PER_SEC), itertools.count()):
            for scene in scenes:
                clients.submit(ask, scene, turn)

    def await_traffic(fleet: Router) -> None:
        def served() -> bool:
            return bool(fleet.call("/warmpath/overview")["total"]["requests"] >= CALM_REQUESTS)

        fleet.process.wait_until("serving", served, PATIENCE_SECS)

    # The processes end first, which frees the clients that wait for them.
    with ThreadPoolExecutor(100) as clients, ExitStack() as stack:
        scenes = {make.__name__: make(stack) for make in (dead, frozen, refusing, queue_full, thrashing)}
        sending = clients.submit(send, list(scenes.values()))
        stack.callback(sending.result)
        stack.callback(ended.set)
        for scene in scenes.values():
            await_traffic(scene.fleet)
        yield scenes
