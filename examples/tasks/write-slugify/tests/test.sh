#!/bin/sh
# Each right line earns a quarter.
right=$(python3 /tests/cases.py | sort -u | grep -c -x -F -f /tests/expected.txt)
echo "{\"reward\": $((right * 25))e-2, \"cases_passed\": $right}" > /logs/verifier/reward.json
