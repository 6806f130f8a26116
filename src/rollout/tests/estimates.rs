//! Tables for the end of a rollout.

use super::world::policy;
use crate::rollout::{
    status::Outlook,
    time::{HOUR, MINUTE},
};
use jiff::Timestamp;

#[test]
fn the_end_follows_from_turns_slots_soak_windows_and_freezes() {
    let now: Timestamp = "2027-01-04T00:00Z".parse().unwrap();
    let nightly = "window.allow = ['01:00-02:00']";
    let frozen = format!("{nightly}\nwindow.deny = ['2027-01-05']");
    type Case<'a> = (&'a str, &'a [(usize, usize)], usize, Option<(usize, u32)>, Option<(&'a str, usize)>);
    let cases: [Case<'_>; 10] = [
        ("", &[(6, 1)], 0, None, Some(("04T01:00", 1))),
        ("", &[(6, 3)], 0, None, Some(("04T00:20", 1))),
        ("", &[(4, 3), (4, 3), (2, 1)], 0, None, Some(("04T01:00", 1))),
        ("", &[(1, 1)], 1, None, Some(("04T00:15", 1))),
        ("", &[], 1, None, Some(("04T00:05", 0))),
        ("", &[(4, 3)], 0, Some((1, 2)), Some(("04T02:20", 1))),
        ("", &[(6, 3)], 0, Some((3, 2)), Some(("04T02:40", 1))),
        (nightly, &[(8, 1)], 0, None, Some(("05T01:20", 2))),
        (&frozen, &[(8, 1)], 0, None, Some(("06T01:20", 2))),
        ("window.allow = ['01:00-01:02']", &[(1, 1)], 0, None, None),
    ];
    for (configuration, groups, holders, soak, expected) in cases {
        let outlook = Outlook {
            now,
            resumes: now,
            under_way: vec![now - 5 * MINUTE; holders],
            groups: groups.into(),
            first_nodes: soak.map_or(0, |(kinds, _)| kinds),
            soak: soak.map_or(0, |(_, hours)| hours) * HOUR,
            turn: 10 * MINUTE,
            in_window: 3 * MINUTE,
            windows: &policy(configuration).windows,
        };
        let estimate = outlook.estimate().map(|it| (it.end.strftime("%dT%H:%M").to_string(), it.windows));
        assert_eq!(estimate, expected.map(|(end, windows)| (end.into(), windows)), "{configuration} {groups:?}");
    }
}
