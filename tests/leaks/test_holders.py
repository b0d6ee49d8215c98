"""Holders and their sizes, on Readings that are built by hand."""

from cyclecheck._leaks.holders import HolderSearch
from cyclecheck._leaks.largest import dominated_bytes, find_largest
from cyclecheck._leaks.largest_result import holders_result
from cyclecheck._leaks.results import leak_result
from tests.leaks.building import Sketch


def holders(sketch, *suspects):
    rules = sketch.rules()
    found = HolderSearch(sketch.heap(suspects), rules).holders()
    return leak_result([each.survivors for each in found], rules).findings


def sizes(findings):
    return {finding.cuts[0]: finding.bytes for finding in findings}


def largest(sketch):
    rules = sketch.rules(min_bytes=10_000)
    return holders_result(find_largest(sketch.heap(), rules, False), rules).findings


def test_a_holder_gets_what_its_suspects_dominate():
    s = Sketch()
    config = s.object("Config", 5000)
    cart = s.object("Cart", 100, lines=s.object("Lines", 900), config=config)
    s.module("shop", CART=cart, CONFIG=config)
    assert sizes(holders(s, cart)) == {"shop.CART": 1000}
    heap = s.heap()
    assert dominated_bytes(heap, heap.reading.sizes)[heap.reading.nodes_at([cart])[0]] == 1000


def test_two_holders_of_one_object():
    s = Sketch()
    cart = s.object("Cart", 1000)
    s.module("shop", OPEN=s.list(cart), USER=s.object("User", cart=cart))
    assert sizes(holders(s, cart)) == {"shop.OPEN": 500, "User.cart": 500}


def test_two_names_in_one_holder():
    s = Sketch()
    cart = s.object("Cart", 1000)
    s.module("shop", USER=s.object("User", cart=cart, last=cart))
    assert sizes(holders(s, cart)) == {"User.cart": 500, "User.last": 500}


def test_what_two_suspects_share_is_divided():
    s = Sketch()
    image = s.object("Image", 1000)
    first, second = s.object("Page", 10, image=image), s.object("Page", 30, image=image)
    s.module("shop", FIRST=first, SECOND=second)
    assert sizes(holders(s, first, second)) == {"shop.FIRST": 510, "shop.SECOND": 530}


def test_suspects_all_along_a_chain_are_one_finding():
    s = Sketch()
    values, link = [s.object("Value", 10) for _ in range(5000)], s.object("Link")
    for value in values:
        link = s.object("Link", next=link, value=value)
    s.module("shop", HEAD=link)
    assert [(f.cuts, f.count, f.bytes) for f in holders(s, *values)] == [
        (("Link.value",), 5000, 50_000)
    ]


def test_a_cycle_that_holds_a_suspect_is_garbage_and_no_holder():
    s = Sketch()
    s.module("shop")
    value = s.object("Value", 700)
    job = s.object("Job", 100, value=value)
    s[job].attributes["again"] = job
    search = HolderSearch(s.heap([value]), s.rules())
    assert search.holders() == []
    assert [(cycle.members, cycle.sizes) for cycle in search.garbage().cycles] == [(1, [100, 700])]


def test_a_key_is_shown_only_if_the_code_has_it():
    s = Sketch()
    first, second = s.object("Cart"), s.object("Cart")
    s.module("shop", STATE=s.dict(carts=first), SESSIONS=s.dict(hunter2=second))
    s.secrets.add("hunter2")
    paths = {finding._detail.expression for finding in holders(s, first, second)}
    assert paths == {"shop.STATE['carts']", "shop.SESSIONS[<str>]"}


def test_the_largest_holders_of_the_same_rows_divide_them():
    s = Sketch()
    rows = [s.object("Row", 30_000) for _ in range(100)]
    index = s.object("Index", rows=s.list(*rows))
    s.module("shop", ROWS=s.list(*rows), INDEX=index, AGAIN=s.object("Cache", rows=s.list(*rows)))
    found = sizes(largest(s))
    assert found.keys() == {"shop.ROWS", "Index.rows", "Cache.rows"}
    assert all(1_000_000 <= size <= 1_001_000 for size in found.values())


def test_a_long_chain_is_one_large_holder():
    s = Sketch()
    link = s.object("Link", 100)
    for _ in range(9999):
        link = s.object("Link", 100, next=link)
    s.module("shop", HEAD=link)
    assert sizes(largest(s)) == {"shop.HEAD": 1_000_000}


def test_one_large_object_in_two_containers():
    s = Sketch()
    image = s.object("Image", 1_000_000)
    s.module("shop", CACHE=s.dict(logo=image), APP=s.object("App", history=s.list(image)))
    assert sizes(largest(s)) == {"shop.CACHE['logo']": 500_000, "App.history": 500_000}


def test_a_module_that_imports_a_large_holder_is_no_further_one():
    s = Sketch()
    rows = s.list(*(s.object("Row", 30_000) for _ in range(100)))
    s.module("shop", ROWS=rows)
    s.module("views", ROWS=rows)
    assert sizes(largest(s)) == {"shop.ROWS": 3_000_800}


def test_a_tree_of_dictionaries_is_held_at_its_top():
    s = Sketch()

    def tree(depth):
        return (
            s.dict(north=tree(depth - 1), south=tree(depth - 1))
            if depth
            else s.object("Leaf", 1000)
        )

    s.module("shop", MAP=tree(9))
    assert [finding._detail.expression for finding in largest(s)] == ["shop.MAP"]
