---
argument_specs:
  main:
    short_description: Installs, configures and enables host-upgrader
    options:
      host_upgrader_package:
        description: The .deb or the .rpm, on the machine that runs Ansible.
        type: path
        required: true
      host_upgrader_config:
        description: The configuration, as TOML. Without a window, a node may reboot at any hour.
        type: str
        default: ""
      host_upgrader_installs_updates:
        description: Masks the host's own update timers. Use false with update.source = "sentinel".
        type: bool
        default: true
      host_upgrader_enabled:
        description: Enables and starts the daemon.
        type: bool
        default: true
