"""A poller whose close() forgets its thread."""

import threading

from cyclecheck import assert_no_new_resources


class Poller:
    def __init__(self):
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self.poll, daemon=True)
        self.thread.start()

    def poll(self):
        self.stop.wait()

    def close(self):
        pass


@assert_no_new_resources
def test_close():
    Poller().close()
