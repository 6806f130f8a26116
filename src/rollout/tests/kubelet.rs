//! The kubelet's patch releases.

use super::{
    host::{Leftover, Quality, Restarted},
    machine::waits,
    moment::now,
    packages::Packages,
    world::{World, pod},
};
use crate::rollout::{
    cluster::{KubeVersion, OwnerKind, ROLE_LABELS},
    format,
    node::{STATIC_PODS, StaticPods},
    round::Kubernetes,
    target::Kind,
    time::{HOUR, MINUTE},
};

const PATCH: &str = "packages.kubernetes = 'patch'";
const OFFERED: &str = "kubelet=1.34.1-1.1 kubelet=1.34.2-1.1 kubelet=1.34.3-1.1 kubelet=1.35.0-1.1";

/// The second Node is of the control plane, and has these versions of the API server and of the kubelet.
fn cluster(answering: &str, other: [&str; 2], is_control_plane: bool) -> World {
    let mut world = World::offering(Kind::Packages, 2, Quality::Good);
    world.api_version = KubeVersion::parse(answering);
    let mut server = pod("kube-apiserver");
    (server.id.namespace, server.ready, server.api_server) = ("kube-system".into(), true, KubeVersion::parse(other[0]));
    server.owner.as_mut().unwrap().kind = OwnerKind::Static;
    let node = &mut world.hosts[1].node;
    node.annotations.insert(STATIC_PODS.into(), format::encode(&StaticPods::new(&[server], &node.boot)));
    node.labels.insert(ROLE_LABELS[0].into(), String::new());
    node.kubelet = KubeVersion::parse(other[1]);
    let host = &mut world.hosts[0];
    host.node.labels.extend(is_control_plane.then(|| (ROLE_LABELS[0].into(), String::new())));
    (host.node.kubelet, host.leftover) = (KubeVersion::parse("v1.34.0"), Leftover::Restart(Restarted::Fresh));
    let packages = Packages::new(Kind::Packages, "kubelet=1.34.0-1.1", OFFERED);
    host.packages = Some(Packages { kubernetes: Kubernetes::Patch, ..packages });
    host.restart_daemon();
    world
}

#[test]
fn a_kubelet_stays_in_its_minor_version_and_behind_the_whole_control_plane() {
    for (answering, other, is_control_plane, expected) in [
        ("v1.35.0", ["v1.35.0", "v1.35.0"], false, Some("1.34.3-1.1")),
        ("v1.34.2-eks-1a", ["v1.34.3", "v1.34.3"], false, Some("1.34.2-1.1")),
        ("v1.34.3", ["v1.34.1", "v1.34.3"], true, Some("1.34.1-1.1")),
        ("v1.34.3", ["v1.34.3", "v1.34.0"], true, Some("1.34.3-1.1")),
        ("v1.34.3", ["v1.34.3", "v1.34.0"], false, None),
        ("v1.34.0", ["v1.34.3", "v1.34.3"], true, None),
        ("unknown", ["v1.34.3", "v1.34.3"], false, None),
    ] {
        let mut world = cluster(answering, other, is_control_plane);
        assert_eq!(waits(&mut world, PATCH, MINUTE), expected.map_or("held-back", |_| "install"));
        let list = world.hosts[0].packages.as_ref().unwrap().installing.clone();
        assert_eq!(list.as_ref().map(|list| list.first().unwrap().number()), expected, "{answering} {other:?}");
    }
}

#[test]
fn a_worker_follows_soon_after_the_control_plane() {
    let mut world = cluster("v1.34.3", ["v1.34.3", "v1.34.0"], false);
    assert_eq!(waits(&mut world, PATCH, MINUTE), "held-back");
    world.hosts[1].node.kubelet = KubeVersion::parse("v1.34.3");
    assert_eq!(waits(&mut world, PATCH, 20 * MINUTE), "install");
}

#[test]
fn it_is_verified_by_the_version_that_the_node_reports() {
    for (reported, expected) in [("v1.34.3", "held-back"), ("v1.34.0", "failed")] {
        let mut world = cluster("v1.34.3", ["v1.34.3"; 2], false);
        for _ in ["install", "restart"] {
            assert_eq!(waits(&mut world, PATCH, MINUTE), "install");
            world.hosts[0].end_unit(Quality::Good, now(0, 0));
        }
        assert_eq!(waits(&mut world, PATCH, 2 * MINUTE), "health");
        world.hosts[0].node.kubelet = KubeVersion::parse(reported);
        assert_eq!(waits(&mut world, PATCH, HOUR), expected);
    }
}

#[test]
fn an_image_has_a_version_only_if_it_is_an_api_servers() {
    for (image, expected) in [
        ("localhost:5000/kube-apiserver:v1.34.3@sha256:12", Some("1.34.3")),
        ("mirror/kube-apiserver-arm64:v1.33.10-vendor.1", Some("1.33.10")),
        ("kube-apiserver@sha256:12", None),
        ("mirror/kube-apiserver/etcd:3.5.21", None),
    ] {
        assert_eq!(KubeVersion::of_image(image).map(|version| version.to_string()).as_deref(), expected, "{image}");
    }
}
