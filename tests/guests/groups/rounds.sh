# shellcheck shell=bash disable=SC2154
# Rounds on three hosts whose packages differ, against a fourth guest's mirror, which moves meanwhile.

on() { node=$1 "${@:2}"; }
on_all() { for node in "$one" "$two" "$three"; do "$@"; done; }
drop() { on "$mirror" guest repository drop "$@"; }
ask_check() { guest host-upgrader check >/dev/null; }
record() { kubectl --namespace host-upgrader get lease default --output 'jsonpath={.metadata.annotations.host-upgrader/record}'; }

has_no_holder() { [[ -z $(holders) ]]; }

# Time passes only when the test says so: every soak then passed a day ago.
end_soaks() {
  local past node=$mirror
  past=$(date -u -d '1 day ago' +%FT%TZ)
  retry 60 has_no_holder
  kubectl --namespace host-upgrader annotate --overwrite lease default \
    "host-upgrader/record=$(record | guest jq -c ".proven[] |= (.first = \"$past\" | .soaked = \"$past\" | del(.soaks))")" >/dev/null
}

begin_rounds() {
  local name
  new_guest
  mirror=$node
  serve_repositories
  for name in a b rare; do publish $name 1; done
  [[ $manager != apt ]] || publish_deb updates a 1
  for name in one two three; do
    new_guest
    printf -v $name %s "$node"
    use_mirror
    start_with a b
    configure "update.source = \"${manager%5}\"" 'rollout.soak = "1h"' 'rollout.max-unavailable = 3' 'rollout.tolerate-down = 99'
  done
  start_with rare
  [[ $manager != apt ]] || on "$two" guest dpkg --remove unattended-upgrades >/dev/null
  on_all guest systemctl --quiet enable --now host-upgrader
  on_all shows 'Idle: up to date'
}

the_rest_download_what_the_first_node_installs_without_being_asked() {
  publish helper 1
  publish a 2 helper
  on "$one" takes_a_turn
  for node in "$two" "$three"; do
    shows 'Waiting \(packages a, helper\).*to soak until'
    says '/a[-_]2' guest find /var/cache/host-upgrader/kept
  done
  retry 30 says "Round: +a 2(-1)?, helper 1(-1)?: verified on node$one without a reboot, and its soak ends .*; 1 of 3 nodes have it" guest host-upgrader status
  says "Round: a 2(-1)?, helper 1(-1)?: verified on node$one" guest host-upgrader plan
}

a_version_that_replaces_it_on_the_mirror_reaches_nobody_during_the_soak() {
  publish helper 2
  publish a 3 helper
  drop a 2
  drop helper 1
  on_all look
  on_all guest systemctl restart host-upgrader
  on "$one" shows 'the round under way holds back a 3'
  for node in "$two" "$three"; do
    shows 'Waiting \(packages a, helper\).*to soak until'
    has a 1
  done
}

a_host_is_first_on_a_package_that_only_it_has_and_leaves_the_round_alone() {
  node=$three
  publish rare 2
  takes_a_turn
  has rare 2
  has a 1
}

after_the_soak_the_rest_get_exactly_that_round_and_the_next_has_a_first_node() {
  local firsts=0
  on "$mirror" guest systemctl stop mirror
  on "$one" guest host-upgrader pause --node >/dev/null
  end_soaks
  for node in "$two" "$three"; do
    retry 90 says '^a 1(-1)? 2' changes
    says '^helper null 1' changes
  done
  on "$mirror" guest systemctl start mirror
  on "$one" guest host-upgrader resume --node >/dev/null
  on_all ask_check
  retry 90 says 'Round: +a 3.*soak ends' guest host-upgrader status
  on_all shows 'to soak until|Idle: up to date'
  for node in "$one" "$two" "$three"; do if has a 3; then firsts=$((firsts + 1)); fi; done
  ((firsts == 1))
  end_soaks
  on_all retry 90 has a 3
  on_all shows 'Idle: up to date'
  retry 30 says 'Round: +a 3.*proven by .*3 of 3 nodes have it' guest host-upgrader status
  [[ -z $(guest ls /var/cache/host-upgrader/kept) ]]
}

a_proven_version_that_has_left_the_mirror_is_named() {
  on "$three" guest systemctl stop host-upgrader
  publish b 2
  on "$one" takes_a_turn
  on "$two" shows 'to soak until'
  publish b 3
  drop b 2
  on "$three" guest host-upgrader pause --node >/dev/null
  end_soaks
  on "$three" guest systemctl start host-upgrader
  on "$three" shows 'packages b\).*paused.*the proven b 2(-1)? has left the mirror'
  on "$two" retry 90 says '^b 1(-1)? 2' changes
  on "$three" guest host-upgrader resume --node >/dev/null
  retry 90 says 'Round: +b 3.*soak ends' guest host-upgrader status
  end_soaks
  on_all retry 90 has b 3
  on_all shows 'Idle: up to date'
}

a_set_that_failed_on_its_first_node_reaches_no_other_after_resume() {
  local refusal='exit 1'
  [[ $manager == apt ]] || refusal='error("no")'
  PREINST=$refusal publish a 4
  publish b 4
  publish rare 4
  on "$one" ask_check
  on "$one" shows 'Failed'
  on "$one" guest host-upgrader resume >/dev/null
  on "$two" shows "Waiting \(packages a, b\).*failed on node$one"
  on "$three" retry 90 has rare 4
  on "$three" shows "failed on node$one"
  for node in "$two" "$three"; do has b 3; done
}

a_damaged_list_is_named_and_lets_nothing_new_through() {
  local id
  node=$two
  id=$(record | grep -o '"failed":\[{"release":"[^"]*' | grep -o 'packages-.*')
  kubectl --namespace host-upgrader patch configmap default.rounds --patch "{\"data\": {\"$id\": \"--purge any 1\"}}" >/dev/null
  guest systemctl stop host-upgrader
  publish b 5
  guest sh -c 'jq -c ".last_look = null" /var/lib/host-upgrader/state.json >/root/state && cp /root/state /var/lib/host-upgrader/state.json'
  [[ $manager != apt ]] || guest apt-get -qq update
  guest systemctl start host-upgrader
  shows 'packages a, b failed, and its list cannot be read: it is damaged'
  has b 3
}

# The first node's sources and scope are wider. To the others that is the same as a forged proof.
a_proof_gives_no_host_what_its_own_sources_and_scope_would_not() {
  on_all guest systemctl stop host-upgrader
  forget_rounds
  drop a 4
  node=$one
  configure 'packages.scope = "all"'
  on "$mirror" publish_deb updates a 6
  on "$two" guest sh -c "printf 'Package: b\nPin: version *\nPin-Priority: -1\n' >/etc/apt/preferences.d/b"
  on_all guest sh -c 'dpkg --configure -a && systemctl start host-upgrader && host-upgrader check' >/dev/null
  on "$one" retry 90 has a 6
  retry 90 says 'a 6.*(soak ends|proven by)' guest host-upgrader status
  end_soaks
  on "$three" retry 90 has b 5
  for node in "$two" "$three"; do look; done
  on "$three" shows 'Idle: up to date'
  on "$two" shows "Idle: waiting .*: a pin in apt's preferences holds back b 5\$"
  for node in "$two" "$three"; do has a 3; done
  on "$two" has b 3
}

a_mirror_with_a_bad_signature_or_none_of_the_files_is_named() {
  node=$three
  on "$mirror" put /srv/security/InRelease <<<$'-----BEGIN PGP SIGNED MESSAGE-----\n\nSuite: security'
  ask_check
  shows 'the check for updates failed: apt-get update'
  on "$mirror" guest rm /srv/security/InRelease
  publish rare 7
  on "$mirror" guest rm /srv/security/rare_7_all.deb
  ask_check
  shows 'Idle; the check for updates failed: downloading packages.*404'
}

a_mirror_that_hangs_and_a_full_cache_are_named() {
  node=$three
  publish rare 8
  put /etc/apt/apt.conf.d/62lab <<<'Acquire::http::Timeout "2"; Acquire::Retries "0";'
  on "$mirror" guest systemctl kill --signal STOP mirror
  ask_check
  shows 'the check for updates failed: apt-get update'
  on "$mirror" guest systemctl kill --signal CONT mirror
  guest sh -c 'mount -t tmpfs -o size=64k full /var/cache/apt/archives; cat /dev/zero >/var/cache/apt/archives/filler 2>/dev/null || true'
  ask_check
  shows 'Idle; the check for updates failed: downloading packages.*(space|write)'
  guest umount /var/cache/apt/archives
  takes_a_turn
  has rare 8
}

check_rounds() {
  begin_rounds
  check the_rest_download_what_the_first_node_installs_without_being_asked
  check a_version_that_replaces_it_on_the_mirror_reaches_nobody_during_the_soak
  check a_host_is_first_on_a_package_that_only_it_has_and_leaves_the_round_alone
  check after_the_soak_the_rest_get_exactly_that_round_and_the_next_has_a_first_node
  check a_proven_version_that_has_left_the_mirror_is_named
  check a_set_that_failed_on_its_first_node_reaches_no_other_after_resume
}

test_apt-rounds() {
  local manager=apt mirror one two three
  check_rounds
  check a_damaged_list_is_named_and_lets_nothing_new_through
  check a_proof_gives_no_host_what_its_own_sources_and_scope_would_not
  check a_mirror_with_a_bad_signature_or_none_of_the_files_is_named
  check a_mirror_that_hangs_and_a_full_cache_are_named
}

test_dnf-rounds() { manager=dnf mirror='' check_rounds; }
test_dnf5-rounds() { manager=dnf5 mirror='' on_sid check_rounds; }

# Not among the default groups: it measures, and takes minutes.
test_large() {
  local manager=apt mirror one two three
  begin_rounds
  on "$three" guest systemctl stop host-upgrader
  # shellcheck disable=SC2016
  on "$mirror" guest sh -ec 'cd /root && mkdir -p p/DEBIAN && for n in $(seq 2000); do
    printf "Package: liblarge-example-$n\nVersion: 1:2.36.1-9+deb12u2\nArchitecture: all\nMaintainer: Lab\nDescription: Lab\n" >p/DEBIAN/control
    dpkg-deb -Znone --build p /srv/security/large$n.deb; done >/dev/null; repository index security'
  for node in "$one" "$two"; do
    put /etc/dpkg/dpkg.cfg.d/lab <<<force-unsafe-io
    # shellcheck disable=SC2016
    guest sh -ec 'for n in $(seq 2000); do : >/var/lib/dpkg/info/liblarge-example-$n.list; : >/var/lib/dpkg/info/liblarge-example-$n.md5sums
      printf "Package: liblarge-example-$n\nStatus: install ok installed\nVersion: 1:2.36.1-9+deb12u1\nArchitecture: all\nMaintainer: Lab\nDescription: Lab\n\n"
      done >/root/more; cat /root/more >>/var/lib/dpkg/status'
  done
  on "$one" ask_check
  on "$one" retry 900 has_had_turns 1
  on "$two" shows 'and 1997 more\).*to soak until'
  end_soaks
  on "$two" retry 900 has_had_turns 1
  on "$two" has liblarge-example-2000 1:2.36.1-9+deb12u2
  echo "Lease: $(kubectl get --raw /apis/coordination.k8s.io/v1/namespaces/host-upgrader/leases/default | wc -c) bytes"
  for node in "$one" "$two"; do echo "node$node: $(guest grep VmHWM "/proc/$(unit MainPID)/status")"; done
}
