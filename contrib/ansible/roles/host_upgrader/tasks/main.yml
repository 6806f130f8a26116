---
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ host_upgrader_package }}"
    dest: /var/cache/host-upgrader.{{ host_upgrader_format }}
    mode: "0644"

- name: Install the .deb
  ansible.builtin.apt:
    deb: /var/cache/host-upgrader.deb
  when: host_upgrader_format == "deb"

- name: Install the .rpm, with the plugin that says when to reboot
  ansible.builtin.dnf:
    name:
      - /var/cache/host-upgrader.rpm
      - "{{ 'dnf5-plugins' if ansible_facts['pkg_mgr'] == 'dnf5' else 'dnf-plugins-core' }}"
    disable_gpg_check: true
  when: host_upgrader_format == "rpm"

- name: Make the directory for drop-ins
  ansible.builtin.file:
    path: /etc/host-upgrader.d
    state: directory
    mode: "0755"

- name: Write the configuration, if it has no mistakes
  ansible.builtin.copy:
    content: "{{ host_upgrader_config }}"
    dest: /etc/host-upgrader.d/ansible.toml
    mode: "0600"
    validate: host-upgrader config --check --config %s
  # A webhook's URL is a secret.
  diff: false
  notify: Reload host-upgrader

- name: Find the host's own update timers
  ansible.builtin.find:
    paths: [/lib/systemd/system, /usr/lib/systemd/system]
    patterns: "{{ host_upgrader_timers }}"
  register: host_upgrader_found

- name: Mask them
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    state: stopped
    masked: true
  loop: "{{ host_upgrader_found.files | map(attribute='path') | map('basename') | unique }}"
  when: host_upgrader_installs_updates

- name: Apply the configuration
  ansible.builtin.meta: flush_handlers

- name: Enable or disable the daemon
  ansible.builtin.systemd_service:
    name: host-upgrader
    enabled: "{{ host_upgrader_enabled }}"
    state: "{{ 'started' if host_upgrader_enabled else 'stopped' }}"
