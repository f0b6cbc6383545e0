"""A real Ray cluster on loopback. `python -m tests.cluster CPUS...` holds it."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.nowhere import NOWHERE

ROOT = Path(__file__).parent.parent


def kept_local(home):
    """The variables under which Ray reaches for nothing beyond this machine.

    Even with its usage reports off, a head node asks the clouds' metadata addresses where it is,
    unless its home folder has a cluster's description.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"{NOWHERE}/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


class Cluster:
    def __init__(self, process, variables):
        self._process, self.variables = process, variables
        self.address = self._answer()

    def kill_last_node(self):
        """With SIGKILL to each of its processes."""
        print(file=self._process.stdin, flush=True)
        assert self._answer() == "killed"

    def _answer(self):
        line = self._process.stdout.readline().strip()
        assert line, "the cluster has ended"
        return line


@contextmanager
def cluster(*cpus):
    """A node for each count. They work in a folder of their own, as on another machine."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        variables = kept_local(home)
        # By default a dead node is noticed after half a minute.
        quick = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, cpus)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=home,
            env=os.environ | variables | quick | {"PYTHONPATH": str(ROOT)},
        )
        try:
            yield Cluster(process, variables)
        finally:
            process.communicate(timeout=60)


def main():
    from ray.cluster_utils import Cluster

    answers, sys.stdout = sys.stdout, sys.stderr
    held = Cluster()
    usual = {"include_dashboard": False, "object_store_memory": 100 << 20}
    try:
        nodes = [held.add_node(num_cpus=int(count), **usual) for count in sys.argv[1:]]
        print(held.address, file=answers, flush=True)
        for _ in sys.stdin:  # It ends when its owner does, however that ends.
            held.remove_node(nodes.pop(), allow_graceful=False)
            print("killed", file=answers, flush=True)
    finally:
        held.shutdown()


if __name__ == "__main__":
    main()
