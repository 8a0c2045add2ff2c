import time


class ManualClock:
    """A clock that moves only when a test sets `now`, and that has no jitter."""

    def __init__(self, now=None):
        self.now = time.time() if now is None else now
        self.later = []  # (seconds, action), for the test to run

    def time(self):
        return self.now

    monotonic = time

    def call_later(self, seconds, action):
        self.later.append((seconds, action))

    def jitter(self, seconds, least=1):
        return seconds
