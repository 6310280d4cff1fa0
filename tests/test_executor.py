import math
import os
from pathlib import Path

import pytest

import hwloop
from hwloop import Executor


def test_processes_keep_the_order_report_progress_and_raise_the_tasks_error():
    seen = []
    assert Executor(jobs=2).map(math.factorial, range(6), lambda *done: seen.append(done)) == [1, 1, 2, 6, 24, 120]
    assert seen == [(done, 6) for done in range(1, 7)]
    with pytest.raises(ValueError, match="negative"):
        Executor(jobs=2).map(math.factorial, [3, -1])
    with pytest.raises(hwloop.RunError, match="worker process died"):
        Executor(jobs=2).map(os._exit, [1, 1])


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 10**6}, {"jobs": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_a_wrong_choice_is_refused(options):
    with pytest.raises(hwloop.InputError, match="`jobs`"):
        Executor(**options)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_numbers_as_one_process_also_when_a_worker_is_killed(cli, cluster):
    import psutil

    cli("capture sim-awgn --frames 4 --seed 1 --sweep channel.ebn0_db=2:9:1 --out run.h5")
    address, killed = cluster.scheduler_address, []
    for line in ("ber sim-thz --bits 2 --scheme qam --ebn0 0,1 --seed 1 --json", "evaluate run.h5 --json"):
        assert cli(f"{line} --scheduler {address}") == cli(line)

    def kill_a_worker(done, total):
        if not killed:
            killed.append(psutil.Process(cluster.workers[0].pid))
            killed[0].kill()

    survived = hwloop.evaluate([Path("run.h5")], executor=Executor(scheduler=address), progress=kill_a_worker)
    assert killed
    assert survived.to_json() == cli("evaluate run.h5 --json")
