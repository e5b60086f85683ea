"""The calls that differ between POSIX and Windows. No other file makes any."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

if sys.platform == "win32":

    def register_at_fork(**handlers: Callable[[], object]) -> None:
        """Windows never forks."""

    def send_ctrl_c() -> None:
        signal.raise_signal(signal.SIGINT)

    def sync_folder(folder: Path) -> None:
        """Windows cannot open a folder as a file."""

else:
    register_at_fork = os.register_at_fork

    def send_ctrl_c() -> None:
        """Send it to the main thread itself, which also ends any system call that it waits in."""
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def sync_folder(folder: Path) -> None:
        """Make a renaming inside `folder` survive a power cut."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
                raise
        finally:
            os.close(descriptor)
