#!/bin/sh
sha256sum reports/* | sort | awk 'seen[$1]++ { print $2 }' | xargs rm
