"""The command line of a script that runs named scenarios on real workers."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import httpx

from servers import SetupError, unwind_on_signals

# What was checked, whether it held, and what was seen.
Finding = tuple[str, bool, str]


def to_its_end(name: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Workers are slow to start, so a scenario that gets stuck does not stop the others."""
    try:
        yield from findings
    except (SetupError, httpx.HTTPError) as error:
        yield f"{name} runs to its end", False, str(error)


def report(findings: Iterable[Finding]) -> bool:
    """Prints each finding as it comes, and returns whether all held."""
    all_held = True
    for what, held, seen in findings:
        print("ok  " if held else "FAIL", f"{what}\n     {seen}", flush=True)
        all_held &= held
    return all_held


def run(program: str, description: str | None, names: Sequence[str], check: Callable[[Sequence[str]], bool]) -> int:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the scenarios to run")
    chosen = parser.parse_args().only
    unwind_on_signals(program)
    try:
        return 0 if check(chosen) else 1
    except SetupError as error:
        sys.exit(f"{program}: {error}")
