"""The vectors of a project's rows. They are made in the background, and kept in the project's file."""

from collections.abc import Sequence

import numpy as np

from ...data.examples import Example
from ..encoder import Encoder
from .store import Store

# A round takes about a second on two cores, which is the longest that a search or a new label waits for the encoder.
CHARACTERS_IN_A_ROUND, ROWS_IN_A_ROUND, CHARACTERS_FOR_A_PHOTO = 20_000, 256, 2000
STORED = "<f2"


class Features:
    """Copies of a row share a place. The places follow the rows' ids, so any run of them is a random sample.

    Attributes:
        rows: The ids of all the file's rows, in order.
        ids, copies, vectors, is_encoded: For each place. The id is that of the first copy.
    """

    def __init__(self, store: Store, encoder: Encoder) -> None:
        self._store, self.encoder = store, encoder
        query = "SELECT id, first_copy FROM rows WHERE number NOT NULL ORDER BY id"
        self.rows, firsts = np.fromiter(store.read(query), (np.int64, 2)).T.copy()
        self.ids, self._places, self.copies = np.unique(firsts, return_inverse=True, return_counts=True)
        self.vectors, self.is_encoded = (
            np.zeros((len(self.ids), sum(encoder.parts)), STORED),
            np.zeros(len(self.ids), bool),
        )
        self.problems: dict[int, str] = {}  # By place.
        if store.setting("encoder") != encoder.identity:
            with store.writing() as database:
                database.execute("DELETE FROM features")
                store.remember(encoder=encoder.identity)
        places = dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))
        for row, problem, vector in store.read("SELECT * FROM features"):
            if row in places:
                self._keep(places[row], problem, np.frombuffer(vector, STORED))

    def has(self, row: int) -> bool:
        return 0 <= row <= self.rows[-1] and self.rows[self.rows.searchsorted(row)] == row

    def places(self, rows: Sequence[int]) -> np.ndarray:
        return self._places[self.rows.searchsorted(np.asarray(rows, np.int64))]

    def sample(self, limit: int) -> np.ndarray:
        """Places that are encoded."""
        return np.flatnonzero(self.is_encoded)[-limit:]

    @property
    def count(self) -> int:
        """Of the places that are encoded."""
        return int(np.count_nonzero(self.is_encoded))

    def encode_round(self, wanted: Sequence[int]) -> bool:
        """Encodes some more rows, from the last place down. Returns whether any was among the `wanted` rows."""
        first, rest = self.places(wanted), np.flatnonzero(~self.is_encoded)[::-1]
        first = first[~self.is_encoded[first]]
        # In turns, so that a file with many labels still gets rows to pick from.
        turns = zip(first[:ROWS_IN_A_ROUND], rest, strict=False)
        self.encode([*dict.fromkeys([*(place for turn in turns for place in turn), *rest[:ROWS_IN_A_ROUND]])])
        return bool(len(first))

    def encode(self, places: Sequence[int]) -> None:
        """As many of these as fit in a round, and at least the first."""
        if not places:
            return
        examples: list[Example] = []
        characters, problems = 0, dict[int, str]()
        for example in self._store.examples(self.ids[places[:ROWS_IN_A_ROUND]]):
            examples.append(example)
            characters += len(example.text) + len(example.second) + CHARACTERS_FOR_A_PHOTO * (example.image is not None)
            if characters > CHARACTERS_IN_A_ROUND:
                break
        vectors = self.encoder.encode(examples, problems).astype(STORED)
        made = [(places[n], problems.get(n), vector) for n, vector in enumerate(vectors)]
        with self._store.writing() as database:
            values = ((int(self.ids[place]), problem, vector.tobytes()) for place, problem, vector in made)
            database.executemany("REPLACE INTO features VALUES (?, ?, ?)", values)
        for entry in made:
            self._keep(*entry)

    def _keep(self, place: int, problem: str | None, vector: np.ndarray) -> None:
        self.vectors[place], self.is_encoded[place] = vector, True
        if problem:
            self.problems[int(place)] = problem
