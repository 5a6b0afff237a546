#!/bin/bash
set -e
cp /solution/counters.py /app/
python3 /app/counters.py >/app/counters.log 2>&1 </dev/null &
until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do
	kill -0 $!
	sleep 0.02
done
