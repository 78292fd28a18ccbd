#!/bin/sh
# Installs, with apt, the system packages that are missing. An argument adds those of some tests.
set -eu
python=${PYTHON:-python3}
missing=
need() {
  package=$1
  shift
  "$@" >/dev/null 2>&1 || missing="$missing $package"
}
has_header() { echo "#include <$1>" | cc -E -; }

need build-essential has_header stdio.h
need python3-venv "$python" -c 'import ensurepip'
need python3-dev "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
if [ "${1:-}" = test ]; then
  need g++ c++ --version
  need pkg-config pkg-config --version
  need libcmocka-dev has_header cmocka.h
fi
if [ "${1:-}" = arm ]; then
  need gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc --version
  need libc6-dev-arm64-cross sh -c 'echo "#include <stdio.h>" | aarch64-linux-gnu-gcc -E -'
  need qemu-user qemu-aarch64 --version
fi
if [ "${1:-}" = browser ]; then
  need chromium-headless-shell chromium-headless-shell --version
fi
if [ "${1:-}" = fuzz ]; then
  need clang clang --version
  need libclang-rt-dev sh -c 'ls "$(clang --print-runtime-dir)"/libclang_rt.fuzzer*'
fi
[ -n "$missing" ] || exit 0

echo "pliant needs these packages, by their Debian names:$missing"
command -v apt-get >/dev/null || exit 1
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get update
# shellcheck disable=SC2086
$as_root apt-get install -y --no-install-recommends $missing
