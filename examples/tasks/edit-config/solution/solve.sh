#!/bin/sh
sed -i '/^\[cache\]/,/^$/ s/^port = .*/port = 6380/' server.ini
