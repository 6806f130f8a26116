# shellcheck shell=bash disable=SC2154,SC2034
# A benchmark: Debian's own fix to libssl3 on three hosts whose firmware takes 60 s, with this release and the one before.

has_new_libssl() { has_had_turns 1 && says '^Idle: up to date' unit StatusText; }

# time_libssl LABEL [BINARY]
time_libssl() {
  local manager=apt name one two three mirror began reboots=0
  new_guest
  mirror=$node
  serve_repositories
  publish a 1
  publish_deb updates a 1
  for name in one two three; do
    GUEST_FIRMWARE=60 new_guest
    printf -v $name %s "$node"
    use_mirror
    # As on a real host, a login then runs in a session, and not as a part of ssh.service.
    tar -C "$LAB_LIBSSL" -c . | guest sh -ec 'tar -C /root -x --wildcards "./libpam*"; dpkg --install /root/libpam*.deb' >/dev/null 2>&1
    guest pkill -f '^sshd:.root' || true
    await_guest
    [[ -z ${2:-} ]] || put /usr/bin/host-upgrader 755 <"$2"
    configure 'rollout.tolerate-down = 9' 'update.splay = "0s"'
    spawn "kubelet$node" play_kubelet
  done
  on_all guest systemctl --quiet enable --now host-upgrader
  on_all shows 'Idle: up to date'
  tar -C "$LAB_LIBSSL" -c . | on "$mirror" guest sh -ec 'tar -C /srv/security -x --wildcards "./libssl*"; repository index security'
  began=$(uptime_seconds)
  on_all ask_check
  LAB_PAUSE=1 on_all retry 600 has_new_libssl
  began=$(($(uptime_seconds) - began))
  for node in "$one" "$two" "$three"; do
    # A user's session is never restarted.
    says '^$' guest sh -c "grep -ls 'lib\(ssl\|crypto\).*(deleted)' /proc/[0-9]*/maps | sed s/maps/cgroup/ | xargs -r grep -L user.slice"
    reboots=$((reboots + $(guest journalctl --list-boots --quiet | wc -l) - 1))
  done
  echo "$1: libssl3 is in effect on three hosts after $began s and $reboots reboots"
  end_guests
}

test_libssl() {
  time_libssl 'This release'
  time_libssl 'The one before' "$LAB_RELEASED"
}
