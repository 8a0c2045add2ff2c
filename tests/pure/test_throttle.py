from gitsync.web.server import Throttle
from tests.support.clock import ManualClock


def test_burst_of_webhooks_fetches_at_once_and_once_more_after_the_pause():
    clock, fetches = ManualClock(100), []
    throttle = Throttle(lambda: fetches.append(clock.now), 1, clock)
    for _ in range(2):
        for _ in range(50):
            throttle.call()
        seconds, action = clock.later.pop()
        clock.now += seconds
        action()
    assert (fetches, clock.later) == ([100, 101], [])
