"""Which attention blocks hold which tokens: a tree of prompts, shared by every call.

Nothing is pinned. Each step looks its prompt up afresh, so a dropped draft needs no clean-up and an
evicted block costs only its recomputation.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

BLOCK = 32  # fixed by OpenVINO's paged attention on a CPU


@dataclass(eq=False)
class _Block:
    index: int
    parent: _Block | None
    tokens: list[int] = field(default_factory=list)
    children: list[_Block] = field(default_factory=list)


@dataclass(frozen=True)
class Span:
    """Tokens `start` to `end` must be computed now, into these blocks."""

    start: int
    end: int
    blocks: list[int]


class PrefixCache:
    def __init__(self, blocks: int, copy: Callable[[int, int], None]) -> None:
        self._capacity = blocks
        self._copy = copy
        self._root = _Block(-1, None)
        self._by_age: OrderedDict[_Block, None] = OrderedDict()

    def clear(self) -> None:
        self._root.children.clear()
        self._by_age.clear()

    def extend(self, tokens: Sequence[int], most: int, fresh: int = 1) -> Span:
        """Make room for about `most` more tokens. The last `fresh` come together, and never from the cache."""
        if len(tokens) > (self._capacity - 1) * BLOCK:
            raise ValueError(f"a prompt of {len(tokens)} tokens does not fit the cache")
        path, nearest, shared = self._match(list(tokens[: len(tokens) - fresh]))
        start = len(path) * BLOCK + shared
        end = start + most if start + most < len(tokens) - fresh else len(tokens)
        self._touch([*path, nearest] if nearest else path)
        for offset in range(len(path) * BLOCK, end, BLOCK):
            chunk = list(tokens[offset : min(offset + BLOCK, end)])
            if nearest and nearest.tokens == chunk[: len(nearest.tokens)]:  # nothing in it would be lost
                block = nearest
            else:
                block = self._allocate(path[-1] if path else self._root)
                if nearest:
                    self._copy(nearest.index, block.index)
            block.tokens = chunk
            path.append(block)
            nearest = None
        self._touch(path)
        return Span(start, end, [block.index for block in path])

    def retract(self, tokens: Sequence[int], count: int) -> None:
        """The last few tokens of these, all in one block, were a wrong guess. Their room can be used again."""
        path, nearest, shared = self._match(list(tokens))
        block = nearest or (path[-1] if path else None)
        if count and block and not block.children and len(path) * BLOCK + shared == len(tokens):
            block.tokens = block.tokens[: (shared or BLOCK) - count]

    def holds(self, tokens: Sequence[int]) -> bool:
        path, _, shared = self._match(list(tokens))
        return len(path) * BLOCK + shared == len(tokens)

    def _match(self, tokens: list[int]) -> tuple[list[_Block], _Block | None, int]:
        """The whole blocks that match, then the block that shares most of what follows, and how much."""
        path: list[_Block] = []
        node = self._root
        while True:
            chunk = tokens[len(path) * BLOCK : (len(path) + 1) * BLOCK]
            whole = next((child for child in node.children if child.tokens == chunk), None)
            if not whole or len(chunk) < BLOCK:
                break
            path.append(node := whole)
        overlaps = [(len(commonprefix([child.tokens, chunk])), child) for child in node.children]
        shared, nearest = max(overlaps, key=lambda pair: (pair[0], -len(pair[1].tokens)), default=(0, None))
        return path, nearest if shared else None, shared

    def _touch(self, path: list[_Block]) -> None:
        for block in reversed(path):  # parents stay younger than their children, so only leaves are evicted
            self._by_age.move_to_end(block)

    def _allocate(self, parent: _Block) -> _Block:
        index = len(self._by_age)
        if index == self._capacity:
            oldest, _ = self._by_age.popitem(last=False)
            assert oldest.parent
            oldest.parent.children.remove(oldest)
            index = oldest.index
        block = _Block(index, parent)
        parent.children.append(block)
        self._by_age[block] = None
        return block
