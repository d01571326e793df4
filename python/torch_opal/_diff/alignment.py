"""Finds which operator of one run is which of another.

Operators are paired by ever looser keys, and in program order among those with the same key.
Unlike an edit distance, this is quick however repetitive the runs are, and follows a reordering.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

from torch_opal._diff.snapshot import Op, type_of

Pair: TypeAlias = tuple[Op | None, Op | None]


def align(old: Sequence[Op], new: Sequence[Op]) -> list[Pair]:
    """Every operator once, in program order. An added or removed one is paired with None."""
    new_of: dict[int, int] = {}
    old_of: dict[int, int] = {}
    for key in _keys(old, new):
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for i, op in enumerate(old):
            if i not in new_of:
                waiting[op.name, op.phase, key(op)].append(i)
        for j, op in enumerate(new):
            if j not in old_of and (queue := waiting.get((op.name, op.phase, key(op)))):
                old_of[j] = queue.popleft()
                new_of[old_of[j]] = j

    placed: list[tuple[int, Pair]] = [
        (j, (old[old_of[j]] if j in old_of else None, op)) for j, op in enumerate(new)
    ]
    place = -1
    for i, op in enumerate(old):
        place = new_of.get(i, place)
        if i not in new_of:
            placed.append((place, (op, None)))
    return [pair for _, pair in sorted(placed, key=lambda entry: entry[0])]


def _keys(old: Sequence[Op], new: Sequence[Op]) -> Iterator[Callable[[Op], Hashable]]:
    def types(op: Op) -> Hashable:
        return tuple(map(type_of, (*op.inputs, *op.outputs)))

    surplus = Counter(op.name for op in new)
    surplus.subtract(op.name for op in old)

    yield lambda op: (op.module, op.inputs, op.outputs)
    yield lambda op: (op.module, types(op))
    # Inserting a layer renumbers those after it, so then shapes say more than names.
    yield lambda op: (op.inputs, op.outputs) if surplus[op.name] else op.module
    yield lambda op: op.module
    yield types
