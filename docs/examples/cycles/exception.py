def faulty():
    try:
        int("one")
    except ValueError as e:
        last = e
    return str(last)


def fixed():
    try:
        int("one")
    except ValueError as e:
        last = e
    try:
        return str(last)
    finally:
        del last
