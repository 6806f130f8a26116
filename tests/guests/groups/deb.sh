# shellcheck shell=bash disable=SC2154
# The .deb and its unit, from install to purge.

installing_enables_nothing() {
  guest touch /run/reboot-required
  install_deb "$deb"
  [[ $(unit UnitFileState) == disabled && $(unit ActiveState) == inactive ]]
  guest rm /run/reboot-required
  says 'max-unavailable' guest man 5 host-upgrader.toml
  says 'ignore-window' guest man 8 host-upgrader-reboot
  says 'doctor' guest cat /usr/share/bash-completion/completions/host-upgrader
}

the_unit_is_valid_and_hardened() {
  [[ -z $(guest systemd-analyze verify host-upgrader.service 2>&1) ]]
  guest systemd-analyze security --threshold 40 host-upgrader.service | tail -n 1
}

it_starts_without_a_kubelet_and_says_what_it_waits_for() {
  configure 'update.source = "sentinel"'
  guest systemctl --quiet enable --now host-upgrader
  shows "kubelet's credentials"
  join
  shows 'Idle: up to date'
  says 'ok +lease' guest host-upgrader doctor
  says 'Pool default' guest host-upgrader status
}

a_reload_applies_a_good_configuration_and_refuses_a_bad_one() {
  local pid
  pid=$(unit MainPID)
  configure 'update.source = "sentinel"' 'window.alow = []'
  says 'failed' guest systemctl reload host-upgrader
  says 'did you mean "allow"' journal
  # As the exporter's own user would have it.
  guest install -d -o 998 -g 998 -m 775 /var/lib/host-upgrader/exporter
  configure 'update.source = "sentinel"' 'metrics.listen = "127.0.0.1:9877"' 'metrics.textfile = "/var/lib/host-upgrader/exporter/metrics.prom"'
  guest systemctl reload host-upgrader
  retry 30 says 'host_upgrader_phase.*idle.* 1' guest curl --silent http://127.0.0.1:9877/metrics
  guest test -s /var/lib/host-upgrader/exporter/metrics.prom
  [[ $(unit MainPID) == "$pid" ]]
}

the_watchdog_spares_a_live_daemon_and_restarts_a_frozen_one() {
  local pid
  printf '[Service]\nWatchdogSec=3\nRestartSec=0\n' | put /run/systemd/system/host-upgrader.service.d/watchdog.conf
  guest sh -c 'systemctl daemon-reload && systemctl restart host-upgrader'
  pid=$(unit MainPID)
  sleep 7
  [[ $(unit MainPID) == "$pid" ]]
  guest kill -STOP "$pid"
  retry 60 says 'Watchdog timeout' journal
  retry 60 says '^1$' unit NRestarts
  guest sh -c 'rm -r /run/systemd/system/host-upgrader.service.d && systemctl daemon-reload && systemctl restart host-upgrader'
}

a_credential_plugin_works_inside_the_sandbox() {
  guest mkdir -p /root/.cloud
  guest jq -n --arg crt "$(cat "$run/node$node.crt")" --arg key "$(cat "$run/node$node.key")" \
    "{status: {clientCertificateData: \$crt, clientKeyData: \$key}}" | put /root/.cloud/credential
  printf '#!/usr/bin/python3\nimport tempfile\ntempfile.TemporaryFile()\nprint(open("/root/.cloud/credential").read())\n' | put /usr/local/bin/cloud-login 755
  guest sed -i 's|^users:.*|users: [{name: lab, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: cloud-login}}}]|' /etc/kubernetes/kubelet.conf
  guest systemctl restart host-upgrader
  shows 'Idle: up to date'
}

an_inhibitor_delays_a_real_reboot_and_hooks_run_outside_the_sandbox() {
  local before
  before=$(boot_id)
  # shellcheck disable=SC2016
  configure 'update.source = "sentinel"' 'hooks.before-reboot = "echo $HOST_UPGRADER_NODE ${HOST_UPGRADER_HOOK} 100%h >/etc/hooked"'
  guest systemctl reload host-upgrader
  guest systemd-run --quiet --unit backup systemd-inhibit --what shutdown --who backup --why 'copying files' sleep infinity
  retry 30 says backup guest systemd-inhibit --list
  guest touch /run/reboot-required
  shows 'inhibitor of backup.*copying files'
  is_in_service
  guest systemctl stop backup
  comes_back "$before"
  says "^node$node before-reboot 100%h\$" guest cat /etc/hooked
  says ' upgraded ' guest host-upgrader history
}

the_journal_has_fields_and_explanations() {
  says '"HOST_UPGRADER_NODE":"node' journal --output json --boot -1 --grep 'Rebooting for'
  says '"MESSAGE_ID":"[0-9a-f]{32}"' journal --output json --grep Finished
  says 'released its slot' journal --catalog
}

upgrading_the_package_mid_drain_keeps_the_configuration_and_carries_on() {
  local before pid
  before=$(boot_id) pid=$(unit MainPID)
  guest sh -c 'echo "# Edited" >>/etc/host-upgrader.toml'
  protect_pod
  guest touch /run/reboot-required
  shows 'Draining.*budget guarded'
  install_deb "$(next_deb)"
  retry 30 guest test ! -d "/proc/$pid"
  shows 'Draining.*budget guarded'
  guest grep -q '# Edited' /etc/host-upgrader.toml
  unprotect_pod
  comes_back "$before"
}

removing_it_during_verification_says_what_to_run() {
  local before
  before=$(boot_id)
  shows 'Idle: up to date'
  guest touch /run/reboot-required
  retry 120 has_rebooted "$before"
  shows 'kubelet has not reported this boot'
  says "host-upgrader release node$node --pool default --uncordon" guest dpkg --remove host-upgrader
  report_boot
  dpkg-deb --extract "$deb" "$run/laptop"
  "$run/laptop/usr/bin/host-upgrader" --root "$run/laptop" --kubeconfig "$run/admin.conf" release "node$node" --pool default --uncordon --yes >/dev/null
  is_in_service
}

purging_it_mid_drain_leaves_nothing_behind() {
  install_deb "$(next_deb)"
  guest systemctl --quiet enable --now host-upgrader
  shows 'Idle: up to date'
  protect_pod
  guest touch /run/reboot-required
  shows 'Draining.*budget guarded'
  guest dpkg --purge host-upgrader >/dev/null 2>&1
  is_in_service
  [[ $(kubectl get node "node$node" --output json | grep -ciE 'host-?upgrade') == 0 ]]
  guest sh -c '! ls -d /etc/host-upgrader.toml /var/lib/host-upgrader /etc/systemd/system/*/host-upgrader.service 2>/dev/null | grep .'
  kubectl delete pod,poddisruptionbudget guarded >/dev/null
}

test_deb() {
  new_guest
  check installing_enables_nothing
  check the_unit_is_valid_and_hardened
  check it_starts_without_a_kubelet_and_says_what_it_waits_for
  check a_reload_applies_a_good_configuration_and_refuses_a_bad_one
  check the_watchdog_spares_a_live_daemon_and_restarts_a_frozen_one
  check a_credential_plugin_works_inside_the_sandbox
  check an_inhibitor_delays_a_real_reboot_and_hooks_run_outside_the_sandbox
  check the_journal_has_fields_and_explanations
  check upgrading_the_package_mid_drain_keeps_the_configuration_and_carries_on
  check removing_it_during_verification_says_what_to_run
  check purging_it_mid_drain_leaves_nothing_behind
}
