#!/bin/bash
cp /solution/prune.sh /app/
