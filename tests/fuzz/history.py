"""What CPython meets while it runs one launch. Work items take turns, so one record serves them all."""

import sys

FILE = "<case>"
# A launch may take this many branches and trips.
_STEPS = 6000
_FAULTS_OF_AN_ITEM = 40


class Undecided(Exception):
    """Devices may rightly disagree on this launch, or it is too long."""


class Stopped(Exception):
    """A work item has gone far enough past its first fault."""


class History:
    def __init__(self):
        self.clear()

    def clear(self):
        # Each is a kind and a line. A launch with any must raise.
        self.faults = set()
        # Where Python has an answer that 64 bits, or a vector, do not hold. A launch must give that or raise.
        self.doubts = set()
        # By an argument's name and axis, the length that would have spared it a fault.
        self.needs = {}
        # Every `int` so far lies in [-peak - 1, peak].
        self.peak = 0
        self.steps = 0
        # The work item whose turn it is.
        self.item = None

    def fault(self, kind):
        """The item goes on, so that `needs` comes out whole."""
        self.faults.add((kind, _line()))
        self.item.faults += 1
        if self.item.faults > _FAULTS_OF_AN_ITEM:
            raise Stopped

    def doubt(self, kind):
        self.doubts.add((kind, _line()))

    def step(self):
        self.steps += 1
        if self.steps > _STEPS:
            raise Undecided


def _line():
    frame = sys._getframe()
    while frame.f_code.co_filename != FILE:
        frame = frame.f_back
    return frame.f_lineno


history = History()
