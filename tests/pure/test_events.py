import threading

from gitsync.engine.events import Events, Notice
from tests.support.waiting import eventually


def test_sink_that_hangs_or_throws_delays_neither_the_publisher_nor_another_sink():
    go_on, slow, quick = threading.Event(), [], []

    def hangs(event):
        go_on.wait()
        slow.append(event)

    def throws(event):
        raise OSError("no")

    events = Events([hangs, throws, quick.append])
    notices = [Notice(0, str(number)) for number in range(1000)]
    for notice in notices:
        events.publish(notice)
    eventually(lambda: quick == notices)
    assert slow == []
    go_on.set()
    events.close(patience=60)
    assert slow == notices
