# shellcheck shell=bash disable=SC2154,SC2034
# The signed repositories, as apt and dnf use them.

# serve_release PACKAGE...: signs them, and puts both repositories on the guest's web server.
serve_release() {
  rm -rf "$run/release"
  install -D -t "$run/release" "$@"
  SIGNING_KEY=Lab "$project/packaging/repositories.sh" "$run/release" 2>/dev/null
  guest rm -rf /srv/apt /srv/dnf
  tar -C "$run/release" -c apt dnf | guest tar -C /srv -x --touch
}

apt_installs_and_upgrades_it_and_refuses_another_key() {
  serve_release "$deb" "$packages"/*.x86_64.rpm
  put /etc/apt/sources.list <<<'deb [signed-by=/etc/apt/keyrings/host-upgrader.asc] http://127.0.0.1:8080/apt ./'
  put /etc/apt/keyrings/host-upgrader.asc </dev/null
  says 'is not signed' guest apt-get update
  guest sh -ec 'cp /srv/apt/host-upgrader.asc /etc/apt/keyrings; apt-get -qq update; apt-get -qq install host-upgrader' >/dev/null 2>&1
  says '^host-upgrader [0-9]' guest host-upgrader --version
  serve_release "$(next_deb)" "$packages"/*.x86_64.rpm
  guest sh -ec 'apt-get -qq update; apt-get -qq upgrade' >/dev/null 2>&1
  says '\+next$' deb_version host-upgrader
  guest dpkg --purge host-upgrader >/dev/null 2>&1
}

# Debian's own libc and systemd are not in the RPM database, and an empty package plays the release before.
dnf_installs_and_upgrades_it() {
  local needs
  needs=$(rpm --dbpath "$run/rpmdb" --query --requires --package "$packages"/*.x86_64.rpm | grep -Ev '^(rpmlib|config)' | sed 's/>=/=/; s/^/Provides: /')
  guest env "FIELDS=$needs" repository rpm bugfix system 1
  publish_rpm bugfix host-upgrader 0.0.1
  use_rpm_repository http://127.0.0.1:8080
  printf '%s\n' '[ours]' 'baseurl=http://127.0.0.1:8080/dnf' 'gpgcheck=1' 'repo_gpgcheck=1' \
    'gpgkey=http://127.0.0.1:8080/dnf/host-upgrader.asc' | put /etc/yum.repos.d/host-upgrader.repo
  guest dnf --quiet --assumeyes install host-upgrader >/dev/null 2>&1
  says '^host-upgrader [0-9]' guest host-upgrader --version
  guest sh -ec 'rpm --erase host-upgrader; rpm --install /srv/rpm/host-upgrader-*; dnf --quiet --assumeyes upgrade' >/dev/null 2>&1
  says '^host-upgrader [0-9]' guest host-upgrader --version
  says 'Key ID' guest rpm --query --info host-upgrader
}

test_repositories() {
  local -x GNUPGHOME=$run/gnupg
  mkdir -m 700 "$GNUPGHOME"
  gpg --batch --quiet --passphrase '' --quick-generate-key Lab rsa2048 sign 2>/dev/null
  new_guest
  serve_repositories
  check apt_installs_and_upgrades_it_and_refuses_another_key
  check dnf_installs_and_upgrades_it
  gpgconf --kill gpg-agent
}
