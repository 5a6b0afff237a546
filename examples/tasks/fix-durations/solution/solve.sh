#!/bin/bash
set -e
text=$(</app/durations.py)
text=${text/'m|s|ms'/'ms|m|s'}
printf '%s\n' "${text/re.match/re.fullmatch}" >/app/durations.py
