# shellcheck shell=bash disable=SC2154
# What an admin's machine learns of a host with the real apt or dnf.

before_the_daemon_has_run_plan_shows_the_first_install() {
  CVE=CVE-2027-0001 publish a 2
  [[ $manager != apt ]] || guest apt-get -qq update
  says 'Pending: packages a;' guest host-upgrader plan
}

a_report_names_the_fix_that_a_host_lacks_and_what_it_cannot_know() {
  publish runc-lab 2
  guest systemctl --quiet enable --now host-upgrader
  shows 'Waiting \(packages a\).*paused'
  retry 30 says "node$node .*behind.*lacks a 2" admin report --cve CVE-2027-0001
  retry 30 says "node$node .*lacks runc-lab 2" admin report --package 'runc*'
  retry 30 says "node$node .*unknown: it lacks packages whose CVE ids are unknown" admin report --cve CVE-2020-0001
}

after_its_turn_it_lacks_only_what_is_excluded_and_its_history_is_in_the_cluster() {
  admin resume >/dev/null
  retry 120 says 'upgraded .*\[a 1(-1)? -> 2(-1)?\]' admin history --node "node$node"
  retry 30 says "node$node .*behind.*held back: runc-lab" admin report
  says '"HOST_UPGRADER_RESULT":"upgraded"' journal --output json --grep Finished
}

the_time_that_the_fix_took_is_on_record() {
  local severity=important
  [[ $manager != apt ]] || severity=-
  retry 90 says '"cves":\["CVE-2027-0001"\].*"fixed"' kubectl --namespace host-upgrader get configmap default.fixes.log --output yaml
  says "CVE-2027-0001 +$severity +default +a +[0-9-]+ +[0-9-]+ +0\.0" admin report --since 1d
  says "runc-lab .* open .*node$node" admin report --since 1d
}

a_service_that_the_install_breaks_holds_the_node_by_name() {
  guest sh -ec 'systemd-run --quiet --unit victim sleep infinity; systemd-run --quiet --unit broken-before false'
  POSTINST='systemctl kill --signal KILL victim' publish a 2.1
  admin check --node "node$node" >/dev/null
  shows 'Verifying.*healthy: victim.service has failed'
  guest systemctl restart victim
  retry 120 has_had_turns 2
}

a_failed_install_shows_its_packages_and_its_error_without_a_login() {
  local script='echo "error: the disk is upside down" >&2; exit 1'
  [[ $manager == apt ]] || script='error("the disk is upside down")'
  POSTINST=$script publish a 3
  admin check --node "node$node" >/dev/null
  retry 120 says 'failed .*upside down.*\[a 2(-1|\.1)? -> 3(-1)?\]' admin history --node "node$node"
}

check_report() {
  one_host_with a runc-lab
  configure "update.source = \"${manager%5}\"" 'packages.exclude = ["kubelet", "runc*"]'
  admin pause >/dev/null
  check before_the_daemon_has_run_plan_shows_the_first_install
  check a_report_names_the_fix_that_a_host_lacks_and_what_it_cannot_know
  check after_its_turn_it_lacks_only_what_is_excluded_and_its_history_is_in_the_cluster
  check the_time_that_the_fix_took_is_on_record
  [[ $manager != apt ]] || check a_service_that_the_install_breaks_holds_the_node_by_name
  check a_failed_install_shows_its_packages_and_its_error_without_a_login
}

test_apt-report() { manager=apt mirror='' check_report; }
test_dnf-report() { manager=dnf mirror='' check_report; }
test_dnf5-report() { manager=dnf5 mirror='' on_sid check_report; }
