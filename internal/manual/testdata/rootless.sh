# shellcheck shell=bash disable=SC2034,SC2154
# From here on, sandlot is run by an ordinary user, who has no server yet.
program=$user_sandlot PATH=${user_sandlot%/*}:$PATH HOME=$user_home
unset SANDLOT_URL SANDLOT_API_KEY
data_dirs+=("$HOME/.local/state/sandlot")

serve() { stay serve --pool 0 "$@"; }
