"""A job that remembers why it failed, and so keeps itself and its data alive."""


class Job:
    def __init__(self):
        self.payload = bytearray(10_000)
        self.err = None

    def run(self):
        try:
            raise ValueError("bad input")
        except ValueError as e:
            self.err = e


if __name__ == "__main__":
    for _ in range(200):
        Job().run()
