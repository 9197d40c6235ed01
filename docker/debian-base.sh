#!/bin/sh
# Build a base image from Debian's packages, with no registry. It needs mmdebstrap.
# Usage: docker/debian-base.sh [TAG]   then   export FACEJOB_BASE_IMAGE=TAG
set -eu
tag="${1:-facejob-base:debian}"
archive="$(mktemp -d)/base.tar"
trap 'rm -rf "$(dirname "$archive")"' EXIT

mmdebstrap --quiet --variant=apt --include=python3,python3-pip,ca-certificates \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    bookworm "$archive" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
docker import --change 'ENV LANG=C.UTF-8 PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    "$archive" "$tag"
