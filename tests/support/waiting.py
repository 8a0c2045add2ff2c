import time


def eventually(condition, timeout=60, explain=lambda: ""):
    """Waits until the condition gives something true, and returns that."""
    give_up, pause = time.monotonic() + timeout, 0.02
    while not (result := condition()):
        assert time.monotonic() < give_up, f"still not so after {timeout}s\n{explain()}"
        time.sleep(pause := min(pause * 1.3, 0.25))
    return result
