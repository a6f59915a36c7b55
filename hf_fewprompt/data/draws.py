"""Draws a file's unlabelled rows at random, in one or two passes."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from ..model.errors import FewPromptError
from .examples import Example, Source


def draw_unlabeled(
    source: Source, limit: int, seed: int, known: Sequence[Example] = (), with_photos: bool = False
) -> list[Example]:
    """A sample of the distinct rows that have no label, leaving out the `known` ones.

    Unless it is `with_photos`, only texts count: a row must have one, and it differs from another only by that.
    """

    def key(example: Example) -> int:
        return hash(example.content if with_photos else example.wording)

    seen = {*map(key, known), *(key(row) for row in source if row.label is not None)}
    generator, eligible = random.Random(seed), 0
    sample: list[Example] = []
    for example in source:
        if (example.is_blank if with_photos else not example.text) or key(example) in seen:
            continue
        seen.add(key(example))
        eligible += 1
        # Reservoir sampling.
        if len(sample) < limit:
            sample.append(example)
        elif (place := generator.randrange(eligible)) < limit:
            sample[place] = example
    if not sample:
        raise _all_labelled(source)
    generator.shuffle(sample)
    return sample


def draw_at_random(source: Source, count: int, seed: int, known: Sequence[Example] = ()) -> list[Example]:
    """Each unlabelled row has the same chance, so a text that is there many times may come up more than once."""
    left, generator = Counter(example.content for example in known), random.Random(seed)

    def open_rows() -> Iterator[Example]:
        for example in source:
            if left[example.content] > 0:
                left[example.content] -= 1
            elif example.label is None and not example.is_blank:
                yield example

    if not (sample := heapq.nsmallest(count, open_rows(), lambda _: generator.random())):
        raise _all_labelled(source)
    return sample


def _all_labelled(source: Source) -> FewPromptError:
    return FewPromptError(
        f"{source.table.name} has no unlabelled text. To ignore its labels, give --label-column none."
    )
