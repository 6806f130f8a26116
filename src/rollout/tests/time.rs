//! Windows, durations and schedules.

use crate::{
    rollout::{
        policy::{Schedule, Window, Windows, offset},
        time::{DAY, HOUR, MINUTE, after, parse_duration, show_duration},
    },
    testing::seeded,
};
use jiff::{Timestamp, tz::TimeZone};
use proptest::prelude::*;
use std::time::Duration;

fn windows(zone: &str, allow: &[&str], deny: &[&str]) -> Windows {
    let (allow, deny) = (allow.iter().map(|text| text.parse().unwrap()), deny.iter().map(|text| text.parse().unwrap()));
    Windows { zone: TimeZone::get(zone).unwrap(), allow: allow.collect(), deny: deny.collect() }
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn a_window_belongs_to_the_day_it_starts() {
    let saturday = windows("UTC", &["Sat 22:00-04:00"], &[]);
    for (time, is_open) in [
        ("26T03:00", false),
        ("26T21:59", false),
        ("26T22:00", true),
        ("27T03:59", true),
        ("27T04:00", false),
        ("27T22:00", false),
    ] {
        assert_eq!(saturday.is_open(at(&format!("2026-12-{time}Z"))), is_open, "{time}");
    }
}

#[test]
fn openings_are_right_on_both_daylight_saving_nights_and_after_freezes() {
    for (allow, deny, from, expected) in [
        // Clocks go from 02:00 to 03:00.
        ("02:30-04:00", None, "2026-03-29T00:00+01:00", "2026-03-29T03:00+02:00"),
        ("02:10-02:50", None, "2026-03-29T00:00+01:00", "2026-03-30T02:10+02:00"),
        // Clocks go from 03:00 to 02:00.
        ("02:10-02:50", None, "2026-10-25T00:00+02:00", "2026-10-25T02:10+02:00"),
        ("02:10-02:50", None, "2026-10-25T02:55+02:00", "2026-10-25T02:10+01:00"),
        ("04:00-05:00", None, "2026-10-25T00:00+02:00", "2026-10-25T04:00+01:00"),
        ("Sun 22:00-04:00", Some("2026-12-20..2027-01-03"), "2026-12-19T12:00+01:00", "2027-01-04T00:00+01:00"),
        ("Mon 01:00-02:00", Some("2026-01-01..2036-01-01"), "2026-12-19T12:00+01:00", "2036-01-07T01:00+01:00"),
    ] {
        assert_eq!(
            windows("Europe/Berlin", &[allow], deny.as_slice()).next_opening(at(from)),
            Some(at(expected)),
            "{allow} from {from}"
        );
    }
}

#[test]
fn windows_mean_what_people_type_and_a_typo_is_refused() {
    for (typed, canonical) in [
        ("MONDAY - friday 4:00 – 24:00", "Mon-Fri 04:00-24:00"),
        ("sat, Sun 22:00-0:00", "Sat-Sun 22:00-24:00"),
        ("Fri-Mon,Weds 1:00-2:00", ""),
        ("Fri-Mon,Wed 1:00-2:00", "Mon,Wed,Fri-Sun 01:00-02:00"),
        ("mo,tu,su 1:00-2:00", "Mon-Tue,Sun 01:00-02:00"),
        ("Mon-Sun 00:00-24:00", "00:00-24:00"),
    ] {
        assert_eq!(typed.parse::<Window>().map(|window| window.to_string()).unwrap_or_default(), canonical);
    }
    for typo in [
        "",
        "Sat",
        "Sta 1:00-2:00",
        "S 1:00-2:00",
        "Sat, 1:00-2:00",
        "1:00-1:00",
        "22:00-4",
        "1:00-25:00",
        "1:60-3:00",
        "1:00-2:00 Sat",
        "1:00-2:00pm",
        "24:00-1:00",
        "1:0-2:00",
    ] {
        assert!(typo.parse::<Window>().is_err(), "{typo}");
    }
}

#[test]
fn monthly_windows_cross_month_ends_and_clock_changes() {
    for (allow, from, expected) in [
        (
            "second Tue +3d 22:00-04:00",
            "2027-01-01T00:00Z",
            ["Fri 2027-01-15 22:00 CET", "Sat 2027-01-16 04:00 CET", "Fri 2027-02-12 22:00 CET"],
        ),
        (
            "LAST saturday 00:00-24:00",
            "2027-01-01T00:00Z",
            ["Sat 2027-01-30 00:00 CET", "Sun 2027-01-31 00:00 CET", "Sat 2027-02-27 00:00 CET"],
        ),
        (
            "last Thu 22:00-04:00",
            "2026-12-28T00:00Z",
            ["Thu 2026-12-31 22:00 CET", "Fri 2027-01-01 04:00 CET", "Thu 2027-01-28 22:00 CET"],
        ),
        (
            "last Fri +3d 1:00-2:00",
            "2028-02-01T00:00Z",
            ["Mon 2028-02-28 01:00 CET", "Mon 2028-02-28 02:00 CET", "Mon 2028-04-03 01:00 CEST"],
        ),
        (
            "1st Mon -1d 1:00-2:00",
            "2027-02-02T00:00Z",
            ["Sun 2027-02-28 01:00 CET", "Sun 2027-02-28 02:00 CET", "Sun 2027-04-04 01:00 CEST"],
        ),
        // The one in March does not exist, and the one in October does twice.
        (
            "last Sun 02:10-02:50",
            "2027-03-01T00:00Z",
            ["Sun 2027-04-25 02:10 CEST", "Sun 2027-04-25 02:50 CEST", "Sun 2027-05-30 02:10 CEST"],
        ),
        (
            "last Sun 02:10-02:50",
            "2027-10-01T00:00Z",
            ["Sun 2027-10-31 02:10 CEST", "Sun 2027-10-31 02:50 CEST", "Sun 2027-10-31 02:10 CET"],
        ),
    ] {
        let windows = windows("Europe/Berlin", &[allow], &[]);
        let edges = windows.upcoming(at(from)).flat_map(|(start, end)| [start, end.unwrap()]);
        assert_eq!(edges.take(3).map(|edge| windows.show(edge)).collect::<Vec<_>>(), expected, "{allow}");
    }
    let frozen = windows("UTC", &["second Tue 2:00-6:00"], &["2027-01-12", "2027-02-09"]);
    assert_eq!(frozen.next_opening(at("2026-12-09T00:00Z")), Some(at("2027-03-09T02:00Z")));
    let last = |allow: &[&str]| windows("UTC", allow, &[]).last_monthly(at("2027-01-12T03:00Z"));
    assert_eq!(
        [last(&["second Tue 2:00-6:00"]), last(&["second Tue 2:00-6:00", "Sat 2:00-6:00"])],
        [Some(at("2026-12-08T02:00Z")), None]
    );
}

#[test]
fn a_monthly_window_reads_alike_or_shows_the_right_spelling() {
    let read = |days: &str| format!("{days} 22:00-04:00").parse::<Window>().map(|window| window.to_string());
    for typed in ["Second TUESDAY + 3 days", "2nd tue+3D", "second Tue of the month +3d"] {
        assert_eq!(read(typed).as_deref(), Ok("second Tue +3d 22:00-04:00"));
    }
    for (typed, right) in [
        ("second Tue +3", "second Tue +3d"),
        ("second Tue 3d", "second Tue +3d"),
        ("Month Second Tuesday Offset3", "second Tue +3d"),
        ("TUE#3", "third Tue"),
        ("1 Mon", "first Mon"),
        ("Tue +3d", "second Tue +3d"),
        ("second Tue +40d", "second Tue +27d"),
        ("fifth Sat", "last Sat"),
        ("second last Fri", "last Fri -7d"),
        ("every second Tue", "second Tue"),
        ("every other Tue", "second Tue"),
        ("first,third Tue", "third Tue"),
        ("second Tue-Thu", "second Tue +2d"),
        ("last day", "second Tue"),
        ("15th", "second Tue"),
    ] {
        let advice = read(typed).unwrap_err();
        assert!(advice[typed.len()..].contains(&format!("\"{right}\"")), "{advice}");
    }
}

#[test]
fn durations_mean_what_people_type() {
    for (typed, canonical) in [
        ("1d", "1d"),
        ("1h30m", "1h30m"),
        ("90 min", "1h30m"),
        ("1.5H", "1h30m"),
        (" 1 Hour 30 minutes ", "1h30m"),
        ("0s", "0s"),
    ] {
        assert_eq!(show_duration(parse_duration(typed).unwrap()), canonical);
    }
    for (typo, why) in [
        ("-5m", "negative"),
        ("30", "no unit"),
        ("1h30", "no unit"),
        ("", "not a duration"),
        ("1 month", "not a unit"),
        ("999999999999999999999d", "limit"),
    ] {
        assert!(parse_duration(typo).unwrap_err().contains(why), "{typo}");
    }
}

#[test]
fn a_look_is_due_first_at_start_then_on_schedule_and_at_once_after_downtime_or_a_clock_step() {
    let (zone, now) = (TimeZone::get("Europe/Berlin").unwrap(), at("2026-03-28T12:00+01:00"));
    let next = |schedule: &str, last: Option<Timestamp>| {
        schedule.parse::<Schedule>().unwrap().next_check(last, now, &zone, 7 * MINUTE)
    };
    assert_eq!(next("@DAILY", None), now);
    assert_eq!(next("@daily", Some(at("2026-03-28T00:07+01:00"))), at("2026-03-29T00:07+01:00"));
    assert_eq!(next("0 */6 * * *", Some(now)), at("2026-03-28T12:07+01:00"));
    assert_eq!(next("30 2,14 * * sun", Some(now)), at("2026-03-29T03:07+02:00"));
    assert!(next("@weekly", Some(at("2026-01-01T00:00Z"))) < now);
    assert_eq!(next("@daily", Some(after(now, DAY))), now);
    assert!(
        ["* * * * * *", "61 * * * *", "0 0 30 2 *", "@often", ""].iter().all(|typo| typo.parse::<Schedule>().is_err())
    );
    assert_eq!((offset(601, 10 * MINUTE).as_secs(), offset(601, Duration::ZERO).as_secs()), (1, 0));
}

const WINDOW: &str = r"((Mon|Wed|Sat|Sun)(-(Tue|Fri|Sun))?(,Thu)? |(first|last) (Sat|Sun) (\+1d )?)?(0?[0-4]|2[23]):[03]0-(0?[0-5]|24):00";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_printed_duration_reads_back(milliseconds in 0..365 * 86_400_000_u64) {
        let duration = Duration::from_millis(milliseconds);
        prop_assert_eq!(parse_duration(&show_duration(duration)), Ok(duration));
    }

    #[test]
    fn a_printed_window_reads_back_in_any_case_and_spacing(text in WINDOW) {
        if let Ok(window) = text.parse::<Window>() {
            prop_assert_eq!(window.to_string().to_uppercase().replace('-', " - ").parse::<Window>(), Ok(window));
        }
    }

    #[test]
    fn a_stray_letter_never_changes_a_window(text in WINDOW, position in any::<prop::sample::Index>(), stray in "[a-z;./]") {
        let mut typo = text.clone();
        typo.insert_str(position.index(text.len() + 1), &stray);
        prop_assert!(typo.parse::<Window>().is_err() || typo.parse::<Window>() == text.parse::<Window>(), "{typo}");
    }

    #[test]
    fn the_next_opening_is_the_first_open_moment(
        text in WINDOW,
        zone in prop::sample::select(&["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"][..]),
        changes in 0..2_usize,
        hours in 0..48_u32,
    ) {
        prop_assume!(text.parse::<Window>().is_ok());
        let windows = windows(zone, &[&text], &[]);
        let change = windows.zone.following(at("2026-01-01T00:00Z")).nth(changes).unwrap().timestamp();
        let from = after(change.checked_sub(DAY).unwrap(), HOUR * hours);
        let first = (0..).map(|step| after(from, 30 * MINUTE * step)).find(|&instant| windows.is_open(instant));
        prop_assert_eq!(windows.next_opening(from), first);
    }
}
