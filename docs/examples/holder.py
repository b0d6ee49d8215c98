"""A model that is deleted, and stays."""

import weakref

from cyclecheck import why_alive

LISTENERS = []


class Model:
    def __init__(self):
        self.weights = bytearray(50_000_000)
        LISTENERS.append(self.on_reload)

    def on_reload(self):
        pass


model = Model()
watcher = weakref.ref(model)
del model

report = why_alive(watcher)
print(report)
report.save("holder.png")
