#!/bin/sh
cat /app/logs/* | grep -c '^ERROR ' >/app/count
