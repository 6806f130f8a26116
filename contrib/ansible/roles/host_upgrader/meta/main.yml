---
galaxy_info:
  namespace: host_upgrader
  role_name: host_upgrader
  author: The host-upgrader project
  description: Installs, configures and enables host-upgrader
  license: Apache-2.0
  min_ansible_version: "2.15"
dependencies: []
