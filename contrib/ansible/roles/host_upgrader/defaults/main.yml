---
host_upgrader_config: ""
host_upgrader_installs_updates: true
host_upgrader_enabled: true
