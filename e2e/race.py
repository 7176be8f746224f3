"""Starts two workers on the CPU, and races the routers on them: race.py sglang|vllm [the suite's flags]."""

import importlib
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from servers import MODEL, SetupError, start_workers, unwind_on_signals
from vllm_workers import MODEL_FOLDER, run_fleet

SGLANG_POOL_TOKENS = 2560


@contextmanager
def start(engine: str) -> Iterator[list[str]]:
    """Give the flags that tell the suite of the workers."""
    if engine == "vllm":
        # vllm-router asks the workers for a prompt's tokens, on a route that needs this flag.
        with run_fleet(["--enable-scale-out"], ["--enable-scale-out"]) as fleet:
            yield ["--tokenizer-path", str(MODEL_FOLDER), "--worker-urls", *fleet.urls]
        return
    with start_workers("--max-total-tokens", str(SGLANG_POOL_TOKENS)) as urls:
        folder = importlib.import_module("huggingface_hub").snapshot_download(MODEL, allow_patterns=["*.json"])
        yield ["--tokenizer-path", folder, "--worker-urls", *urls]


def main() -> int:
    engine, *flags = sys.argv[1:]
    suite = ["bench/run", f"{engine}-agents"]
    unwind_on_signals(suite[1])
    if {"--help", "-h", "--show"} & set(flags):
        return subprocess.run([*suite, *flags], check=False).returncode
    print("Starting two workers on the CPU; this takes a minute or two", file=sys.stderr)
    try:
        with start(engine) as workers:
            if flags == ["--workers-only"]:
                print("Ready for:", shlex.join([*suite, *workers]), flush=True)
                signal.pause()
            return subprocess.run([*suite, *flags, *workers], check=False).returncode
    except SetupError as error:
        sys.exit(f"{suite[1]}: {error}")


if __name__ == "__main__":
    sys.exit(main())
