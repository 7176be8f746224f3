"""Runs a command with the URLs of two new SGLang workers as its last arguments."""

import signal
import subprocess
import sys

from servers import SetupError, start_workers


def main() -> int:
    # The workers are in sessions of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with start_workers() as urls:
            return subprocess.run([*sys.argv[1:], *urls], check=False).returncode
    except SetupError as error:
        print(f"e2e/compare: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("e2e/compare: interrupted", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
