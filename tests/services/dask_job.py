"""A local cluster whose tasks fill a cache in each worker. REPAIRED=1 bounds the cache."""

import os
import time

import dask_tasks
from dask.distributed import Client, LocalCluster

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        end = time.monotonic() + 20
        while time.monotonic() < end:
            client.gather(client.map(dask_tasks.load, [os.urandom(4).hex() for _ in range(4)]))
            time.sleep(0.1)
