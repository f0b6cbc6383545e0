#!/bin/sh
python3 - <<'END'
import collections, csv, json

totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    if row["status"] != "refunded":
        totals[row["customer"]] += int(row["amount"])
json.dump(totals, open("totals.json", "w"))
END
