---
host_upgrader_formats:
  apt: deb
  dnf: rpm
  dnf5: rpm
host_upgrader_format: "{{ host_upgrader_formats[ansible_facts['pkg_mgr']] }}"
host_upgrader_timers:
  - apt-daily-upgrade.timer
  - dnf-automatic.timer
  - dnf-automatic-install.timer
  - dnf5-automatic.timer
