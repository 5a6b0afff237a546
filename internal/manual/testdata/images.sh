# shellcheck shell=bash
# Stand-ins for the public images that examples name: this machine's programs, and a project to make.
id=$(sandlot create)
sandlot exec "$id" -c 'mkdir -p /work/out /work/old /tests && echo 42 >/tests/expected && ln -sf /usr/bin/python3 /usr/local/bin/python
echo "test: ; true" | tee Makefile /work/Makefile && echo true >setup.sh && chmod +x setup.sh'
sandlot snapshot create "$id" --name stand-in
for name in debian:12 python:3.12 python:3.13; do sandlot snapshot tag stand-in $name; done
