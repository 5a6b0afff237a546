#!/bin/bash
set -e
shopt -s dotglob
cd -- "$1"
for file in ./*.bak; do
	if [ -f "$file" ]; then stat --printf '%Y %n\0' "$file"; fi
done | sort -znr | tail -zn "+$(($2 + 1))" | while IFS= read -rd '' entry; do
	rm -- "${entry#* }"
done
