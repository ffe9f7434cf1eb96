import threading
import time

import pytest
from etils import epath
from tensorboardX.summary import scalar

from chs_jax.training import events
from tests.helpers import logged, write


@pytest.fixture
def event_log(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(events, "_CLOSE_SECONDS", 1)
    return lambda: events.EventLog(epath.Path(tmp_path / "tensorboard"), first_step=1)


def add(log, steps):
    for step in steps:
        log.add(step, lambda step=step: scalar("loss", step))


def test_events_from_a_failed_write_are_written_later(event_log, tmp_path):
    obstacle = write(tmp_path / "tensorboard", "a file")
    log = event_log()
    add(log, range(5))
    while not log._warned:
        time.sleep(0.01)
    obstacle.unlink()
    add(log, range(5, 10))
    log.close()
    assert logged(tmp_path) == {"loss": list(range(10))}


def test_a_write_that_hangs_holds_up_nothing_and_memory_stays_bounded(event_log, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(events.EventLog, "_flush", lambda self: released.wait())
    monkeypatch.setattr(events, "_MAX_QUEUED_EVENTS", 100)
    log = event_log()
    add(log, range(1000))
    log.close()
    assert [event.step for event in log._queued] == list(range(900, 1000))
    released.set()


def test_a_summary_that_fails_is_skipped(event_log, tmp_path):
    log = event_log()
    log.add(1, lambda: 1 / 0)
    add(log, [2])
    log.close()
    assert logged(tmp_path) == {"loss": [2]}
