def faulty():
    rows = bytes(50_000)

    def count(start):
        return 0 if start >= len(rows) else 1 + count(start + 10_000)

    count(0)


def count(rows, start):
    return 0 if start >= len(rows) else 1 + count(rows, start + 10_000)


def fixed():
    count(bytes(50_000), 0)
