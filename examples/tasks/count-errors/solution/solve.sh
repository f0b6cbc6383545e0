#!/bin/sh
awk '$2 == "ERROR" { count[$3]++ } END { for (name in count) print name, count[name] }' app.log |
    sort > errors.txt
