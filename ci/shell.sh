# shellcheck shell=bash
# How every script here starts: strict, at the top of the checkout, able to find nginx.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Debian leaves /usr/sbin off a user's PATH, and rustup's folder is on it only in new shells.
PATH=$PATH:/usr/sbin:${CARGO_HOME:-${HOME:-}/.cargo}/bin

say() { printf '%s\n' "$@" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }
