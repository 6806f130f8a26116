#cloud-config
# For Debian and Ubuntu. Serve the package yourself, and take its checksum from SHA256SUMS.
# The daemon waits until the node has joined its cluster.
write_files:
- path: /etc/host-upgrader.d/window.toml
  content: |
    [window]
    timezone = "Europe/Helsinki"
    allow = ["Mon-Fri 02:00-05:00"]
runcmd:
- |
  set -e
  curl --fail --silent --show-error --location --output /var/cache/host-upgrader.deb https://example.com/host-upgrader_amd64.deb
  echo "CHECKSUM  /var/cache/host-upgrader.deb" | sha256sum --check
  apt-get install -y /var/cache/host-upgrader.deb
  systemctl mask --now apt-daily-upgrade.timer
  systemctl enable --now host-upgrader
