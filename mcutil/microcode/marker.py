"""Searching flash images, of which a large part is erased."""

import re
from collections.abc import Iterator

_WINDOW = 0x10000
_LONGEST_REST = 256


class Marker:
    """Fixed bytes, and a pattern for what surrounds them. That has one length, of 256 bytes at most."""

    def __init__(self, literal: bytes, rest: bytes = b"") -> None:
        self._first_byte = literal[:1]
        self._reach = len(literal) + _LONGEST_REST
        self._pattern = re.compile(re.escape(literal) + rest, re.DOTALL)

    def is_at(self, data: bytes, offset: int) -> bool:
        return bool(self._pattern.match(data, offset))

    def offsets(self, data: bytes, start: int, stop: int) -> Iterator[int]:
        # The search for one byte leaps over erased flash ten times as fast as any search for several.
        while (start := data.find(self._first_byte, start, stop)) >= 0:
            if match := self._pattern.search(data, start, min(start + _WINDOW + self._reach, stop)):
                yield match.start()
            start = match.end() if match else start + _WINDOW
