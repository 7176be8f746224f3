"""Runs a command with the URLs of two new SGLang workers as its last arguments."""

import subprocess
import sys

from servers import SetupError, start_workers, unwind_on_signals


def main() -> int:
    unwind_on_signals("e2e/compare")
    try:
        with start_workers() as urls:
            return subprocess.run([*sys.argv[1:], *urls], check=False).returncode
    except SetupError as error:
        sys.exit(f"e2e/compare: {error}")


if __name__ == "__main__":
    sys.exit(main())
