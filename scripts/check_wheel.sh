#!/usr/bin/env bash
# Build the wheel, install it as a tool, and train with it outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.tools/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export UV_TOOL_DIR=$scratch/tools UV_TOOL_BIN_DIR=$scratch/bin GANNTK_CACHE=$scratch/cache

"$uv" build --quiet --wheel --out-dir dist "$root"
"$uv" tool install --quiet --python "$root/.venv/bin/python" --excludes "$root/excludes.txt" \
    --constraints "$root/constraints.txt" dist/*.whl
bin/ganntk train --config paper-mnist --data fashion-2048 --set data.limit=8 --count 4 --steps 2 --out run
test -s run/report.html
test -s run/images/00003.png
