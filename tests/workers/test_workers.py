"""Workers that start processes, close slowly or freeze. Their objects need no torch."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from rondo.workers.pool import Request
from rondo.workers.starting import workers_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="freezes processes with SIGSTOP")
BACKENDS = ["process", pytest.param("ray", marks=pytest.mark.ray)]


class Tenant:
    def __init__(self, lease=None, seconds_to_make=0, seconds_to_close=0):
        self.lease, self.seconds_to_close = lease, seconds_to_close
        time.sleep(seconds_to_make)

    def pid(self, *ballast):
        return os.getpid()

    def sleep(self, seconds):
        time.sleep(seconds)

    def start_a_process(self):
        child = multiprocessing.Process(target=time.sleep, args=(0,))
        child.start()
        child.join()
        return child.exitcode

    def freeze_while_answering(self):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGSTOP)).start()
        return bytes(2**22)

    def close(self):
        time.sleep(self.seconds_to_close)
        if self.lease:
            Path(self.lease).touch()


@pytest.fixture
def workers(request):
    backend = getattr(request, "param", "process")
    if backend == "ray":
        request.getfixturevalue("cluster")
    with closing(workers_for(Request("runner", 2, backend, 0))) as workers:
        yield workers


def answers(workers):
    gathered = {}
    while workers.busy:
        gathered |= workers.poll()
    return gathered


def start(workers, *arguments):
    workers.start({index: (Tenant, each) for index, each in enumerate(arguments)})
    assert answers(workers) == dict.fromkeys(range(len(arguments)))


@pytest.mark.parametrize("workers", BACKENDS, indirect=True)
def test_a_worker_starts_processes_and_finishes_a_slow_close(workers, tmp_path, caplog):
    start(workers, (tmp_path / "idle", 0, 3.5), (tmp_path / "busy", 0, 3.5))
    workers.submit(0, "start_a_process", [])
    assert answers(workers) == {0: 0}
    workers.submit(1, "sleep", [600 if workers.request.backend == "process" else 0.2])
    workers.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["busy", "idle"]
    assert "Ending" not in caplog.text


@pytest.mark.parametrize("workers", BACKENDS, indirect=True)
def test_a_close_that_hangs_is_ended_with_a_warning(workers, caplog):
    start(workers, (None, 0, 600))
    workers.close_timeout = 0.1
    workers.close()
    assert "1 runner(s) whose envs did not close" in caplog.text


def test_a_freeze_is_noticed_in_a_large_message_either_way(workers, caplog):
    start(workers, (), ())
    workers.submit(0, "pid", [])
    os.kill(answers(workers)[0], signal.SIGSTOP)
    workers.submit(1, "freeze_while_answering", [], timeout=0.5)
    workers.submit(0, "pid", [bytes(2**22)], timeout=0.5)
    assert [failure.lost for failure in answers(workers).values()] == [
        "hung for more than 0.5 s"
    ] * 2
    workers.close()
    assert "Ending 2 unresponsive runner(s)" in caplog.text


def test_a_start_that_hangs_is_reported_with_its_place(workers):
    workers.start({0: (Tenant, (None, 600))}, timeout=3)
    (failure,) = answers(workers).values()
    assert failure.hung and "time.sleep(seconds_to_make)" in failure.trace
