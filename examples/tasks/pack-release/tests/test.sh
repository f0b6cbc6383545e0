#!/bin/sh
tar -tzf release.tar.gz | sed 's|^\./||' | grep -v '/$' | sort > /tmp/got.txt
if diff /tests/expected.txt /tmp/got.txt; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
