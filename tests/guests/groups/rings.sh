# shellcheck shell=bash disable=SC2154,SC2034
# One host in pool staging and two in the default pool, which follows it, against a mirror that moves.

# As from an admin's machine. These commands touch no host.
admin() { "$run/unpacked/usr/bin/host-upgrader" --root "$run/laptop" --kubeconfig "$run/admin.conf" "$@"; }
on_followers() { for node in "$two" "$three"; do "$@"; done; }
follow() { printf '%s\n' 'rollout.follows = "staging"' "$@" | admin policy set - >/dev/null; }

begin_rings() {
  dpkg-deb --extract "$deb" "$run/unpacked"
  admin manifest --pool staging | kubectl apply -f - >/dev/null
  begin_rounds
  on "$one" put /etc/host-upgrader.d/zz.toml <<<$'rollout.pool = "staging"\nrollout.soak = "0s"'
  on "$one" guest systemctl reload host-upgrader
  retry 30 says '1 of 1 up to date' admin status --pool staging
  follow 'rollout.follow-delay = "2d"' 'rollout.soak = "0s"' 'update.splay = "2s"'
  retry 30 says '2 of 2 nodes .* run it' admin policy
}

followers_download_what_staging_has_finished_and_wait_for_the_delay() {
  publish helper 1
  publish a 2 helper
  publish rare 2
  on "$one" takes_a_turn
  on_followers shows 'Waiting \(packages a, helper\).*rollout.follow-delay to end'
  on "$three" shows 'holds back rare 2(-1)?, which no node of the followed pool has'
  retry 30 says '"a [^ ]+ 2(-1)?",' admin export --pool staging
}

they_take_exactly_those_versions_after_the_mirror_has_moved() {
  admin pause --pool staging >/dev/null
  publish helper 2
  publish a 3 helper
  drop a 2
  drop helper 1
  on_all look
  follow 'rollout.soak = "0s"' 'update.splay = "2s"'
  on_followers retry 90 has a 2
  on_followers has helper 1
  on_followers shows 'Idle.*rollout.follows holds back a 3'
  on "$three" has rare 1
}

a_package_that_staging_lacks_can_be_approved_by_hand() {
  local line='rare noarch 2-1'
  [[ $manager != apt ]] || line="rare $(dpkg --print-architecture) 2"
  printf 'version = 1\npool = "by-hand"\n[[round]]\nname = "rare"\nfinished = 2020-01-01T00:00:00Z\npackages = ["%s"]\n' "$line" |
    admin approve - >/dev/null
  on "$three" retry 90 has rare 2
}

an_emergency_takes_one_fix_with_what_it_needs_through_a_freeze_and_nothing_else() {
  local freeze='window = { timezone = "UTC", deny = ["2000-01-01..2100-01-01"] }' needs='helper (>= 2)'
  [[ $manager == apt ]] || needs='helper >= 2'
  follow "$freeze" 'rollout.follow-delay = "2d"' 'update.min-age = "2d"' 'update.splay = "2s"'
  admin policy set - --pool staging <<<"$freeze" >/dev/null
  retry 30 says '1 of 1 nodes .* run it' admin policy --pool staging
  admin resume --pool staging >/dev/null
  publish a 4 "$needs"
  publish b 4
  says 'Waived, only for a ' admin expedite --all-pools --until 1h --reason CVE-1 --package a
  on_all retry 120 has a 4
  on_all has helper 2
  on "$one" shows 'Waiting \(packages b\).*the window'
  on_all has b 1
  on "$two" retry 30 says 'packages a, helper \(expedited: CVE-1\)' guest host-upgrader history
}

check_rings() {
  begin_rings
  check followers_download_what_staging_has_finished_and_wait_for_the_delay
  check they_take_exactly_those_versions_after_the_mirror_has_moved
  check a_package_that_staging_lacks_can_be_approved_by_hand
  check an_emergency_takes_one_fix_with_what_it_needs_through_a_freeze_and_nothing_else
  kubectl --namespace host-upgrader delete configmap default default.orders staging staging.orders >/dev/null
  kubectl --namespace host-upgrader delete lease staging >/dev/null
}

test_apt-rings() { manager=apt mirror='' check_rings; }
test_dnf-rings() { manager=dnf mirror='' check_rings; }
test_dnf5-rings() { manager=dnf5 mirror='' on_sid check_rings; }
