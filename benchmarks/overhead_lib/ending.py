"""How every benchmark ends."""

import signal
import subprocess
import sys
from collections.abc import Callable

from .proxies import Spoiled


def exit_with(main: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Spoiled, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
