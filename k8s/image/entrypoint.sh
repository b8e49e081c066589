#!/usr/bin/env bash
# Prepares a container whose only writable folder is /tmp, and becomes the given command.

ascend=/usr/local/Ascend/ascend-toolkit/set_env.sh
if [[ -r $ascend ]]; then
    # shellcheck source=/dev/null
    source "$ascend"
fi

# numba loads compiled kernels only from a folder that it can write to.
export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-${TMPDIR:-/tmp}/kernels}
if ! { mkdir -p "$NUMBA_CACHE_DIR" && cp -R "$(dirname "$0")/kernels/." "$NUMBA_CACHE_DIR"; }; then
    echo "error: Cannot write $NUMBA_CACHE_DIR. Mount an empty volume at /tmp, as with: docker run --tmpfs /tmp" >&2
    exit 2
fi
exec "$@"
