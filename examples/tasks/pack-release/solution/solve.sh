#!/bin/sh
find project -type f ! -name '*.tmp' | xargs tar -czf release.tar.gz
