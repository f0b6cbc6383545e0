#!/bin/sh
cd notes
for name in *; do
    new=$(echo "$name" | tr 'A-Z_' 'a-z-')
    [ "$name" = "$new" ] || mv "$name" "$new"
done
