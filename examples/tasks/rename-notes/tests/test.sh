#!/bin/sh
grep -r . notes | sort > /tmp/got.txt
if diff /tests/expected.txt /tmp/got.txt; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
