"""Reports whose names try to be something other than text."""

from cyclecheck import find_cycles

NAMES = [
    '"];x->y',
    "</script><img src=x onerror=alert(1)>",
    "`` ``` `tick`",
    "\x1b[31mred\x1b]0;title\x07",
    "two\nlines\r\x00",
    "lone\ud800surrogate",
    "back\\slash\\N\\G\\",
    "&amp; #35; <b>|{a}| %%{init}%%",
    "**bold** __dunder__ [a](http://example.com) @user $$x$$",
    "k" * 1_000_000,
]
CLASSES = [type("Hostile", (), {"__module__": name, "__qualname__": name}) for name in NAMES]


def hostile_report(numbers=range(len(NAMES))):  # noqa: B008
    def body():
        for number in numbers:
            obj, name = CLASSES[number](), NAMES[number]
            vars(obj)[name] = {name: obj}
            obj.payload = CLASSES[number]()
            obj.payload.data = [bytes(2000) for _ in range(3)]
            obj.payload.more = bytes(6000)

    return find_cycles(body)
