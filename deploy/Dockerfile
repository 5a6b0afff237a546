# The image of nodes and gateways. `make cluster-image` builds it as sandlot.
# The context is a folder with Linux builds of sandlot and sandlot-guest.
# Debian 13 is the first whose CRIU can save a sandbox. What is installed here is also the image named host.
ARG BASE=debian:13-slim
FROM ${BASE}
ARG PACKAGES="ca-certificates criu runsc xz-utils"
RUN if [ -n "$PACKAGES" ]; then \
      apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
COPY sandlot sandlot-guest /usr/local/bin/
EXPOSE 7070
ENTRYPOINT ["/usr/local/bin/sandlot"]
