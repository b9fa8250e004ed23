"""A Dask scheduler and workers as processes on the loopback address, for tests and benchmarks."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

DASK = str(Path(sys.executable).with_name("dask"))
# Without a dashboard address they serve HTTP on every interface, even with --no-dashboard.
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", []
        self._start("scheduler", "--port", "0")

    def add_worker(self, **environment):
        return self._start("worker", "--nthreads", "1", "--no-nanny", OPENBLAS_NUM_THREADS="1", **environment)

    def wait_for(self, n_workers):
        with Client(scheduler_file=self.file, timeout=60) as client:
            client.wait_for_workers(n_workers, timeout=60)

    def _start(self, *arguments, **environment):
        command = [DASK, *arguments, *LOOPBACK, "--scheduler-file", self.file]
        process = subprocess.Popen(
            command, cwd=self.folder, env=os.environ | environment, stderr=subprocess.DEVNULL
        )
        self.processes.append(process)
        return process


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
