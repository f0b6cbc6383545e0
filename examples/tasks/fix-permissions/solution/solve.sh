#!/bin/sh
chmod 755 deploy.sh
chmod 600 private.conf
