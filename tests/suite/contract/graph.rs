//! rpm-ostree on Fedora CoreOS, which follows the update graph.

use super::{checks, fails_with, turns};
use crate::lab::{
    ostree::{Admin, Ostree, Place, Release},
    web::Web,
    *,
};

on_both!(crate::lab::ostree::StandIn, crate::lab::ostree::Real:
    it_stops_at_barriers_and_at_a_phased_rollout_and_reports_a_dead_end,
    the_stream_is_found_wherever_an_image_records_it,
    a_derived_image_follows_its_tag_and_is_never_rebased_to_the_stock_one,
    a_stock_image_follows_the_graph_to_another_repository,
    a_release_that_was_rolled_back_from_is_skipped,
    a_pin_or_a_ban_chooses_among_the_releases_that_the_graph_leads_to,
    the_end_of_updates_for_an_ostree_ref_is_a_fault,
    a_dead_or_lying_graph_is_named_and_changes_nothing,
);

/// A version and its payload.
type Entry = (String, String);

fn publish(servers: &impl Ostree, release: &Release) -> Entry {
    let id = servers.publish(release);
    let payload = match release.place {
        Place::Ref => id,
        Place::Image(name, _) => format!("{}@{id}", servers.repository(name)),
    };
    (release.version.clone(), payload)
}

fn graph(entries: &[&Entry], edges: &[(usize, usize)]) -> Value {
    let releases = entries.iter().enumerate().map(|(age, (version, payload))| {
        let metadata = json!({
            "org.fedoraproject.coreos.releases.age_index": age.to_string(),
            "org.fedoraproject.coreos.scheme": if payload.contains('@') { "oci" } else { "checksum" },
        });
        json!({ "version": version, "payload": payload, "metadata": metadata })
    });
    json!({ "nodes": releases.collect::<Vec<_>>(), "edges": edges })
}

fn following<H: AnyHost>(host: &H, graph: Value) -> Web {
    let server = Web::answering(200, graph);
    host.configure(&format!("update.graph-url = '{}'", server.url));
    host.start();
    server
}

fn it_stops_at_barriers_and_at_a_phased_rollout_and_reports_a_dead_end<O: Ostree>() {
    for place in Place::BOTH_KINDS {
        let servers = O::new();
        let first = publish(&servers, &place.coreos("1.0"));
        let host = servers.install(place, None);
        let later = ["2.0", "3.0", "4.0", "5.0"].map(|version| publish(&servers, &place.coreos(version)));
        // 3.0 is a barrier, and 5.0 is not yet rolled out to this host.
        let mut graph = graph(&[&[&first], &later.each_ref()[..]].concat(), &[(0, 1), (0, 2), (1, 2), (2, 3)]);
        let server = following(&host, graph.clone());
        assert_eq!(turns(host.finishes(2)), ["3.0 upgraded", "4.0 upgraded"]);
        assert_eq!(O::booted_origin(&host), place.origin(&servers));
        assert!(!O::admin(&host, Admin::Upgrade), "the command line defers to the driver");
        let request = server.requests().remove(0).0;
        assert!(request.contains("/v1/graph?basearch=") && request.contains("stream=stable&node_uuid="), "{request}");
        assert_eq!(request.contains("oci=true"), place != Place::Ref);
        graph["nodes"][3]["metadata"]["org.fedoraproject.coreos.updates.deadend"] = json!("true");
        graph["nodes"][3]["metadata"]["org.fedoraproject.coreos.updates.deadend_reason"] =
            json!("a broken boot loader");
        server.answer(200, graph);
        host.run(&["check"]);
        fails_with(&host, "4.0 is a dead end and gets no more updates: a broken boot loader");
    }
}

fn the_stream_is_found_wherever_an_image_records_it<O: Ostree>() {
    let (servers, by_version) = (O::new(), Place::Image("stock", "1.0"));
    for (label, annotation, stream) in [
        (Some("com.coreos.stream=next"), Some("fedora-coreos.stream=other"), Some("next")),
        (Some("fedora-coreos.stream=testing"), None, Some("testing")),
        (None, Some("fedora-coreos.stream=rawhide"), Some("rawhide")),
        (None, None, None),
    ] {
        let entry = publish(&servers, &Release { label, annotation, ..by_version.coreos("1.0") });
        let host = servers.install(by_version, None);
        let server = following(&host, graph(&[&entry], &[]));
        match stream {
            Some(stream) => {
                host.becomes_idle();
                assert!(server.requests()[0].0.contains(&format!("stream={stream}&")), "{:?}", server.requests());
            }
            None => fails_with(&host, "names no Fedora CoreOS stream"),
        }
    }
}

fn a_derived_image_follows_its_tag_and_is_never_rebased_to_the_stock_one<O: Ostree>() {
    let (servers, own) = (O::new(), Place::Image("derived", "stable"));
    let old = publish(&servers, &Place::STOCK.coreos("1.0"));
    publish(&servers, &own.coreos("1.0"));
    let host = servers.install(own, None);
    let new = publish(&servers, &Place::STOCK.coreos("2.0"));
    publish(&servers, &own.coreos("2.0"));
    let _server = following(&host, graph(&[&old, &new], &[(0, 1)]));
    fails_with(&host, "set update.graph-url = \"\"");
    assert_eq!(O::deployments(&host), ["1.0 booted"]);
    host.configure("update.graph-url = ''");
    assert_eq!(turns(host.start().finishes(1)), ["2.0 upgraded"]);
    assert_eq!(O::booted_origin(&host), own.origin(&servers));
}

fn a_stock_image_follows_the_graph_to_another_repository<O: Ostree>() {
    let (servers, moved) = (O::new(), Place::Image("moved", "stable"));
    let first = publish(&servers, &Place::STOCK.coreos("1.0"));
    let host = servers.install(Place::STOCK, None);
    let [second, third] = ["2.0", "3.0"].map(|version| publish(&servers, &moved.coreos(version)));
    let server = Web::answering(200, graph(&[&first, &second], &[(0, 1)]));
    let configuration = format!("update.graph-url = '{}'\n", server.url);
    host.configure(&format!("{configuration}{}", window_in(6)));
    host.start().waits_for("the window");
    // What is staged has the new origin already.
    server.answer(200, graph(&[&first, &second, &third], &[(0, 1), (0, 2)]));
    checks(&host);
    host.configure(&configuration);
    assert_eq!(turns(host.start().finishes(1)), ["3.0 upgraded"]);
    assert_eq!(O::booted_origin(&host), moved.origin(&servers));
}

fn a_release_that_was_rolled_back_from_is_skipped<O: Ostree>() {
    let servers = O::new();
    let first = publish(&servers, &Place::STOCK.coreos("1.0"));
    let host = servers.install(Place::STOCK, None);
    let [second, third] = ["2.0", "3.0"].map(|version| publish(&servers, &Place::STOCK.coreos(version)));
    let _server = following(&host, graph(&[&first, &second, &third], &[(0, 1), (0, 2)]));
    assert!(O::admin(host.finishes(1), Admin::Rollback));
    checks(host.waits_for("rolled back from 3.0"));
    assert_eq!(O::deployments(&host), ["1.0 booted", "3.0"]);
}

fn the_end_of_updates_for_an_ostree_ref_is_a_fault<O: Ostree>() {
    let servers = O::new();
    let last = publish(&servers, &Place::Ref.coreos("42.20250929.3.0"));
    let host = servers.install(Place::Ref, None);
    host.run(&["doctor"])
        .expect(1, "ERROR staging")
        .says("fix: rpm-ostree rebase --bypass-driver ostree-image-signed:");
    let _server = following(&host, graph(&[&last], &[]));
    fails_with(&host, "comes only as a container image; run `rpm-ostree rebase");
    assert!(!host.log().contains("up to date"));
}

fn a_dead_or_lying_graph_is_named_and_changes_nothing<O: Ostree>() {
    let servers = O::new();
    let first = publish(&servers, &Place::STOCK.coreos("1.0"));
    let host = servers.install(Place::STOCK, None);
    publish(&servers, &Place::STOCK.coreos("2.0"));
    let server = following(&host, graph(&[&first], &[(0, 7)]));
    host.becomes_idle();
    let leading_to = |payload: &str| {
        let entry = ("2.0".into(), format!("{}@{payload}", servers.repository("stock")));
        graph(&[&first, &entry], &[(0, 1)]).to_string()
    };
    for (code, body, words) in [
        (503, String::new(), "answered 503"),
        (200, "<html>".into(), "sent no update graph"),
        (200, graph(&[], &[]).to_string(), "1.0 is not in the update graph"),
        (200, leading_to(""), "names no usable oci payload"),
        (200, leading_to(&format!("sha256:{}", "f".repeat(64))), "manifest unknown"),
    ] {
        server.answer(code, body);
        host.run(&["check"]);
        fails_with(&host, words);
        assert_eq!(O::deployments(host.has_not_rebooted()), ["1.0 booted"]);
    }
}

fn a_pin_or_a_ban_chooses_among_the_releases_that_the_graph_leads_to<O: Ostree>() {
    let (servers, place) = (O::new(), Place::STOCK);
    let first = publish(&servers, &place.coreos("1.0"));
    let host = servers.install(place, None);
    let [two, later, three] = ["2.1", "2.2", "3.0"].map(|version| publish(&servers, &place.coreos(version)));
    let server = Web::answering(200, graph(&[&first, &two, &later, &three], &[(0, 1), (0, 2), (0, 3), (1, 3)]));
    host.configure(&format!("[update]\ngraph-url = '{}'\npin = ['2.*']\nban = ['2.2']", server.url));
    host.start().waits_for("update.pin holds back 3.0");
    assert_eq!(
        (turns(&host), O::deployments(&host)),
        (vec!["2.1 upgraded".into()], vec!["2.1 booted".into(), "1.0".into()])
    );
}
