# shellcheck shell=bash disable=SC2154
# The page's policy, with the real cosign and Trivy. Only loopback is reached without the proxy, which is not there.
export COSIGN_PASSWORD='' HTTPS_PROXY=127.0.0.1:0 HTTP_PROXY=127.0.0.1:0
policy=/etc/sandlot/images.yaml
mkdir -p bin "${policy%/*}"
echo "$config" >"$policy"

cosign() { "$real_cosign" "$@"; }

# Trivy finds secrets with no database, and vulnerabilities only with one.
cat >bin/trivy <<-END
	#!$BASH
	exec '$real_trivy' "\${@/#vuln/secret}" --skip-db-update --skip-version-check --disable-telemetry --cache-dir '$PWD/trivy'
END
chmod +x bin/trivy
full_path=$PWD/bin:$full_path

trust_key() { cp cosign.pub "${policy%/*}"; }

# Cosign takes long to make one.
trust_new_key() { openssl genpkey -algorithm ed25519 | openssl pkey -pubout -out "${policy%/*}/cosign.pub"; }

enforce() { sandlot serve --pool 0 --image-policy "$policy"; }

# Usage: refuses CODE IMAGE
refuses() { [[ $(sandlot create --json --image "$2" 2>&1) == *\"$1\"* ]]; }
