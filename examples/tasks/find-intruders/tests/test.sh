#!/bin/bash
if [ "$(sort /app/intruders.txt)" = "$(sort /tests/expected.txt)" ]; then reward=1; else reward=0; fi
echo "$reward" >/logs/verifier/reward.txt
