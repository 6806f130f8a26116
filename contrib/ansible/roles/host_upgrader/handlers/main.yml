---
- name: Reload host-upgrader
  ansible.builtin.command: systemctl try-reload-or-restart host-upgrader  # noqa: command-instead-of-module
  changed_when: true
