use super::{EXAMPLE, Origin, from_text};
use crate::rollout::text::matches_any;

use std::fs;

fn canonical(text: &str) -> String {
    let shown = super::as_toml(&from_text(text).unwrap().shown);
    shown.lines().filter(|line| !line.starts_with('#')).flat_map(|line| [line, "\n"]).collect()
}

fn mistakes(text: &str) -> String {
    from_text(text).unwrap_err().to_string()
}

#[test]
fn the_example_shows_every_key_with_its_default() {
    let uncommented = EXAMPLE
        .lines()
        .filter(|line| !line.starts_with("# ") || line.starts_with("#  "))
        .map(|line| line.trim_start_matches('#'));
    let uncommented = uncommented.collect::<Vec<_>>().join("\n");
    assert_eq!((canonical(&uncommented), canonical(EXAMPLE)), (canonical(""), canonical("")));
    let keys =
        |text: &str| text.lines().filter_map(|line| Some(line.split_once(" = ")?.0.to_owned())).collect::<Vec<_>>();
    assert_eq!(keys(&uncommented), keys(&canonical("")));
    assert_eq!(from_text("").unwrap().warnings, [""; 0]);
}

#[test]
fn what_people_type_is_printed_alike_and_reads_back() {
    let plain = canonical(
        "[window]\ntimezone = 'Europe/Helsinki'\nallow = ['Mon-Fri 04:00-24:00']\ndeny = ['2026-12-24']\n[drain]\ntimeout = '1h30m'\n[update]\nsource = 'apt'\n[rollout]\npool = 'gpu'",
    );
    let typed = "\u{feff}[Window]\r\nTimeZone = 'europe/helsinki'\r\nallow = 'monday - FRIDAY 4:00 - 24:00'\r\ndeny = [2026-12-24]\r\n\
                 [drain]\r\ntimeout = '90 Min'\r\nforce = 'False'\r\n[update]\r\nsource = 'APT'\r\n[rollout]\r\npool = 'GPU'";
    assert_eq!((canonical(typed), canonical(&plain)), (plain.clone(), plain));
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line_its_text_and_a_suggestion() {
    let text = "pool = 'a'\n[windw]\nx = 1\n[window]\nalow = []\ntimezone = 'Helsinki'\nallow = [\n'Sat 1:00-2:00',\n'Stu 1:00-2:00']\n\
                [drain]\ntimeout = '-5m'\ngrace-period = 10\nretry-after = 5m\n[rollout]\nmax_unavailable = 2\nsoak = ['1h']";
    let expected = [
        "test.toml:1: unknown key `pool`; it belongs under [rollout]",
        "test.toml:2: unknown section `windw`; did you mean \"window\"?",
        "test.toml:5: unknown key `window.alow`; did you mean \"allow\"?",
        "test.toml:6: window.timezone = `Helsinki`: unknown time zone; did you mean \"Europe/Helsinki\"?",
        "test.toml:9: window.allow = `Stu 1:00-2:00`: \"Stu\" is not a day",
        "test.toml:11: drain.timeout = `-5m`: a duration cannot be negative",
        "test.toml:12: drain.grace-period = `10`: 10 has no unit",
        "in `retry-after = 5m`; put the value in straight double quotes",
        "test.toml:15: unknown key `rollout.max_unavailable`; did you mean \"max-unavailable\"?",
        "test.toml:16: rollout.soak takes one value",
    ];
    let report = mistakes(text);
    assert!(
        report.lines().count() == expected.len()
            && report.lines().zip(expected).all(|(line, words)| line.contains(words)),
        "{report}"
    );
}

#[test]
fn no_way_of_getting_a_window_wrong_opens_it() {
    for typo in [
        "window.allow = ''",
        "window.allow = ['']",
        "window.allow = [['Sat 1:00-2:00']]",
        "window.allow = { sat = '1:00-2:00' }",
        "[[window]]\nallow = ['Sat 1:00-2:00']",
        "[window]\nallow = ['Sat 1:00-2:00']\nALLOW = []",
        "[window]\nallow = ['Sat 1:00-2:00']\nallow = []",
        "[window]\nallow = [“Sat 1:00-2:00”]",
        "window.deny = ['2026-12-20..2026-01-03']",
        "window.deny = ['26-12-20']",
        "window.deny = ['2026-02-30']",
        "window.timezone = ''",
    ] {
        assert!(from_text(typo).is_err(), "{typo}");
    }
}

#[test]
fn a_secret_is_in_no_mistake_and_unsafe_values_get_a_warning() {
    for text in [
        "notify.slack = ['hooks.example.com/hunter2']",
        "notify.slack = [https://example.com/hunter2]",
        "[notify]\nslack = hooks.example.com/hunter2",
    ] {
        assert!(!mistakes(text).contains("hunter2"), "{text}");
    }
    for text in [
        "health.settle = '0s'",
        "drain.force = true",
        "drain.grace-period = '0s'",
        "rollout.max-unavailable = '100%'",
        "packages.exclude = []",
        "update.sentinel = '/sentinel/reboot-required'",
        "update.sentinel = '/tmp/reboot-required'",
        "update.sentinel-command = 'needs-restarting --reboothint'",
        "update.sentinel-command = 'true'\nupdate.source = 'apt'",
        "drain.skip = ['app!=csi-attacher,app!=csi-provisioner']",
        "gates.exclude-alerts = '.*'",
        "gates.include-alerts = 'Ceph.*'",
        "gates.prometheus-url = 'http://prometheus.monitoring.svc.cluster.local'",
    ] {
        let warnings = from_text(text).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].starts_with(text.split(' ').next().unwrap()), "{warnings:?}");
    }
}

#[test]
fn a_pattern_that_matches_no_real_alert_draws_the_right_spelling() {
    let warnings = |pattern| {
        from_text(&format!("gates.prometheus-url = 'http://127.0.0.1:1'\ngates.include-alerts = '{pattern}'"))
            .unwrap()
            .warnings
    };
    for (typed, meant) in [("Ceph*", "Ceph.*"), ("A, B", "A|B"), ("A | B*", "A|B.*"), ("^Ceph", "Ceph.*")] {
        assert!(warnings(typed).concat().ends_with(&format!("did you mean \"{meant}\"?")), "{typed}");
    }
    for right in ["Ceph.*|Etcd.+", "^RebootRequired$", "(A|B)[0-9]*", "A{1,2}"] {
        assert_eq!(warnings(right), [""; 0]);
    }
}

#[test]
fn what_containers_are_confined_by_is_installed_on_a_drained_node() {
    let drain_for = from_text("").unwrap().update.drain_for;
    assert!(["apparmor", "libseccomp2:amd64", "container-selinux"].iter().all(|name| matches_any(&drain_for, name)));
}

#[test]
fn drop_ins_apply_by_name_and_files_are_bounded() {
    let root = tempfile::tempdir().unwrap();
    let (etc, origin) = (root.path().join("etc"), Origin { root: root.path().into(), ..Origin::default() });
    assert!(origin.load().is_ok() && Origin { file: Some(etc.join("missing.toml")), ..origin.clone() }.load().is_err());
    fs::create_dir_all(etc.join("host-upgrader.d")).unwrap();
    for (name, pool) in [
        ("host-upgrader.toml", "a"),
        ("host-upgrader.d/2.toml", "c"),
        ("host-upgrader.d/1.toml", "b"),
        ("host-upgrader.d/3.conf", "d"),
    ] {
        fs::write(etc.join(name), format!("rollout.pool = '{pool}'")).unwrap();
    }
    let config = origin.load().unwrap();
    assert!(&*config.access.pool == "c" && config.warnings[0].contains("3.conf is ignored"));
    fs::write(etc.join("host-upgrader.toml"), "#".repeat((1 << 20) + 1)).unwrap();
    assert!(origin.load().unwrap_err().to_string().contains("larger than the limit of 1 MiB"));
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn fuzzed_files_are_refused_with_a_place_or_read_back(
        text in crate::testing::mutated(&["[window]\nallow = ['Mon 1:00-2:00']\n[rollout]\nmax-unavailable = 2\nsoak = \"1h\" # c\n"]),
    ) {
        match from_text(&text) {
            Ok(config) => assert_eq!(canonical(&super::as_toml(&config.shown)), canonical(&text)),
            Err(mistakes) => assert!(mistakes.to_string().starts_with("test.toml:"), "{mistakes}"),
        }
    }
}

#[test]
fn a_policy_takes_no_key_that_names_a_command_a_url_a_path_or_the_host() {
    let host_only = [
        "kube",
        "update.source",
        "update.sentinel",
        "update.graph-url",
        "rollout.pool",
        "gates",
        "hooks",
        "protocol",
        "silence",
        "metrics",
        "notify",
    ];
    for super::Shown { section, key, value, .. } in from_text("").unwrap().shown {
        let name = format!("{section}.{key}");
        let is_refused = host_only.iter().any(|start| name.starts_with(start)) && key != "timeout";
        let mistakes = super::check_policy("p", &format!("\n{} = {value}", name.to_uppercase())).err();
        let expected = is_refused.then(|| format!("p:2: {name} cannot be set by a pool policy"));
        assert_eq!(mistakes.map(|it| it.to_string().split(';').next().unwrap().to_owned()), expected);
    }
}

#[test]
fn a_kept_policy_applies_only_in_its_pool_and_is_dropped_if_it_no_longer_fits() {
    use crate::rollout::{names::Pool, node::State, policy::KeptPolicy};
    let own = from_text("rollout.soak = '1h'\nrollout.pool-label = 'group'").unwrap();
    for (pool, text, soak, is_kept) in [
        ("gpu", "rollout.soak = '2h'", 2, true),
        ("other", "rollout.soak = '2h'", 1, true),
        ("gpu", "later.key = 1", 1, false),
    ] {
        let policy = Some(KeptPolicy { pool: Pool::new(pool), text: Some(text.into()), mistake: None });
        let mut state = State { policy, labelled_pool: Some(Pool::new("gpu")), ..State::default() };
        let steered = Origin::default().steered(&own, &mut state);
        assert_eq!((steered.policy.soak.as_secs() / 3600, state.policy.unwrap().text.is_some()), (soak, is_kept));
        assert_eq!(&*steered.access.pool, "gpu");
    }
}

const APPROVAL: &str = "version = 1\npool = 'staging'\n[[round]]\nname = 'a'\nfinished = 2026-12-01T10:00:00Z\npackages = ['a amd64 1:2-1']\n";

fn approval(text: &str) -> Result<crate::rollout::pool::Approval, String> {
    super::read_approval(text.into(), jiff::Timestamp::constant(1_800_000_000, 0))
}

#[test]
fn an_approval_reads_alike_however_it_was_saved_and_a_mistake_is_named() {
    let clean = approval(APPROVAL).unwrap();
    for saved in [
        super::write_approval(&clean.pool, &clean.rounds),
        format!("\u{feff}{}", APPROVAL.replace('\n', "\r\n")),
        APPROVAL.replace("pool = 's", "Pool = 'S").replace("round", "ROUND").replace("a amd64", " a  amd64"),
        APPROVAL.replace("2026-12-01T10:00:00Z", "'2026-12-01 12:00+02:00'"),
    ] {
        assert_eq!(approval(&saved).as_ref(), Ok(&clean), "{saved}");
    }
    for (from, to, cause) in [
        ("00Z", "00", "not a time with its zone"),
        ("2026-12-01T10:00:00Z", "'01/12/2026'", "not a time with its zone"),
        ("a amd64", "--purge amd64", "is no package"),
        ("packages", "pakages", "pakages"),
        ("name = 'a'", "name = a", "line 4"),
        ("name = 'a'", "name = 'a'\nrelease = '1'", "either one release"),
        ("version = 1", "version = 2", "reads only 1"),
        ("name", &"#".repeat(300_000), "limit of 256 KiB"),
    ] {
        let mistake = approval(&APPROVAL.replace(from, to)).unwrap_err();
        assert!(mistake.contains(cause), "{mistake}");
    }
}

#[test]
fn a_habit_from_kured_gets_a_pointer_that_works() {
    assert!(mistakes("rollout.concurrency = 2").contains("rollout.max-unavailable"));
    assert!(mistakes("lock-ttl = '1h'").contains("never expires"));
    assert!(mistakes("drain.timeout = '0'").contains("cannot be zero"));
}

#[test]
fn by_default_nothing_that_a_pod_depends_on_is_restarted() {
    let restarts = from_text("").unwrap().update.restart;
    assert!(["ssh.service", "systemd-journald.service", "systemd"].iter().all(|unit| restarts.name(unit)));
    assert!(!restarts.reach_pods() && !restarts.name("ssh@1.service") && !restarts.name("iscsid.service"));
}
