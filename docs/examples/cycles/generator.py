class Reader:
    def lines(self):
        yield from ("first", "second")


def faulty():
    reader = Reader()
    reader.pending = reader.lines()
    next(reader.pending)


def fixed():
    reader = Reader()
    reader.pending = reader.lines()
    next(reader.pending)
    reader.pending.close()
