#!/usr/bin/env bash
# ./bazelw run //:demo
# Four ranks train, one crashes, the report appears, and the job restarts and finishes.
set -euo pipefail

rankwatch=$PWD/dist/bin/rankwatch
trainer=$PWD/examples/embedding_crash
cd "${BUILD_WORKING_DIRECTORY:-.}"

echo '$ rankwatch run -n 4 --max-restarts 1 ./embedding_crash' >&2
exec "$rankwatch" run -n 4 --max-restarts 1 "$trainer"
