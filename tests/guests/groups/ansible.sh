# shellcheck shell=bash disable=SC2154
# The Ansible role, against a guest.

# Prints the directory of the programs. It needs the network, so it runs before the lab is entered.
fetch_ansible() {
  local venv=${XDG_CACHE_HOME:-$HOME/.cache}/host-upgrader/ansible
  if [[ ! -x $venv/bin/ansible-lint ]]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet 'ansible-core>=2.15,<2.20' ansible-lint >&2
  fi
  echo "$venv/bin"
}

with_ansible() { (cd "$run/ansible" && PATH=$LAB_ANSIBLE:$PATH ANSIBLE_HOME=$run/ansible-home LC_ALL=C.UTF-8 "$@" </dev/null 2>&1 | cat); }

play() {
  with_ansible ansible-playbook --inventory "$network.1$node," --user root --private-key "$LAB_IMAGE/key" \
    --ssh-common-args '-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ControlMaster=no' \
    --extra-vars "host_upgrader_package=$deb ansible_become=false" playbook.yml
}

the_role_passes_ansible_lint() { says 'Passed: 0 failure' with_ansible ansible-lint --offline --nocolor --profile production; }

the_role_sets_a_host_up_and_then_changes_nothing() {
  says 'changed=[1-9].*failed=0' play
  [[ $(unit ActiveState) == active ]]
  says masked guest systemctl is-enabled apt-daily-upgrade.timer
  says 'Mon-Fri 02:00-05:00' guest host-upgrader config
  says 'changed=0 .*failed=0' play
}

the_role_refuses_a_configuration_with_a_mistake() {
  sed -i s/allow/alow/ "$run/ansible/playbook.yml"
  says 'did you mean' play
  guest host-upgrader config --check
}

test_ansible() {
  cp -r "$project/contrib/ansible" "$run/ansible"
  new_guest
  check the_role_passes_ansible_lint
  check the_role_sets_a_host_up_and_then_changes_nothing
  check the_role_refuses_a_configuration_with_a_mistake
}
