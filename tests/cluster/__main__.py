"""python -m tests.cluster [TASKS]: run the scenario on a real Ray cluster. It is no part of the default test run."""

import sys

from tests.cluster.namespace import can_isolate, isolated

if not can_isolate():
    print("Skipped: no network namespace can be made here, and Ray is never started outside one.")
    sys.exit()
sys.exit(isolated("tests.cluster.scenario", *sys.argv[1:] or [40]))
