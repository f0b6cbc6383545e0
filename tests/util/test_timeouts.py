import subprocess
import sys

SLEEPS = """
import threading, time
from rollyard.util.timeouts import CallTimeout, with_watchdog

first = threading.Thread(target=with_watchdog, args=(int, 1))
first.start()
first.join()
try:
    with_watchdog(lambda: time.sleep(600), 0.1)
except CallTimeout:
    print("woken")
"""


def test_a_sleep_is_ended_also_if_another_thread_was_watched_first():
    done = subprocess.run([sys.executable, "-c", SLEEPS], capture_output=True, timeout=60)
    assert done.stdout == b"woken\n"
