import contextlib

import pytest

from gitsync.engine.queue import Lane, QueueClosed, WorkQueue
from tests.support.clock import ManualClock


def queue_of(*keys, workers=4, clock=None):
    """A key's group is its first letter."""
    queue = WorkQueue(workers, lambda key: key[0], clock or ManualClock(0))
    queue.add(keys)
    return queue


def drain(queue):
    taken = []
    while not queue.idle():
        with queue.take() as key:
            taken.append(key)
    return taken


def test_keys_are_deduplicated_and_groups_take_turns():
    assert drain(queue_of("a1", "a2", "a1", "a3", "b1", "b2")) == ["a1", "b1", "a2", "b2", "a3"]


def test_key_added_while_it_is_worked_comes_again_afterwards_and_once():
    queue = queue_of("a1")
    with queue.take():
        queue.add(["a1", "a1"])
        assert len(queue) == 0
    assert drain(queue) == ["a1"]


def test_push_overtakes_a_resync():
    queue = queue_of()
    queue.add(["a1", "a2", "a3"], Lane.BACKGROUND)
    queue.add(["a3"])
    queue.add(["a3"], Lane.BACKGROUND)
    assert drain(queue) == ["a3", "a1", "a2"]


def test_last_lane_waits_for_what_is_added_after_it():
    queue = queue_of()
    queue.add(["a1", "a2"], Lane.LAST)
    queue.add(["a3", "a2"], Lane.BACKGROUND)
    assert drain(queue) == ["a3", "a2", "a1"]


def test_one_group_cannot_take_every_worker():
    queue = queue_of("a1", "a2", "a3", "a4", "a5")
    queue.groups = 2
    with contextlib.ExitStack() as working:
        assert [working.enter_context(queue.take()) for _ in range(3)] == ["a1", "a2", "a3"]
        queue.add(["b1"], Lane.BACKGROUND)
        assert working.enter_context(queue.take()) == "b1"


def test_only_the_latest_timer_of_a_key_fires():
    clock = ManualClock(0)
    queue = queue_of(clock=clock)
    queue.set_timer("a1", 1)
    queue.set_timer("a1", 9)
    queue.set_timer("a2", 2)
    for clock.now, expected in ((5, "a2"), (9, "a1")):
        with queue.take() as key:
            assert (key, len(queue)) == (expected, 0)


def test_closed_queue_hands_out_nothing():
    queue = queue_of("a1")
    queue.close()
    with pytest.raises(QueueClosed), queue.take():
        pass
