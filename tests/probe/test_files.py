"""A Reading in a file, and what happens when one cannot be written or is damaged."""

import errno
import io
import os
import pickle
import random
import sys
from array import array

import pytest

from cyclecheck._heap import format as layout
from cyclecheck._heap.format import Column, DamagedReading
from cyclecheck._heap.loading import checked_reading, read_columns
from cyclecheck._heap.loops import loops
from cyclecheck._heap.notes import PROGRAM, ListedRoot, Notes, Supplied
from cyclecheck._heap.roots import Heap
from cyclecheck._probe import reading as probe
from cyclecheck._probe.primitives import primitives
from cyclecheck._probe.walk_settings import trusted_classes
from cyclecheck._watch.facts import parse
from cyclecheck._watch.loading import load
from tests.probe.specimens import specimens
from tests.support import FREE_THREADED, UNTRACED, needs_c_probe, run_code


@pytest.fixture(scope="module")
def whole():
    """A small Reading, in which a mutation is likely to hit something that matters."""
    objects, writer = specimens(), primitives.Writer((), trusted_classes(), (), 10_000)
    writer.objects([objects, *objects.values()], False)
    first, second, *_ = map(id, objects.values())
    notes = Notes(roots=[ListedRoot(id(objects), PROGRAM, 1)], sizes={first: 99})
    notes.supplied[first] = Supplied(array("q", [second]), "name")
    return with_checksums(writer.finish(notes.to_bytes())[0])


def load_bytes(data):
    columns = read_columns(io.BytesIO(data))
    return checked_reading(columns, bytes(columns[Column.NOTES]))


def write_reading(path, most=layout.MOST_OBJECTS):
    from cyclecheck._probe.agent import reading

    reading.write_reading(os.fsencode(path), most)


@needs_c_probe
def test_a_whole_heap_loads_as_the_same_reading(tmp_path, gc_off):
    held = [[bytes(n + 2), {"key": (float(n),)}] for n in range(9000)]
    write_reading(tmp_path / "reading")
    with (tmp_path / "reading").open("rb") as file:
        direct, loaded = probe.read_heap(), load(file)

    def facts(reading):
        (start,) = reading.nodes_at([id(held)])
        nodes = reading.reach(start, range(len(reading)), 10**6)
        columns = (reading.addresses, reading.sizes, reading.stamps, reading.states)
        return [(reading.cls(n).bases, reading.text(n), *(c[n] for c in columns)) for n in nodes]

    assert facts(loaded.reading) == facts(direct)
    assert len(facts(direct)) > 5 * len(held)
    assert loaded.modules["pytest"] == pytest.__file__
    assert (tmp_path / "reading").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "text",
    ids=range(6),
    argvalues=[b"", b"{}", b"[" * 10**5, b"__import__('os')", b"{'time': 'now'}", b"\xff"],
)
def test_facts_of_the_wrong_form_are_refused(text):
    with pytest.raises(DamagedReading, match="facts"):
        parse(text)


def mutated(data, rng):
    data, at = bytearray(data), rng.randrange(len(data) + 1)
    word = at // 8 * 8
    match rng.randrange(7):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.choice([1, 4, 8, 32])]
        case 2:
            data[at:at] = rng.randbytes(rng.choice([1, 4, 8, 32]))
        case 3:
            data[word : word + 16] = data[word + 8 : word + 16] + data[word : word + 8]
        case 4:
            extreme = rng.choice([0, -1, 2**31 - 1, 2**63 - 1, -(2**63)])
            data[word : word + 8] = array("q", [extreme])
        case _:
            data[at : at + 1] = rng.randbytes(1)
    return data


def test_a_damaged_file_is_refused(whole):
    assert len(load_bytes(whole)) > 50
    for seed in range(1000):
        if (data := mutated(whole, random.Random(seed))) != whole:
            with pytest.raises(DamagedReading):
                load_bytes(data)


def with_checksums(columns):
    chunks = [*enumerate(columns), (layout.END_OF_READING, b"")]
    data = b""
    for number, (column, chunk) in enumerate(chunks):
        first = layout.first_word(column, len(chunk), number)
        data += layout.HEADER.pack(first, loops.checksum(chunk, first)) + chunk
    return data


def test_damage_behind_right_checksums_crashes_nothing(whole):
    analysed = refused = 0
    for seed in range(2000):
        rng, columns = random.Random(seed), read_columns(io.BytesIO(whole))
        column = rng.choice([*Column, Column.NOTES, Column.RECORDS])
        columns[column] = mutated(columns[column], rng)
        try:
            reading = load_bytes(with_checksums(columns))
            for node in range(len(reading)):
                reading.code(node), reading.text(node), reading.namespace(node)
                assert reading.cls(node).bases
        except DamagedReading:
            refused += 1
            continue
        if column != Column.NOTES:  # The entries of the notes may have any type by now.
            heap = Heap(reading)
            assert sum(heap.places(heap.whole_tree).counts) <= len(reading)
            analysed += 1
    assert min(analysed, refused) > 200


@pytest.mark.parametrize(
    "notes",
    [
        pickle.dumps(Notes(sizes=[1])),
        pickle.dumps(Notes(supplied={"text": None})),
        pickle.dumps(Notes(roots=None)),
        pickle.dumps(print),
        pickle.NONE + pickle.LONG_BINPUT + (2**24).to_bytes(4, "little") + Notes().to_bytes(),
        pickle.BINBYTES8 + bytes([255]) * 7 + b"\0",
    ],
    ids=["sizes", "supplied", "roots", "function", "memo", "length"],
)
def test_notes_of_the_wrong_form_are_refused(whole, notes):
    with pytest.raises(DamagedReading, match="notes"):
        load_bytes(with_checksums([*read_columns(io.BytesIO(whole))[:-1], notes]))


@needs_c_probe
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_os_error():
    with pytest.raises(OSError, match="space") as caught:
        write_reading("/dev/full")
    assert caught.value.errno == errno.ENOSPC
    del caught


@needs_c_probe
def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "reading").symlink_to(tmp_path / "data")
    with pytest.raises(OSError, match="symbolic link"):
        write_reading(tmp_path / "reading")
    assert not (tmp_path / "data").exists()


@needs_c_probe
def test_a_heap_that_is_too_large_is_given_up_early(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "MOST_OBJECTS", 1000)
    with pytest.raises(probe.HeapTooLarge):
        probe.read_heap()
    with pytest.raises(OverflowError):
        write_reading(tmp_path / "reading", most=1000)
    assert (tmp_path / "reading").stat().st_size < 8 * layout.CHUNK


@needs_c_probe
@pytest.mark.skipif(
    sys.platform != "linux" or FREE_THREADED or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs a limit on the address space that holds",
)
def test_without_memory_the_program_goes_on():
    output = run_code(
        """
        import gc, resource, psutil
        from cyclecheck._heap.roots import Heap
        from cyclecheck._probe.reading import read_heap
        held, process = [[] for _ in range(300_000)], psutil.Process()

        def analyse():
            heap = Heap(read_heap())
            return heap.places(heap.whole_tree)

        for room in range(0, 48_000_000, 1_500_000):
            resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + room, -1))
            try:
                outcome = "read" if sum(analyse().counts) > len(held) else "incomplete"
            except MemoryError:
                outcome = "refused"
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            print(outcome if gc.isenabled() else "disabled")
        """,
        env=UNTRACED,
    ).split()
    assert (output[0], output[-1], set(output)) == ("refused", "read", {"refused", "read"})
