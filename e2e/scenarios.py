"""The command line of a script that runs named scenarios on real workers."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence

from servers import SetupError, unwind_on_signals


def report(findings: Iterable[tuple[str, bool, str]]) -> bool:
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
