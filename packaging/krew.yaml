apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: host-upgrader
spec:
  version: v@VERSION@
  homepage: @URL@
  shortDescription: See and steer the OS upgrades of your nodes
  description: |
    Shows which nodes are behind, failing or silent, and pauses, hurries or
    steers the daemon host-upgrader, which runs on each node.
  platforms:
