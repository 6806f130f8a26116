//! `tests/tools.sh`, on a machine that has neither the programs nor conda.

use crate::lab::{
    process::{project, scratch},
    web::Web,
    *,
};
use std::{fs, process::Command};

#[test]
fn releases_are_fetched_from_a_mirror_and_must_match_their_checksums() {
    let home = scratch();
    let sh = |script: &str| {
        Output::of(Command::new("bash").args(["-ec", script]).current_dir(home.path())).expect(0, "").stdout
    };
    sh("mkdir bin; for p in bash uname mkdir flock mktemp rm curl awk sha256sum tar gzip install ln realpath; do ln -s $(type -P $p) bin; done
        a=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'); k=mirror/v1.34.3/bin/linux/$a; e=etcd-v3.5.21-linux-$a
        mkdir -p $k mirror/v3.5.21 $e; echo the-server >$k/kube-apiserver; echo the-store >$e/etcd; echo tampered >$k/kubectl
        sha256sum <$k/kube-apiserver | cut -c -64 | tee $k/kubectl.sha256 >$k/kube-apiserver.sha256
        tar -czf mirror/v3.5.21/$e.tar.gz $e; cd mirror/v3.5.21; sha256sum $e.tar.gz >SHA256SUMS");
    let mirror = Web::serving(home.path().join("mirror"));
    let fetch = |tools: &[&str]| {
        let mut command = Command::new(project().join("tests/tools.sh"));
        command.env_clear().env("PATH", home.path().join("bin")).env("HOME", home.path());
        Output::of(command.env("KUBERNETES_MIRROR", &mirror.url).env("ETCD_MIRROR", &mirror.url).args(tools))
    };
    let links = fetch(&["kube-apiserver", "etcd"]).expect(0, "").stdout;
    let read = |tool: &str| fs::read_to_string(format!("{}/{tool}", links.trim())).unwrap();
    assert_eq!([read("kube-apiserver"), read("etcd")], ["the-server\n", "the-store\n"]);
    fetch(&["kubectl"]).expect(1, "does not match its published checksum");
}
