import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt.data.label_cells import LabelLists, find_label_lists, label_key

TAGS = ["price", "delivery", "build quality", "Support"]


def read(cells, asked=None):
    lists = find_label_lists(cells, asked)
    return lists and [lists(cell) for cell in cells]


@given(
    st.lists(st.lists(st.sampled_from(TAGS), min_size=2, unique=True), min_size=1),
    st.sampled_from(["; ", ";", ", ", ",", " | ", "/", " + ", " & ", " and ", "\n", "、", "，", "；"]),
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
