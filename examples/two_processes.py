"""One lasso path on rows that two processes hold between them.

Run with no arguments, it launches both on this machine. On a cluster, start it on each machine with
the first machine's address and its own number: `python two_processes.py HOST:PORT NUMBER`.
"""

import socket
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxreg
from jaxreg import plot
from jaxreg.penalties import L1


def own_rows(number):
    random = np.random.default_rng(number)
    X = random.normal(size=(5000, 12)) + number
    return X, X[:, :3] @ [2, -1, 0.5] + random.normal(size=5000)


def work(address, number):
    jax.distributed.initialize(address, 2, number, coordinator_bind_address=address)
    by_rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))
    X, y = (jax.make_array_from_process_local_data(by_rows, part) for part in own_rows(number))
    path = jax.device_get(jaxreg.path(X, y, penalty=L1()))  # every process gets all of it
    if number == 0:
        np.save("two_processes.npy", path.coef)
        plot.path(path, labels=3).figure.savefig("two_processes.png", dpi=130)


def launch():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, str(n)]) for n in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    X, y = map(np.concatenate, zip(own_rows(0), own_rows(1), strict=True))
    assert np.allclose(
        np.load("two_processes.npy"), jaxreg.path(X, y, penalty=L1()).coef, atol=1e-3
    )


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2])) if len(sys.argv) == 3 else launch()
