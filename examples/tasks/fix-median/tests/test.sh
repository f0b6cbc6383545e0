#!/bin/sh
# The output is compared, as an exit status of 0 is easily had without doing the task.
python3 /tests/cases.py > /tmp/got.txt
if diff /tests/expected.txt /tmp/got.txt; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
