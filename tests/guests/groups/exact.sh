# shellcheck shell=bash disable=SC2154,SC2034
# What rounds and rings ask of a package manager, on one host that is its own mirror.

set_policy() { printf '%s\n' 'rollout.soak = "0s"' 'update.splay = "2s"' "$@" | admin policy set - >/dev/null; }

# approve_now ROUND 'NAME VERSION'...
approve_now() {
  local package lines=
  for package in "${@:2}"; do lines+="\"${package/ / noarch }-1\", "; done
  printf 'version = 1\npool = "%s"\n[[round]]\nname = "%s"\nfinished = %s\npackages = [%s]\n' "$1" "$1" "$(date -u +%FT%TZ)" "$lines" |
    admin approve - >/dev/null
}

a_round_is_downloaded_while_it_waits_and_other_fixes_are_left() {
  publish helper 1
  publish a 2 helper
  publish rare 2
  set_policy 'rollout.follows = "approval"' 'rollout.follow-delay = "2d"'
  approve_now first 'a 2' 'helper 1'
  guest systemctl --quiet enable --now host-upgrader
  shows 'Waiting \(packages a, helper\).*rollout.follow-delay to end'
  shows 'holds back rare 2'
  retry 30 says '/a-2' guest find /var/cache/host-upgrader/kept
}

it_is_installed_exactly_after_the_mirror_has_moved_and_gone_down() {
  publish helper 2
  publish a 3 helper
  drop a 2
  drop helper 1
  look
  guest systemctl restart host-upgrader
  shows 'Waiting \(packages a, helper\).*rollout.follow-delay to end'
  guest systemctl stop mirror
  set_policy 'rollout.follows = "approval"'
  retry 120 has_had_turns 1
  has a 2
  has helper 1
  has rare 1
  guest systemctl start mirror
}

a_version_is_installed_though_the_mirror_has_a_newer_one() {
  publish b 2
  publish b 3
  look
  approve_now second 'b 2'
  retry 120 has_had_turns 2
  has b 2
  shows 'Idle.*holds back'
}

one_fix_is_installed_with_the_version_that_it_needs_and_nothing_else() {
  set_policy 'window = { timezone = "UTC", deny = ["2000-01-01..2100-01-01"] }'
  shows 'Waiting.*the window'
  publish a 4 'helper >= 2'
  admin expedite --until 1h --reason CVE-1 --package a >/dev/null
  retry 120 has a 4
  has helper 2
  shows 'Waiting \(packages b, rare\).*the window'
  has b 2
}

check_exact() {
  one_host_with a b rare
  mirror=$node
  configure 'update.source = "dnf"'
  check a_round_is_downloaded_while_it_waits_and_other_fixes_are_left
  check it_is_installed_exactly_after_the_mirror_has_moved_and_gone_down
  check a_version_is_installed_though_the_mirror_has_a_newer_one
  check one_fix_is_installed_with_the_version_that_it_needs_and_nothing_else
  kubectl --namespace host-upgrader delete configmap default default.orders >/dev/null
}

test_dnf-exact() { manager=dnf mirror='' check_exact; }
test_dnf5-exact() { manager=dnf5 mirror='' on_sid check_exact; }
