# Beneath node: go the flags of `sandlot serve`, without their dashes.
# After a change: sudo sandlot config && sudo systemctl restart sandlot
version: 1

node:
  # listen: 127.0.0.1:7070
  # data: /var/lib/sandlot
  # pool: 16
  # volume-root: ["/srv/datasets:ro"]
