#!/bin/bash
exec python3 /solution/totals.py
