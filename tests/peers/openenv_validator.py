"""Runs OpenEnv's real runtime validator, which asks only the address that it is given: URL."""

import json
import os
import sys

from openenv.cli._validation import validate_running_environment

os.environ["no_proxy"] = "*"
print(json.dumps(validate_running_environment(sys.argv[1], timeout_s=60)))
