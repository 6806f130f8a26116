#!/usr/bin/env bash
# Three QEMU nodes with a real kubelet and containerd upgrade themselves under a Deployment and its budget: once from
# apt, and once more with the pod network broken. Then they take a patch release of runc, and both a runc that
# starts no container and a package that breaks the kubelet are undone.
# LAB_ACCEL=kvm is much faster than the default emulation.
# Run it on an idle machine: three emulated nodes need both of two cores.
set -euo pipefail
. "$(dirname "$0")/lab.sh"
[[ -n ${LAB_IMAGE:-} ]] || need qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs
enter_lab "$@"
LAB_PAUSE=5
nodes=(1 2 3)
restart_kubelet='systemctl daemon-reload && systemctl restart kubelet'

say() { printf '%4ds  %s\n' "$SECONDS" "$*"; }

# each FUNCTION: on all nodes at once.
each() {
  local jobs=() job
  for node in "${nodes[@]}"; do
    "$1" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

# One image, which is only busybox, serves as the sandbox and as the workload.
container_image() {
  mkdir -p "$run/container/bin"
  cp "$LAB_IMAGE/root/bin/busybox" "$run/container/bin/"
  ln -s busybox "$run/container/bin/sh"
  ln -s busybox "$run/container/bin/sleep"
  tar -C "$run/container" -cf "$run/layer.tar" .
  cat >"$run/config.json" <<JSON
{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$run/layer.tar" | cut -c 1-64)"]},
 "config": {"Cmd": ["/bin/sh", "-c", "trap 'exit 0' TERM INT; /bin/sleep 2147483647 & wait"]}}
JSON
  echo '[{"Config": "config.json", "RepoTags": ["localhost/lab:1"], "Layers": ["layer.tar"]}]' >"$run/manifest.json"
  tar -C "$run" -c manifest.json config.json layer.tar
}

build_disk() {
  local root=$run/root
  mkdir -p "$run"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$LAB_IMAGE/root,upperdir=$run/upper,workdir=$run/work" "$root"
  cp -r "$here/node/." "$root/"
  install -m 755 "$LAB_TOOLS/kubelet" "$here/repository.sh" "$root/usr/local/bin/"
  cp "$project"/target/packages/*_amd64.deb "$root/root/host-upgrader.deb"
  cp "$project"/target/packages/*-x86-64.raw "$root/root/host-upgrader.raw"
  container_image >"$root/root/image.tar"
  systemctl --quiet --root="$root" enable kubelet containerd
  systemctl --quiet --root="$root" mask apt-daily-upgrade.timer unattended-upgrades
  mke2fs -q -t ext4 -d "$root" "$run/base.raw" 4G >/dev/null
  umount "$root"
}

set_up() {
  await_guest
  give_credentials
  guest sh -ec "sed -i s/NODE/$node/ /etc/cni/net.d/10-lab.conflist
    echo NODE_IP=$network.1$node >/etc/default/kubelet
    ctr -n k8s.io images import /root/image.tar && systemctl start kubelet
    dpkg -i /root/host-upgrader.deb
    repository.sh deb security libc6-lab 1 && repository.sh deb security node-settings 1 '$restart_kubelet'
    dpkg -i /srv/security/*.deb
    repository.sh deb security libc6-lab 2 'touch /run/reboot-required'" >/dev/null </dev/null
  retry 400 kubectl wait --for condition=Ready "node/node$node" --timeout 0
}

enable() { guest systemctl --quiet enable --now host-upgrader </dev/null; }
remember_boot() { node_field .status.nodeInfo.bootID >"$run/boot$node"; }

rollout_is_over() {
  for node in "${nodes[@]}"; do
    [[ $(node_field .status.nodeInfo.bootID) != "$(cat "$run/boot$node")" ]] && is_in_service || return 1
  done
}

await_rollout() {
  local out
  local end=$((SECONDS + 3000))
  until rollout_is_over; do
    ((SECONDS < end)) || { echo 'The rollout did not finish' >&2 && return 1; }
    out=$(kubectl get nodes --field-selector spec.unschedulable=true --output name | wc -l)
    ((out <= 1)) || { echo "$out nodes are out at once" >&2 && return 1; }
    tail -n +$((told + 1)) "$run/events.log" | while read -r line; do say "$line"; done
    told=$(wc -l <"$run/events.log")
    sleep "$LAB_PAUSE"
  done
  say "Fewest ready replicas so far: $(sort -n "$run/ready.log" | head -n 1), of the 2 that the budget needs"
  [[ $(sort -n "$run/ready.log" | head -n 1) -ge 2 ]]
}

has_upgraded() { says '^2$' guest dpkg-query --show --showformat "\${Version}" libc6-lab </dev/null; }

# Nothing from a pod or to a pod gets through, in this boot or the next.
break_pod_network() {
  # shellcheck disable=SC2016
  guest sh -ec 'systemctl --quiet enable --now broken-pod-network
    ! busybox ping -c 1 -W 2 "$(ls /run/cni-ipam/lab | grep ^10 | head -n 1)" >/dev/null 2>&1' </dev/null
}

# Kubernetes takes 50 s to notice a kubelet that is gone, so verification must last longer, as it does by default.
offer_broken_kubelet() {
  printf '%s\n' 'health = { rollback = true, settle = "60s", timeout = "3m" }' | put /etc/host-upgrader.d/undo.toml
  guest systemctl reload host-upgrader </dev/null
  guest env 'FILES=mkdir -p usr/lib/systemd/system/kubelet.service.d && cd usr/lib/systemd/system/kubelet.service.d &&
    printf "[Service]\nExecStart=\nExecStart=/bin/false\n" >broken.conf' repository.sh deb security node-settings 2 "$restart_kubelet" </dev/null
  guest host-upgrader check >/dev/null </dev/null
}

# offer_runc VERSION SCRIPT: the real package again with the next patch number, in a source that is not for security.
offer_runc() {
  # shellcheck disable=SC2016
  guest sh -ec 'mkdir -p /srv/updates && cp -n /usr/sbin/runc /root/runc
    version=$(dpkg-query --show --showformat "\${Version}" runc | cut -d . -f 1,2).$1
    FILES="install -D /root/runc usr/sbin/runc && mkdir usr/bin && ln -s ../sbin/runc usr/bin/runc && $2" \
      ARCHITECTURE=amd64 repository.sh deb updates runc "$version"
    echo "deb [trusted=yes] copy:/srv/updates ./" >/etc/apt/sources.list.d/updates.list
    host-upgrader check' sh "$@" >/dev/null </dev/null
}

offer_good_runc() { offer_runc 98 true; }

# It answers as a real one does, until it is asked for a container.
offer_broken_runc() {
  printf '%s\n' 'health = { rollback = true, settle = "5s", timeout = "1m" }' | put /etc/host-upgrader.d/undo.toml
  guest systemctl reload host-upgrader </dev/null
  put /root/broken-runc 755 <<'SCRIPT'
#!/bin/sh
case " $* " in *" run "* | *" create "*) echo 'error: cannot mount the tmpfs' >&2 && exit 1 ;; esac
exec /root/runc "$@"
SCRIPT
  offer_runc 99 'cp /root/broken-runc usr/sbin/runc'
}

has_good_runc() { says '\.98$' guest dpkg-query --show --showformat "\${Version}" runc </dev/null && is_in_service; }
await_good_runc() { retry 900 has_good_runc; }
withdraw_broken_runc() { guest sh -ec 'rm /srv/updates/runc_*.99_*; repository.sh index updates' </dev/null; }

is_halted_and_whole() {
  says 'halted|Halted' guest host-upgrader status </dev/null && kubectl wait --for condition=Ready nodes --all --timeout 0 &&
    [[ -z $(holders)$(kubectl get nodes --field-selector spec.unschedulable=true --output name) ]]
}

results_and_version() { guest sh -c 'host-upgrader history --json | jq -r ".entries[].result"; dpkg-query --show node-settings' </dev/null >"$run/end$node"; }

request_reboot() { kubectl annotate node "node$node" host-upgrader/reboot=true >/dev/null; }

build_disk
for node in "${nodes[@]}"; do boot_machine; done
start_control_plane '*'
each set_up
say 'Three nodes are Ready'
kubectl apply -f "$here/workload.yaml" >/dev/null
guest host-upgrader manifest --guard </dev/null | kubectl apply -f - >/dev/null
kubectl rollout status deployment/web --timeout 600s >/dev/null
kubectl rollout status daemonset/agent --timeout 600s >/dev/null
watch=("$LAB_TOOLS/kubectl" --kubeconfig "$run/admin.conf" --cache-dir "$run/cache" get --no-headers)
spawn ready "${watch[@]}" deployment web --watch --output 'jsonpath={.status.readyReplicas}{"\n"}'
spawn events "${watch[@]}" events --watch-only --field-selector source=host-upgrader --output custom-columns=:.involvedObject.name,:.message
told=0

say 'A security update is waiting on every node. Enabling host-upgrader'
each remember_boot
each enable
await_rollout
each has_upgraded

say 'Offering every node a patch release of runc'
each remember_boot
each offer_good_runc
each await_good_runc
for node in "${nodes[@]}"; do [[ $(node_field .status.nodeInfo.bootID) == "$(cat "$run/boot$node")" ]]; done

say 'Offering every node a runc that starts no container'
each offer_broken_runc
retry 900 is_halted_and_whole
says 'a test container does not start: .*cannot mount the tmpfs' guest host-upgrader status </dev/null
each await_good_runc
each results_and_version
[[ $(cat "$run"/end? | grep -c fell-back) == 1 ]]
each withdraw_broken_runc
guest host-upgrader resume >/dev/null </dev/null
kubectl rollout status deployment/web --timeout 600s >/dev/null

say 'Breaking the pod network, and asking every node for a reboot'
each break_pod_network
each remember_boot
each request_reboot
await_rollout

say 'Offering every node a package that breaks its kubelet'
each offer_broken_kubelet
retry 900 is_halted_and_whole
each results_and_version
[[ $(cat "$run"/end? | grep -c fell-back) == 2 && $(cat "$run"/end? | grep -c 'node-settings.1$') == 3 ]]

say 'Merging the sysext image on a real kernel'
says '^host-upgrader [0-9]' guest sh -ec 'dpkg --purge host-upgrader >/dev/null 2>&1
  install -D -t /var/lib/extensions /root/host-upgrader.raw && systemd-sysext merge 2>/dev/null && host-upgrader --version' </dev/null
echo '6 passed, 0 failed'
