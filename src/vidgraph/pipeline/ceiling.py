"""Finds how many cores or GPUs a cluster may grow to."""

import math


class Ceiling:
    """Bisects between the largest request that was granted and the smallest that was refused."""

    def __init__(self) -> None:
        self.granted = 0
        self._refused: int | None = None

    @property
    def is_narrowing(self) -> bool:
        return self._refused is not None and self._refused > self.granted + 1

    def limit(self, wanted: int) -> int:
        """How many to ask for next."""
        if self._refused is None:
            return wanted
        middle = max(math.isqrt(max(self.granted, 1) * self._refused), self.granted + 1)
        return min(wanted, max(min(middle, self._refused - 1), 1))

    def refuse(self, count: int) -> None:
        self._refused = min(count, self._refused or count)
        if self.granted >= count:  # the cluster's limit was lowered
            self.granted = 0
