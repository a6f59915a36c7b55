import contextlib
import json
import time

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.data.label_cells import LabelLists, SingleLabels, find_label_reader, label_key, one_label

TAGS = ["price", "delivery", "build quality", "Support"]


def read(cells, asked=None, names=()):
    """`None` if a row has one label."""
    reader = find_label_reader(cells, asked, names)
    return [reader(cell) for cell in cells] if isinstance(reader, LabelLists) else None


@given(
    st.lists(st.lists(st.sampled_from(TAGS), min_size=2, unique=True), min_size=1),
    st.sampled_from(["; ", ";", ", ", ",", " | ", "/", " + ", " & ", " and ", "\n", "、", "，", "；", "#"]),
)
def test_any_order_and_any_usual_separator_gives_the_same_labels(rows, separator):
    rows = [[tag] for tag in TAGS] + rows
    assert read([separator.join(row) for row in rows]) == list(map(tuple, rows))


@pytest.mark.parametrize(
    "cells",
    [
        ["Billing, refunds", "Shipping, returns", "Sales"],
        ["Sci/Tech", "Sports", "Sci/Health"],
        ["Hardware/Repair", "Hardware/Sales", "Software/Repair", "Software/Sales"],
        ["1", "5", "1,5", "2", "1/2"],
        ["R&D", "Sales", "N/A"],
        [["a"], ["b"], []],
        ["[urgent]", "[later]"],
        ["C#", "F#", "C", "F"],
        ["FOOD#PRICE", "FOOD#STYLE", "DRINKS#PRICE"],
    ],
)
def test_a_label_that_merely_holds_a_separator_stays_one_label(cells):
    assert read(cells) is None


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a; b", "b; a"], [("a", "b"), ("b", "a")]),
        (["a", "b", "A; b;", "", "none", "[]"], [("a",), ("b",), ("A", "b"), None, (), ()]),
        (["a", "b", "a; b", "b, a", "c; a"], [("a",), ("b",), ("a", "b"), ("b", "a"), ("c", "a")]),
        (["Billing, refunds", "a", "a; Billing, refunds"], [("Billing, refunds",), ("a",), ("a", "Billing, refunds")]),
        (["a", "b", "a, b", "Tax, duty", "a, c"], [("a",), ("b",), ("a", "b"), ("Tax, duty",), ("a", "c")]),
        (["['a', 'b']", '["b"]', ["a", "a"], []], [("a", "b"), ("b",), ("a",), ()]),
        ([[1, 2], [2], None], [(1, 2), (2,), None]),
    ],
)
def test_cells_are_read_as_lists(cells, expected):
    assert read(cells) == expected


def test_the_option_decides_where_the_cells_cannot():
    assert read(["a, b", "c, d"], asked=True) == [("a", "b"), ("c", "d")]
    assert read(["a; b", "c"], asked=True) == [("a", "b"), ("c",)]
    assert read(["a", "b", "a/b"], asked=False) is None


def test_known_labels_are_never_cut_and_unknown_ones_are_kept_for_the_error():
    lists = LabelLists(set(map(label_key, ["Sci/Tech", "Sci", "none"])))
    assert lists("sci/tech, Sci / Art") == ("sci/tech", "Sci", "Art")
    assert lists("None") == ("None",)


PRINTERS = [
    repr,
    json.dumps,
    tuple,
    np.array,
    lambda tags: repr(tuple(tags)),
    lambda tags: repr(set(tags)),
    lambda tags: repr(frozenset(tags)) if tags else "[]",
    lambda tags: str(np.array(tags)),
    lambda tags: repr(np.array(tags, dtype=object)),
    lambda tags: repr(list(np.array(tags))),
    lambda tags: f"c({json.dumps(tags)[1:-1]})" if len(tags) > 1 else repr(tags),
    lambda tags: f"[{', '.join(tags)}]",
    lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    lambda tags: json.dumps({"choices": tags}),
    lambda tags: repr({tag: tag in tags for tag in [*TAGS, "don't know", "价格"]}),
]


@pytest.mark.parametrize("printed", PRINTERS)
@given(st.lists(st.lists(st.sampled_from([*TAGS, "don't know", "价格"]), unique=True), max_size=4))
def test_a_list_is_read_however_it_is_printed(printed, rows):
    rows = [TAGS, *rows]
    assert list(map(set, read([printed(row) for row in rows]))) == list(map(set, rows))


@pytest.mark.parametrize(
    "printed",
    [list, repr, lambda row: str(np.array(row, float)), lambda row: str(np.array(row, bool)), lambda r: repr(r)[1:-1]],
)
@given(st.lists(st.lists(st.integers(0, 1), min_size=4, max_size=4), max_size=4))
def test_indicator_lists_take_their_names_in_order(printed, rows):
    rows = [[0, 1, 1, 0], *rows]
    expected = [tuple(tag for tag, mark in zip(TAGS, row, strict=True) if mark) for row in rows]
    assert read([printed(row) for row in rows], names=TAGS) == expected


@pytest.mark.parametrize("cells", [[[0, 1], [1, 0]], [[1, 0, 0], [0, 1, 1]], ["[1 0 0]"]])
def test_indicator_lists_with_no_names_ask_for_them(cells):
    with pytest.raises(FewPromptError, match="--labels"):
        find_label_reader(cells, None)(cells[0])


def test_lists_of_numbered_labels_are_no_indicators():
    assert read([[0, 1], [1], [0]]) == [(0, 1), (1,), (0,)]
    assert read(["[0 1]", "[1 2]"]) == [(0, 1), (1, 2)]


def test_one_hot_lists_are_single_labels_unless_a_row_has_none():
    assert list(map(find_label_reader([[1, 0], [0, 1]], None, "ba"), [[1, 0], [0, 1]])) == ["b", "a"]
    assert read([[1, 0], [0, 1], [0, 0]], names="ba") == [("b",), ("a",), ()]


@pytest.mark.parametrize(
    "cell",
    [
        *([0.2, 0.8], "[0.1 0.2 0.7]", "0.1, 0.2, 0.7", "[-1.5, 2e-05]", "[0.9]", "tensor([0.1000, 0.9000])"),
        *({"a": 0.3, "b": 0.7}, '{"label": "a", "score": 1}', "{'id': 1}", "{a: b}", [{"label": "a"}]),
        *([[0, 4, "ORG"]], "[[a, b], [c]]", "['a', 'b'", "[a, b", "[1, 0, 1]", "[0 1 ... 0]"),
    ],
    ids=repr,
)
def test_a_list_an_object_or_scores_never_become_a_label(cell):
    for reader in (find_label_reader([cell, "a"], None), SingleLabels({"a", "b"}, "ab"), LabelLists({"a", "b"}, "ab")):
        with pytest.raises(FewPromptError):
            reader(cell)


@pytest.mark.parametrize("label", ["(other)", "[Bug] login [iOS]", "(0, 5]", "Refund (partial, late)", "c(1) form"])
def test_brackets_alone_make_no_list(label):
    assert one_label(label) == label


def test_a_model_whose_labels_have_brackets_still_knows_them():
    assert SingleLabels({"[urgent]"})("[Urgent]") == "[Urgent]"


@pytest.mark.parametrize(
    ("others", "names", "is_a_class"),
    [
        *((scale, (), True) for scale in ([0, 1], [1], ["0", "+1"], [-2, 0, 1, 2])),
        *((others, (), False) for others in ([0, 1, 2], ["ham", "spam"], [1, 5], [])),
        ([0, 1], (0, 1), False),
        ([0, 1, 2], (-1, 0, 1, 2), True),
    ],
)
def test_minus_one_is_no_label_unless_it_is_a_grade(others, names, is_a_class):
    for cell in (-1, "-1", -1.0):
        assert (find_label_reader([cell, *others], None, names)(cell) is not None) == is_a_class


PIECES = [
    *"[](){},;:'\"\\ \n#|-.01a价",
    "array(",
    "np.str_(",
    "dtype=",
    "nan",
    "None",
    "set()",
    "1e999",
    "\0",
    "\ud800",
]


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=12).map("".join)), st.none() | st.booleans())
@example("{(1, 2): 1}", None)
@example("{[]}", None)
@example(f"[{'9' * 5000}]", None)
def test_any_cell_gives_plain_labels_or_our_own_error(cell, asked):
    with contextlib.suppress(FewPromptError):
        found = find_label_reader([cell, "a"], asked)(cell)
        for label in found if isinstance(found, tuple) else [found]:
            assert isinstance(label, str | int | float | None)
            assert not str(label).startswith(("['", '["', "[[", "[{", "{'", '{"'))


@pytest.mark.parametrize("unit", ["[", "\\'", " ", "a, ", "0 ", "-", "(", "a#", ", dtype=", "“"])
def test_a_huge_cell_is_read_in_linear_time(unit):
    start = time.process_time()
    for cell in ("[" + unit * 10_000 + "]", "a" + unit * 10_000 + "b"):
        with contextlib.suppress(FewPromptError):
            find_label_reader([cell, "a"], True)(cell)
    assert time.process_time() - start < 4
