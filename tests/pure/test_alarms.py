"""The threads that all clusters share."""

import queue
import threading
from functools import partial

from gitsync.base.alarms import Alarm, soon
from tests.support.waiting import eventually

AN_HOUR = 3600


def threads():
    return sum(thread.name.startswith("alarm") for thread in threading.enumerate())


def test_alarms_that_wait_cost_no_thread_and_go_off_once_when_hurried():
    before, rung = threads(), queue.Queue()
    alarms = [Alarm(partial(rung.put, number)) for number in range(1000)]
    for alarm in alarms:
        alarm.set(AN_HOUR)
    assert threads() <= before + 1 and rung.empty()
    for alarm in alarms:
        alarm.hurry()
    assert sorted(rung.get(timeout=60) for _ in alarms) == list(range(1000)) and rung.empty()


def test_alarm_that_is_hurried_during_its_action_skips_its_next_pause():
    rounds = queue.Queue()

    def one_round():
        rounds.put("done")
        if not rounds.unfinished_tasks > 1:
            alarm.hurry()
            alarm.set(AN_HOUR)

    alarm = Alarm(one_round)
    alarm.set(0)
    assert [rounds.get(timeout=60), rounds.get(timeout=60)] == ["done", "done"]


def test_actions_that_hang_stop_no_other_and_their_threads_end_with_them():
    before, answered, ran = threads(), threading.Event(), threading.Event()
    for _ in range(200):
        soon(answered.wait)
    soon(ran.set)
    try:
        assert ran.wait(60)
    finally:
        answered.set()
    eventually(lambda: threads() < before + 10)
