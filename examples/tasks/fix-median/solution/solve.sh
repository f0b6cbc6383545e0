#!/bin/sh
cat > stats.py <<'END'
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2
END
