"""A process that does nothing but stand in our process group, and outlive us.

The program is in that group too, so a signal that the witness got has reached the program already:
Ctrl-C, for one. If we are killed, the witness removes our folder, which ends the program's part.

Its source is passed to `python -c`. Our name is not in that, so that `pkill -f` passes it by.
"""

import os
import shutil
import signal
import time


def main() -> None:
    """Each byte on standard input is a signal to ask about, after the folder and a zero."""
    if os.fork():
        return
    folder = b"".join(iter(lambda: os.read(0, 1).strip(b"\0"), b""))
    try:
        while question := os.read(0, 1):
            time.sleep(0.02)  # a service manager signals one process after the other
            has_come = question[0] in signal.sigpending()
            if has_come:
                signal.sigwait([question[0]])
            os.write(1, bytes([has_come]))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
