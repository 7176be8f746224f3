"""Checks that warmpath doctor passes a sound SGLang worker, and finds each fault planted on two others."""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from relay import Relay
from servers import WORK, SetupError, events_flags, free_ports, start_each, unwind_on_signals

KEY = secrets.token_hex(16)
# Unlike the model's own template, this one renders tools.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for message in messages %}[{{ message['role'] }}] {{ message['content'] }}{% endfor %}[assistant]"
)


@dataclass
class Case:
    name: str
    # For each worker's URL, the checks that must fail and a flag that each one's fix must name.
    failures: dict[str, dict[str, str]]
    flags: Sequence[str] = ()
    key: str | None = KEY


def consult(case: Case, *more_flags: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("WARMPATH_")}
    if case.key:
        env["WARMPATH_API_KEY"] = case.key
    command = [str(WORK / "warmpath-doctor"), "doctor", *case.flags, *more_flags, "--worker-urls", *case.failures]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def mistakes(case: Case) -> Iterator[str]:
    run = consult(case, "--json")
    if run.returncode != int(any(case.failures.values())):
        yield f"exit code {run.returncode}: {run.stderr.strip()}"
    if case.key and case.key in run.stdout + run.stderr:
        yield "the key was printed"
    if not run.stdout:
        yield "no report"
        return
    for worker in json.loads(run.stdout)["workers"]:
        wanted = case.failures[worker["url"]]
        for result in worker["checks"]:
            if result["check"] in wanted:
                right = result["status"] == "fail" and wanted[result["check"]] in result["fix"]
            else:
                # A sound worker skips nothing, except the comparisons with others when it is alone.
                may_skip = bool(wanted) or result["check"] in ("rendering", "limits")
                right = result["status"] == "pass" or (result["status"] == "skip" and may_skip)
            if not right:
                yield f"{worker['url']}: {result}"


def port_of(url: str) -> int:
    return int(url.rpartition(":")[2])


def check(folder: Path, dead: str) -> bool:
    template = folder / "other.jinja"
    template.write_text(TEMPLATE)
    events, replay, unheard = free_ports(3)
    with (
        start_each(
            "doctor-worker",
            ["--api-key", KEY, "--enable-cache-report", *events_flags(events, replay)],
            [
                "--api-key",
                KEY,
                "--enable-cache-report",
                "--chat-template",
                str(template),
                "--disable-radix-cache",
                "--context-length",
                "2048",
            ],
            [
                "--api-key",
                KEY,
                "--served-model-name",
                "another-name",
                "--page-size",
                "16",
                *events_flags(unheard, bind=False),
            ],
        ) as (sound, uncached, renamed),
        # As behind a firewall, or a container that maps only some ports.
        Relay(port_of(sound), host="127.0.0.2"),
        Relay(port_of(sound), host="127.0.0.3"),
        Relay(events, host="127.0.0.3"),
    ):
        no_cache, connects_out = {"cache_hit": "--disable-radix-cache"}, {"events": "--kv-events-config"}
        other_ids = {"token_ids": "--chat-template"}
        fleet = Case(
            "another template, a shorter context, another name and a dead port in one fleet",
            {
                sound: {},
                uncached: no_cache | other_ids | {"rendering": "--chat-template", "limits": "--context-length"},
                renamed: connects_out | {"model": "--served-model-name"},
                dead: {"reachable": "--port"},
            },
        )
        cases = [
            Case("a sound worker", {sound: {}}),
            Case("no key", {sound: {"key": "--api-key"}}, key=None),
            Case("a wrong key", {sound: {"key": "--api-key"}}, key=secrets.token_hex(16)),
            Case("a template that only the router has", {sound: other_ids}, ["--chat-template", str(template)]),
            Case("no cache, but equal ids with a template that renders tools", {uncached: no_cache}),
            Case("events that are sent out, but cached tokens on request and pages of 16", {renamed: connects_out}),
            Case("a closed port for events", {f"http://127.0.0.2:{port_of(sound)}": {"events": "--kv-events-config"}}),
            Case("a closed port for replay", {f"http://127.0.0.3:{port_of(sound)}": {"events": "replay_endpoint"}}),
            fleet,
        ]
        all_right = True
        for case in cases:
            found = list(mistakes(case))
            print("FAIL" if found else "ok  ", case.name, *(f"\n     {line}" for line in found), flush=True)
            all_right &= not found
        print(f"\n{consult(fleet).stdout}", end="")
        return all_right


def main() -> int:
    argparse.ArgumentParser(prog="e2e/doctor", description=__doc__).parse_args()
    unwind_on_signals("e2e/doctor")
    try:
        with tempfile.TemporaryDirectory() as folder, socket.socket() as unheard:
            # Bound but not listening: the port refuses connections, and nobody else can take it.
            unheard.bind(("127.0.0.1", 0))
            return 0 if check(Path(folder), f"http://127.0.0.1:{unheard.getsockname()[1]}") else 1
    except SetupError as error:
        sys.exit(f"e2e/doctor: {error}")


if __name__ == "__main__":
    sys.exit(main())
