#!/usr/bin/env bash
# repositories.sh DIRECTORY: makes an apt and a dnf repository of the packages there, in apt/ and dnf/ below it.
# SIGNING_KEY names a key of gpg's to sign both with. Its public half is then host-upgrader.asc in each.
set -euo pipefail
. "$(dirname "$0")/tools.sh"
need apt-ftparchive:apt-utils:apt createrepo_c:createrepo-c:createrepo_c
[[ -z ${SIGNING_KEY:-} ]] || need gpg:gnupg:gnupg2 rpmsign:rpm:rpm-sign
cd "$1"
rm -rf apt dnf
mkdir apt dnf
cp ./*.deb apt
cp ./*.rpm dnf
sign() { gpg --batch --local-user "$SIGNING_KEY" --armor "$@"; }

(cd apt && apt-ftparchive packages . >Packages)
release=$(cd apt && apt-ftparchive -o=APT::FTPArchive::Release::{Origin,Label}=host-upgrader release .)
echo "$release" >apt/Release
[[ -z ${SIGNING_KEY:-} ]] || rpmsign --define "_gpg_name $SIGNING_KEY" --define "__gpg $(command -v gpg)" --addsign dnf/*.rpm >/dev/null
createrepo_c --quiet dnf
if [[ -n ${SIGNING_KEY:-} ]]; then
  sign --clearsign --output apt/InRelease apt/Release
  sign --detach-sign dnf/repodata/repomd.xml
  gpg --armor --export "$SIGNING_KEY" | tee apt/host-upgrader.asc >dnf/host-upgrader.asc
fi
