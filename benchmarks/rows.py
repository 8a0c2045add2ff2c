"""One measured figure, and its target."""

from dataclasses import dataclass


@dataclass
class Row:
    work: str
    ours: float
    theirs: float | None  # None: the target is for `ours` itself
    against: str
    at_most: float | None = None  # of ours / theirs
    times_as_fast: float | None = None
    unit: str = "s"

    @property
    def figure(self):
        if self.theirs is None:
            return self.ours
        return self.theirs / self.ours if self.times_as_fast else self.ours / self.theirs

    @property
    def met(self):
        if not (self.times_as_fast or self.at_most):
            return True
        return self.figure >= self.times_as_fast if self.times_as_fast else self.figure <= self.at_most
