# Sourced by the checks that drive a built `viesti`. VIESTI names another binary than the release.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
viesti=$(realpath "${VIESTI:-${CARGO_TARGET_DIR:-target}/release/viesti}")

fail() {
    echo "error: $*" >&2
    exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for $what"
        sleep 0.02
    done
}

# holds JSON FILTER: whether jq finds the filter true. Empty input holds nothing.
holds() {
    [[ $(jq "$2" <<<"$1") == true ]]
}
