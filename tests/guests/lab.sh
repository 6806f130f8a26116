# shellcheck shell=bash
# A control plane and guests in a network namespace with no way out. Sourced; everything ends when the script does.
# The product runs only inside the guests, and is reached only over ssh.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
project=$(realpath "$here/../..")
. "$here/../../packaging/tools.sh"
network=10.77.0
api=https://$network.1:6443

# enter_lab ARGUMENTS...: fetches what is needed, then runs the calling script again inside the namespaces.
enter_lab() {
  if [[ -z ${LAB_IMAGE:-} ]]; then
    ((EUID == 0)) || { echo 'Guests need root; run this with sudo' >&2 && exit 1; }
    need mmdebstrap:mmdebstrap systemd-nspawn:systemd-container ip:iproute2 ssh:openssh-client openssl:openssl
    LAB_TOOLS=$("$project/tests/tools.sh" etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl)
    LAB_IMAGE=$("$here/image.sh")
    export LAB_TOOLS LAB_IMAGE
    exec unshare --net --mount --propagation private "$0" "$@"
  fi
  run=$(mktemp -d -p /var/tmp)
  pids=()
  trap leave_lab EXIT
  trap 'exit 130' INT TERM
  ip link set lo up
  ip link add bridge0 address 52:54:00:77:00:01 type bridge
  ip address add "$network.1/24" dev bridge0
  ip link set bridge0 up
}

leave_lab() {
  local status=$?
  trap '' INT TERM
  ((status == 0)) || { diagnose || true; echo "Status $status in ${FUNCNAME[*]:1}, called from lines ${BASH_LINENO[*]:1}" >&2; }
  kill "${pids[@]}" 2>/dev/null || true
  wait
  rm -rf --one-file-system "$run"
  exit "$status"
}

diagnose() {
  [[ -n ${node:-} ]] || return 0
  # All that is left of a QEMU guest that has not come up.
  tail -n 15 "$run"/{qemu.log,console,"node$node.console"} 2>/dev/null | cat -v >&2
  guest journalctl --no-pager --lines 40 --output short-monotonic --unit 'host-upgrader*' </dev/null >&2
  guest sh -c 'cat /proc/uptime; systemctl list-units --all --no-legend "host-upgrader*"; systemctl list-jobs --no-legend
    ps -eo etimes,stat,wchan:14,args --sort -etimes | tail -n 8 | cut -c 1-150' </dev/null >&2
}

# spawn NAME COMMAND...: killed outright when the lab ends, since an API server takes a minute to stop.
spawn() {
  (
    trap 'kill -KILL $!; wait' TERM
    "${@:2}" >"$run/$1.log" 2>&1 </dev/null &
    wait
  ) 2>/dev/null &
  pids+=($!)
}

# Unlike SECONDS, it does not jump when the machine's clock is set.
uptime_seconds() { local now && read -r now _ </proc/uptime && echo "${now%.*}"; }

# retry SECONDS COMMAND...
retry() {
  local end=$(($(uptime_seconds) + $1))
  until "${@:2}" >"$run/retry-$BASHPID.log" 2>&1; do
    (($(uptime_seconds) < end)) || { echo "timed out: ${*:2}" >&2 && tail -n 20 "$run/retry-$BASHPID.log" >&2 && return 1; }
    sleep "${LAB_PAUSE:-0.3}"
  done
}

# says PATTERN COMMAND...: the command's output matches, whatever its status.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  grep -Eq -- "$1" <<<"$output" || { printf 'expected /%s/ from %s, got:\n%s\n' "$1" "${*:2}" "$output" >&2 && return 1; }
}

kubectl() { "$LAB_TOOLS/kubectl" --kubeconfig "$run/admin.conf" --cache-dir "$run/cache" "$@"; }

# Runs a command on guest number $node. Commands share a connection, which ends when the guest goes down.
guest() {
  ssh -F none -i "$LAB_IMAGE/key" -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes -o LogLevel=ERROR \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 -o ConnectTimeout=10 \
    -o ControlMaster=auto -o "ControlPath=$run/ssh$node" -o ControlPersist=20 \
    -o ServerAliveInterval=3 -o ServerAliveCountMax=5 "root@$network.1$node" "${*@Q}"
}

# put PATH [MODE]: standard input becomes a file on the guest.
put() { guest install -D -m "${2:-644}" /dev/stdin "$1"; }
boot_id() { guest cat /proc/sys/kernel/random/boot_id </dev/null; }
has_rebooted() { local now && now=$(boot_id) && [[ $now != "$1" ]]; }

await_guest() {
  # After a power cut, nothing tells the old connection that it is dead.
  rm -f "$run/ssh$node"
  retry 400 guest true </dev/null
  [[ $(boot_id) != "$(cat /proc/sys/kernel/random/boot_id)" ]] || { echo 'That is no guest' >&2 && exit 1; }
  guest systemctl is-system-running --wait </dev/null >/dev/null || true
}

# Kernel arguments that spare an emulated processor some work.
QUICK_KERNEL='norandmaps nokaslr init_on_alloc=0 mitigations=off no_timer_check cryptomgr.notests'

# boot_machine [ARGUMENT...]: guest number $node under QEMU, from $run/base.raw and with no boot loader.
# shellcheck disable=SC2120
boot_machine() {
  local machine=(-accel 'tcg,tb-size=512' -cpu qemu64)
  [[ ${LAB_ACCEL:-} != kvm ]] || machine=(-accel kvm -cpu host)
  ip tuntap add "tap$node" mode tap
  ip link set "tap$node" master bridge0 up
  spawn "node$node" qemu-system-x86_64 -nodefaults -display none -machine q35 "${machine[@]}" -m 1024 -device virtio-rng-pci \
    -kernel "$LAB_IMAGE/vmlinuz" -initrd "$LAB_IMAGE/initrd.img" -serial "file:$run/node$node.console" \
    -append "console=ttyS0 quiet panic=1 net.ifnames=0 $QUICK_KERNEL ${GUEST_SECURITY:-audit=0} systemd.hostname=node$node lab.address=$network.1$node/24" \
    -drive "file=$run/base.raw,format=raw,snapshot=on,if=virtio" -netdev "tap,id=lab,ifname=tap$node,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=lab,mac=52:54:00:77:00:1$node,romfile=" "$@"
}

# certificate NAME SUBJECT [ADDRESS]
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" -CA "$run/ca.crt" -CAkey "$run/ca.key" \
    -keyout "$run/$1.key" -out "$run/$1.crt" -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=IP:$3"} 2>/dev/null
}

# kubeconfig NAME SUBJECT
kubeconfig() {
  certificate "$1" "$2"
  cat <<YAML
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "$api", certificate-authority-data: "$(base64 -w0 "$run/ca.crt")"}}]
users: [{name: lab, user: {client-certificate-data: "$(base64 -w0 "$run/$1.crt")", client-key-data: "$(base64 -w0 "$run/$1.key")"}}]
apiVersion: v1
kind: Config
YAML
}

give_credentials() { kubeconfig "node$node" "/O=system:nodes/CN=system:node:node$node" | put /etc/kubernetes/kubelet.conf 600; }

# start_control_plane CONTROLLERS
start_control_plane() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab -keyout "$run/ca.key" -out "$run/ca.crt" 2>/dev/null
  openssl ecparam -name prime256v1 -genkey -noout -out "$run/accounts.key"
  certificate api /CN=kube-apiserver "$network.1"
  kubeconfig admin /O=system:masters/CN=admin >"$run/admin.conf"
  spawn etcd "$LAB_TOOLS/etcd" --data-dir "$run/etcd"
  spawn api "$LAB_TOOLS/kube-apiserver" --etcd-servers http://127.0.0.1:2379 --bind-address "$network.1" --advertise-address "$network.1" \
    --tls-cert-file "$run/api.crt" --tls-private-key-file "$run/api.key" --client-ca-file "$run/ca.crt" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-key-file "$run/accounts.key" --service-account-signing-key-file "$run/accounts.key" --service-account-issuer "$api"
  retry 120 kubectl get --raw /readyz
  spawn controllers "$LAB_TOOLS/kube-controller-manager" --kubeconfig "$run/admin.conf" --leader-elect=false --secure-port 0 \
    --root-ca-file "$run/ca.crt" --service-account-private-key-file "$run/accounts.key" --flex-volume-plugin-dir "$run/flex" --controllers "$1"
  spawn scheduler "$LAB_TOOLS/kube-scheduler" --kubeconfig "$run/admin.conf" --leader-elect=false --secure-port 0
  retry 120 kubectl get serviceaccount default
}

node_field() { kubectl get node "node$node" --output "jsonpath={$1}"; }
holders() { kubectl --namespace host-upgrader get lease default --output 'jsonpath={.spec.holderIdentity}'; }
is_in_service() { [[ -z $(node_field .spec.unschedulable)$(holders) ]]; }
