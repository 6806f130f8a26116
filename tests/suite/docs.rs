//! Keeps the reference pages true: whatever the program names, its page must name too.

use crate::lab::{process::project, *};
use std::{collections::BTreeSet, fs, path::PathBuf};

fn read(path: &str) -> String {
    fs::read_to_string(project().join(path)).unwrap()
}

fn sources(module: &str) -> String {
    let output = Output::of(
        std::process::Command::new("grep")
            .args(["-rh", "--exclude-dir=tests", ""])
            .arg(project().join("src").join(module)),
    );
    output.expect(0, "").stdout
}

/// What stands between each `start` and the next `end`.
fn between<'a>(text: &'a str, start: &str, end: char) -> BTreeSet<&'a str> {
    let found: BTreeSet<_> = text.split(start).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0)).collect();
    assert!(!found.is_empty(), "nothing follows {start:?}");
    found
}

#[track_caller]
fn names_all(page: &str, names: impl IntoIterator<Item = impl std::fmt::Display>) {
    let text = read(&format!("docs/{page}.md"));
    let missing: Vec<_> =
        names.into_iter().map(|name| format!("`{name}`")).filter(|name| !text.contains(name)).collect();
    assert!(missing.is_empty(), "{page}.md lacks {missing:?}");
}

#[test]
fn every_command_has_its_row_and_an_example() {
    let (host, page) = (Host::alone(""), read("docs/commands.md"));
    let help = host.run(&["--help"]).stdout;
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        host.run(&[command, "-h"]).expect(0, "Example");
        assert!(page.contains(&format!("\n| `{command}` | ")), "commands.md lacks {command}");
    }
}

/// The README and each page, with its path.
fn pages() -> Vec<(PathBuf, String)> {
    let files = fs::read_dir(project().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.chain([project().join("README.md")]).filter(|path| path.extension().is_some_and(|it| it == "md"));
    files.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_manual_stays_short() {
    let words = |text: &str| text.split_whitespace().count();
    let whole: usize = pages().iter().map(|(_, text)| words(text)).sum();
    let first_steps = words(&read("README.md")) + words(&read("docs/start.md"));
    assert!(whole <= 19_000 && first_steps <= 1_500, "{whole} words, and {first_steps} for a newcomer");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let anchor = |heading: &str| heading.to_lowercase().replace(' ', "-").replace([',', '\'', '`', '.'], "");
    for (path, text) in pages().into_iter().chain([(project().join("CHANGELOG.md"), read("CHANGELOG.md"))]) {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let page = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = page.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
            let is_there = target.exists() && (wanted.is_empty() || headings.any(|(_, it)| anchor(it) == wanted));
            assert!(is_there, "{path:?} links to {link}");
        }
    }
}

fn keys(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "version")
            .flat_map(|(key, value)| {
                [vec![key.clone()], if ["seconds", "states"].contains(&key.as_str()) { vec![] } else { keys(value) }]
                    .concat()
            })
            .collect(),
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_json_field_and_every_metric_is_documented() {
    let lab = Lab::new();
    let host = lab.host("drain.timeout = '1s'\ndrain.retry-after = '1s'");
    lab.protected_pod(&host, "guarded");
    lab.workload("deployments", "single", 1, json!({}));
    lab.admin(&["expedite", "--until", "1h", "--reason", "x"]);
    host.upgrade().waits_for("its next try").reload("");
    host.waits_for("evictions to be accepted");
    for command in ["status", "doctor", "plan", "history", "policy", "report", "history --commands"] {
        let arguments: Vec<_> = command.split(' ').chain(["--json"]).collect();
        names_all("commands", keys(&host.run(&arguments).json()));
    }
    let metrics = read("src/report/metrics.rs").replace(['\n', ' '], "");
    let metrics: BTreeSet<_> = between(&metrics, "gauge(\"", '"').into_iter().collect();
    assert_eq!(between(&read("docs/monitoring.md"), "| `host_upgrader_", '`'), metrics);
}

#[test]
fn every_wait_message_label_and_hook_variable_is_documented() {
    let (waits, sources) = (read("src/rollout/status/wait.rs"), sources(""));
    names_all("holds", between(waits.split("pub fn needs_admin").next().unwrap(), "=> \"", '"'));
    let directory = process::scratch();
    Host::alone("").run(&["generate", directory.path().to_str().unwrap()]).expect(0, "");
    names_all(
        "monitoring",
        between(
            &fs::read_to_string(directory.path().join("host-upgrader.catalog")).unwrap(),
            "Subject: host-upgrader: ",
            '\n',
        ),
    );
    names_all(
        "protocol",
        between(&sources, "&str = \"host-upgrader/", '"').iter().map(|name| format!("host-upgrader/{name}")),
    );
    let host = Host::alone("");
    host.configure(&format!("hooks.before-drain = 'env >{}/environment'", host.root.display()));
    let environment = format!("\n{}", host.upgrade().finishes(1).read("environment"));
    names_all(
        "protocol",
        between(&environment, "\nHOST_UPGRADER_", '=').iter().map(|name| format!("HOST_UPGRADER_{name}")),
    );
}

#[test]
fn every_configuration_in_the_docs_is_valid_and_every_key_they_name_exists() {
    let host = Host::alone("");
    let canonical = host.run(&["config"]).stdout;
    for page in
        fs::read_dir(project().join("docs")).unwrap().filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok())
    {
        for block in page.split("```toml\n").skip(1) {
            host.configure(block.split("```").next().unwrap());
            host.run(&["config", "--check"]).expect(0, "");
        }
        for (section, rest) in page.split('`').filter_map(|word| word.split_once('.')) {
            let Some(keys) = canonical.split("\n\n").find(|block| block.starts_with(&format!("[{section}]"))) else {
                continue;
            };
            assert!(
                keys.contains(&format!("\n{} = ", rest.split(' ').next().unwrap())),
                "there is no {section}.{rest}"
            );
        }
    }
}

#[test]
fn each_module_imports_only_what_the_architecture_allows() {
    let page = read("docs/architecture.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("/` |"));
    let rows: Vec<_> = rows.map(|(module, rest)| (module, rest.rsplit('|').nth(1).unwrap())).collect();
    let directories = fs::read_dir(project().join("src")).unwrap().filter(|it| it.as_ref().unwrap().path().is_dir());
    assert_eq!(rows.len(), directories.count());
    for (position, (module, allowed)) in rows.iter().enumerate() {
        let code = sources(module);
        let words: BTreeSet<_> = code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).collect();
        for (other_position, (other, _)) in rows.iter().enumerate().filter(|(_, (other, _))| other != module) {
            let path = format!("{other}::");
            let is_used = words.iter().any(|word| word.trim_start_matches("crate::").starts_with(&path));
            let is_allowed =
                allowed.contains(&format!("`{other}`")) || allowed.contains("All above") && other_position < position;
            assert!(is_allowed || !is_used, "{module} imports {other}");
        }
    }
}

#[test]
fn no_rule_can_write() {
    assert!(!sources("rollout/view").contains("&mut self"));
}

#[test]
fn the_parts_of_the_core_import_each_other_one_way_only() {
    let page = read("docs/architecture.md");
    let table = page.split_once("| In `src/rollout/`").unwrap().1.lines().skip(2);
    let parts: Vec<_> = table.map_while(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0)).collect();
    let folders = fs::read_dir(project().join("src/rollout")).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.filter(|path| path.is_dir() && !path.ends_with("tests")) {
        assert!(parts.iter().any(|part| folder.ends_with(part)), "{folder:?} is not in the table");
    }
    for (position, part) in parts.iter().enumerate() {
        let path = format!("rollout/{part}");
        let code = sources(&if project().join("src").join(&path).is_dir() { path } else { path + ".rs" });
        let words: BTreeSet<_> = code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).collect();
        for below in &parts[position + 1..] {
            let names_it = |word: &&str| word.split("::").collect::<Vec<_>>().windows(2).any(|pair| pair[0] == *below);
            assert!(!words.iter().any(names_it), "{part} imports {below}");
        }
    }
}
