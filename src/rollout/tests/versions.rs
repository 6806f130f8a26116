//! Versions, lists and rules as text.

use super::packages::versions;
use crate::{
    rollout::round::{List, MOST_VERSIONS, NoList, Reason, Rule, Rules, Scheme, Version},
    testing::{mutated, seeded},
};
use proptest::prelude::*;

/// Each line is two versions. The guests' tests hold the third word to what dpkg and rpm say.
#[test]
fn versions_are_ordered_as_dpkg_and_rpm_order_them() {
    let files = [
        (Scheme::Dpkg, include_str!("../../../tests/versions/dpkg.txt")),
        (Scheme::Rpm, include_str!("../../../tests/versions/rpm.txt")),
    ];
    for (scheme, pairs) in files {
        for line in pairs.lines() {
            let [left, right, order] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            assert_eq!((scheme.compare(left, right) as i8).to_string(), order, "{scheme:?}: {line}");
        }
    }
}

#[test]
fn a_list_that_is_edited_or_too_long_is_refused() {
    let list = List::new(versions("a=2 b=1:3-1")).unwrap();
    let read = |text: &str| List::parse_as(list.id(), text);
    assert_eq!(read(&list.text().replace('\n', "\r\n")), Ok(list.clone()));
    for text in ["", "a any 2\n", "a any 2\nb any 1:3-2\n", "--purge any 2\n", "a any *\n", "../a any 2\n", "a 2\n"] {
        assert_eq!(read(text), Err(NoList::Damaged), "{text}");
    }
    let long: String = (0..=MOST_VERSIONS).map(|index| format!("p{index} any 1\n")).collect();
    assert_eq!([read(&long), read(&"x".repeat(1 << 20))], [Err(NoList::TooLong), Err(NoList::TooLong)]);
}

#[test]
fn a_rule_may_leave_out_the_epoch_and_the_revision() {
    let version = Version::new("openssl", "amd64", "1:3.0.15-1~deb12u1").unwrap();
    let against = |pin: &[&str], ban: &[&str]| {
        let [pin, ban] = [pin, ban].map(|rules| rules.iter().map(|rule| rule.parse().unwrap()).collect());
        Rules { pin, ban, ..Rules::default() }.against(&version)
    };
    for rule in ["openssl=1:3.0.15-1~deb12u1", "openssl = 3.0.15-1~deb12u1", "openssl==3.0.15", "open*=3.0.*"] {
        assert_eq!([against(&[rule], &[]), against(&[rule], &[rule])], [None, Some(Reason::Banned)], "{rule}");
    }
    assert_eq!(against(&["openssl=3.0.1"], &["openssl=3.0", "libssl3=*", "3.0.15"]), Some(Reason::Pinned));
    assert_eq!(against(&["openssl=3.0.1", "openssl=3.0.15", "other=1"], &[]), None);
    assert!(["", "a=", "=1", "a>=1", "a=1,b=2", "a 1", "a=1\nPin: x"].iter().all(|typo| typo.parse::<Rule>().is_err()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzzed_lists_and_rules_are_refused_or_read_back(text in mutated(&["a amd64 1:2~b-1\nb i386 3^c\n", "a*=1:2.*"])) {
        if let Ok(list) = List::parse(&text) {
            prop_assert_eq!(List::parse_as(list.id(), &list.text()), Ok(list.clone()));
            for (version, other) in list.iter().zip(list.iter().rev()) {
                prop_assert!([Scheme::Dpkg, Scheme::Rpm].iter().all(|it| !it.is_newer(version, other) || !it.is_newer(other, version)));
            }
        }
        prop_assert!(text.parse::<Rule>().ok().is_none_or(|rule| rule.to_string().parse() == Ok(rule)));
    }
}
