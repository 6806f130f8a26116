//! The Grafana dashboard.

use crate::lab::{
    api::text,
    process::{project, tool},
    *,
};
use std::process::Command;

#[test]
fn every_query_of_the_dashboard_answers_on_a_daemons_own_metrics() {
    let lab = Lab::new();
    let host = lab.host("");
    host.configure(&format!("metrics.textfile = '{}/metrics.prom'\n{}", host.root.display(), window_in(6)));
    host.upgrade();
    eventually("the metrics", || {
        ["kind=\"window\"", "last_check_timestamp_seconds{"].iter().all(|it| host.read("metrics.prom").contains(it))
    });
    let series = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        Some(
            json!({ "series": series.replacen('{', "{job=\"node\",instance=\"a\",", 1), "values": format!("{value}x2") }),
        )
    };
    let input: Vec<_> =
        host.read("metrics.prom").lines().filter(|line| !line.starts_with('#')).filter_map(series).collect();
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(project().join("config/dashboard.json")).unwrap()).unwrap();
    let check = |panel: &Value| {
        let query = ["$job", "$instance", "$pool"]
            .iter()
            .fold(text(panel, "/targets/0/expr").to_owned(), |query, name| query.replace(name, ".+"));
        // A default would hide a misspelt name.
        let query = query.trim_end_matches(" or vector(0)");
        json!({ "expr": format!("count({query}) > bool 0"), "eval_time": "1m", "exp_samples": [{ "labels": "{}", "value": 1 }] })
    };
    let checks: Vec<_> = dashboard["panels"].as_array().unwrap().iter().map(check).collect();
    assert!(checks.len() > 10);
    host.write(
        "test.yaml",
        &json!({ "tests": [{ "interval": "1m", "input_series": input, "promql_expr_test": checks }] }).to_string(),
    );
    Output::of(Command::new(tool("promtool")).args(["test", "rules"]).arg(host.root.join("test.yaml")))
        .expect(0, "SUCCESS");
}
