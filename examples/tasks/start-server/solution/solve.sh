#!/bin/sh
python3 -m http.server 8000 --bind 127.0.0.1 --directory site > /dev/null 2>&1 &
until python3 -c 'import socket; socket.create_connection(("127.0.0.1", 8000))' 2> /dev/null; do
    sleep 0.1
done
