use super::*;
use crate::{
    report::fleet::Standing,
    rollout::{
        cluster::{Labels, Node},
        format::{decode, encode},
        names::{NodeName, Pool},
        round::Lacking,
        time::{DAY, after},
    },
};
use jiff::Timestamp;

fn day(number: u32) -> Timestamp {
    after(Timestamp::constant(1_800_000_000, 0), DAY * number)
}

fn lacks(name: &str, version: u32, since: u32, ids: &[u32]) -> Lacking {
    let cves = (!ids.is_empty()).then(|| ids.iter().map(|id| format!("2027-{id:04}").parse().unwrap()).collect());
    let (name, version, since) = (name.into(), format!("3.0.{version}-1~deb12u3"), Some(day(since)));
    Lacking { name, version, source: None, since, held: None, cves, severity: None }
}

/// It has checked on that day.
fn node(name: &str, checked: u32, packages: &[Lacking]) -> NodeReport {
    let report = NodeReport::of(&Node { name: NodeName::new(name), ..Node::default() }, day(0));
    NodeReport { state: Standing::Behind, last_check: Some(day(checked)), packages: Some(packages.into()), ..report }
}

fn census(nodes: &[NodeReport]) -> Census {
    let mut census = Census::of_whole_pool();
    nodes.iter().for_each(|node| census.add(node));
    census
}

/// Returns whether it wrote.
fn tally(stored: &mut Labels, today: u32, nodes: &[NodeReport]) -> bool {
    let mut log = Log::open_part(stored);
    log.take_in(&census(nodes), day(today));
    let changes = log.changes(stored, day(today));
    for (key, text) in changes.clone() {
        stored.remove(&key);
        stored.extend(text.map(|text| (key, text)));
    }
    !changes.is_empty()
}

fn report(stored: &Labels, today: u32, nodes: &[NodeReport]) -> PoolFixes {
    let period = Period { start: day(today.saturating_sub(400)), now: day(today), within: Some(5 * DAY) };
    PoolFixes::new(Pool::new("a"), Some(Log::whole(stored)), census(nodes), period)
}

fn lines(fixes: &PoolFixes) -> Vec<String> {
    let line = |row: &FixRow| {
        let (id, on) = (row.cve.map_or("-".into(), |id| id.to_string()), fixes.open_on(row));
        let names = |nodes: &[&NodeName]| nodes.iter().map(|name| name.to_string()).collect::<String>();
        let state =
            row.fixed.map_or(format!("open {}?{}", names(&on.nodes), names(&on.unknown_nodes)), |_| "fixed".into());
        format!("{id} {} {state}{}", row.days, if row.late { " late" } else { "" })
    };
    fixes.rows.iter().map(line).collect()
}

#[test]
fn an_id_is_dated_by_its_first_version_and_closed_when_the_last_node_has_it() {
    let mut stored = Labels::new();
    assert!(tally(&mut stored, 0, &[node("a", 0, &[lacks("ssl", 2, 0, &[1])])]));
    let behind = [node("a", 3, &[lacks("ssl", 3, 3, &[2])]), node("b", 3, &[lacks("ssl", 3, 3, &[1, 2])])];
    assert!(tally(&mut stored, 3, &behind) && !tally(&mut stored, 4, &behind));
    assert_eq!(lines(&report(&stored, 4, &behind)), ["CVE-2027-0001 4 open b?", "CVE-2027-0002 1 open ab?"]);
    // The second Node is deleted.
    tally(&mut stored, 6, &[node("a", 6, &[])]);
    let fixes = report(&stored, 9, &[]);
    assert_eq!(lines(&fixes), ["CVE-2027-0001 6 fixed late", "CVE-2027-0002 3 fixed"]);
    assert_eq!((fixes.times().median_days, fixes.times().worst_days), (Some(4.5), Some(6.0)));
}

#[test]
fn a_node_that_cannot_answer_for_a_fix_keeps_it_open() {
    let mut stored = Labels::new();
    tally(&mut stored, 2, &[node("a", 2, &[lacks("ssl", 2, 2, &[1])])]);
    let clean = node("b", 3, &[]);
    for (doubtful, expected) in [
        (node("b", 1, &[]), "?b"),
        (NodeReport { needs_reboot: true, ..clean.clone() }, "?b"),
        (NodeReport { more_packages: 1, ..clean.clone() }, "?b"),
        (NodeReport { packages: None, ..clean.clone() }, "?b"),
        (NodeReport { state: Standing::Failing, ..clean.clone() }, "?b"),
        (node("b", 3, &[lacks("ssl", 2, 2, &[])]), "b?"),
    ] {
        let nodes = [node("a", 3, &[]), doubtful];
        assert!(!tally(&mut stored, 3, &nodes));
        assert_eq!(lines(&report(&stored, 3, &nodes)), [format!("CVE-2027-0001 1 open {expected}")]);
    }
    let unlogged = report(&stored, 3, &[clean]);
    assert_eq!(lines(&unlogged), ["CVE-2027-0001 1 fixed"]);
    assert!(unlogged.gaps.concat().contains("they count until now"));
}

#[test]
fn one_nodes_word_closes_nothing_and_a_node_from_an_old_image_does_not_move_an_old_date() {
    let mut stored = Labels::new();
    tally(&mut stored, 0, &[node("a", 0, &[lacks("ssl", 2, 0, &[1])])]);
    let mut log = Log::open_part(&stored);
    log.take_in(&Census::default(), day(1));
    assert!(log.changes(&stored, day(1)).is_empty());
    tally(&mut stored, 1, &[node("a", 1, &[])]);
    let new = [node("new", 50, &[lacks("ssl", 2, 50, &[1]), lacks("tool", 2, 50, &[])])];
    assert_eq!(
        lines(&report(&stored, 52, &new)),
        ["CVE-2027-0001 1 fixed", "CVE-2027-0001 2 open new?", "- 2 open new?"]
    );
}

#[test]
fn four_hundred_days_of_daily_rounds_fit_and_what_does_not_is_said_to_be_lost() {
    for (sources, is_cut) in [(7, false), (20, true)] {
        let mut stored = Labels::new();
        for today in 0..410 {
            let ids = |source: u32| [0, 1, 2].map(|id| today * 100 + source * 3 + id);
            let package = |source| lacks(&format!("libsomething{source}"), today, today, &ids(source));
            tally(&mut stored, today, &[node("a", today, &(0..sources).map(package).collect::<Vec<_>>())]);
        }
        assert!(stored.iter().map(|(key, text)| key.len() + text.len()).sum::<usize>() <= ROOM + 100);
        let fixes = report(&stored, 409, &[]);
        assert_eq!(fixes.gaps.concat().contains("was full"), is_cut);
        assert_eq!(fixes.rows.len() >= 400 * 3 * sources as usize, !is_cut);
    }
}

#[test]
fn the_stored_samples_open_whole_and_an_entry_of_a_newer_release_is_left_alone() {
    let sample: Labels = serde_json::from_str(include_str!("../../../tests/formats/fixes-1.json")).unwrap();
    for (key, text) in &sample {
        let again =
            if key == "span" { encode(&decode::<Span>(text).unwrap()) } else { encode(&decode::<Fix>(text).unwrap()) };
        assert_eq!(again, *text);
    }
    let (mut stored, nodes) = (Labels::new(), [node("a", 0, &[lacks("ssl", 2, 0, &[1])])]);
    tally(&mut stored, 0, &nodes);
    stored.values_mut().for_each(|text| *text = text.replace("\"version\":1", "\"version\":2"));
    assert!(!tally(&mut stored, 1, &nodes));
    assert!(report(&stored, 1, &nodes).gaps.concat().contains("1 entries in the log of pool a cannot be read"));
}

#[test]
fn a_node_whose_mirror_lags_opens_the_row_again_and_a_sentinel_or_a_replaced_kernel_has_none() {
    let (mut stored, sentinel) = (Labels::new(), NodeReport { source: Some("sentinel".into()), ..node("s", 0, &[]) });
    let lacking = |since| [lacks("ssl", 2, since, &[1]), lacks("tool", 2, since, &[])];
    let kernel = lacks("linux-image-6.1.0-30-amd64", 2, 0, &[]);
    tally(&mut stored, 0, &[node("a", 0, &[&lacking(0)[..], &[kernel]].concat())]);
    tally(&mut stored, 1, &[node("a", 1, &[]), node("b", 1, &[]), NodeReport { packages: None, ..sentinel.clone() }]);
    assert_eq!(lines(&report(&stored, 2, &[])), ["- 1 fixed", "CVE-2027-0001 1 fixed"]);
    let fixes = report(&stored, 6, &[node("b", 6, &lacking(3)), sentinel]);
    assert_eq!(lines(&fixes), ["- 6 open b? late", "CVE-2027-0001 6 open b? late"]);
    assert!(fixes.gaps.concat().contains("leaves out s."));
}

#[test]
fn open_fixes_alone_do_not_outgrow_the_log() {
    let mut stored = Labels::new();
    let ids: Vec<_> = (0..200).collect();
    for today in 1..5 {
        let packages: Vec<_> = (0..100).map(|it| lacks(&format!("lib{today}-{it}"), 1, today, &ids)).collect();
        tally(&mut stored, today, &[node("a", today, &packages), node("silent", 0, &[])]);
    }
    assert!(stored.iter().map(|(key, text)| key.len() + text.len()).sum::<usize>() <= ROOM + 100);
    assert!(report(&stored, 5, &[]).gaps.concat().contains("was full"));
}
