"""Tasks in other processes and on other machines, as actors of a Ray cluster.

    server     tf.distribute.Server; client: the set of tasks that this process is connected to
    device     a task as a device; worker: its actor; wire: what passes between them
    scheduler  the queue of a ClusterCoordinator; per_worker: values that each worker makes
    runtime    entering a Ray cluster, named actors, and waits that end when a task dies
    node       starting Ray's processes; keeper: ending them
    network    addresses, time limits and the token

`server`, `keeper` and `network` can be imported without the extra `ray`.
"""

from importlib.util import find_spec


def require_ray() -> None:
    if find_spec("ray") is None:
        raise ImportError('A cluster runs on Ray. Install it with: pip install "headrace[ray]"')
