#!/bin/sh
# Installs what a napari window, real or virtual, needs on Debian and Ubuntu. Does nothing if it is all there.
set -eu
packages="xvfb xauth libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 fontconfig fonts-dejavu-core
libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"

if ! command -v apt-get >/dev/null; then
    [ "$(uname)" != Linux ] || echo "If napari does not start, install your system's equivalents of:" $packages
    exit 0
fi
if apt-get install --simulate --no-upgrade $packages >/dev/null 2>&1 &&
    ! apt-get install --simulate --no-upgrade $packages | grep -q '^Inst'; then
    exit 0
fi
[ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-upgrade $packages
