//! `doctor`: everything the daemon will need, tried without changing anything. Writes are dry runs, since access
//! reviews ignore admission.

mod cluster;
mod host;
mod kured;
mod steering;

use crate::{
    cli::{
        Exit, Outcome,
        context::Context,
        output,
        output::{Format, Tone, paint},
    },
    config::Origin,
    kube::error::Error,
    report::status::Status,
    rollout::text::one_line,
};
use serde::Serialize;

const APPLY: &str = "as a cluster admin, run `host-upgrader manifest | kubectl apply -f -`";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
    #[serde(rename = "mend")]
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Examination {
    checks: Vec<Check>,
}

pub async fn run(origin: Origin, is_plugin: bool, format: Format) -> Outcome {
    let mut examination = Examination::default();
    match origin.load() {
        Ok(config) => examination.examine(&Context::for_admin(config, origin, is_plugin)).await,
        Err(mistakes) => mistakes
            .to_string()
            .lines()
            .for_each(|mistake| examination.fault("configuration", mistake, "edit the file")),
    }
    match format {
        Format::Json => output::json(&examination),
        Format::Text => examination.checks.iter().for_each(Check::print),
    }
    Ok(if examination.checks.iter().any(|check| check.verdict == Verdict::Fault) {
        Exit::Failure
    } else {
        Exit::Success
    })
}

impl Check {
    fn print(&self) {
        let (tone, word) = match self.verdict {
            Verdict::Ok => (Tone::Good, "ok"),
            Verdict::Warning => (Tone::Notable, "warn"),
            Verdict::Fault => (Tone::Bad, "ERROR"),
        };
        output::raw(&format!(
            "{}{} {:14} {}\n",
            paint(tone, word),
            " ".repeat(5 - word.len()),
            self.name,
            one_line(&self.detail)
        ));
        self.fix.iter().for_each(|fix| output::raw(&format!("{:20} fix: {}\n", "", one_line(fix))));
    }
}

impl Examination {
    fn add(&mut self, verdict: Verdict, name: &'static str, detail: impl ToString, fix: Option<&str>) {
        self.checks.push(Check { name, verdict, detail: detail.to_string(), fix: fix.map(Into::into) });
    }

    fn ok(&mut self, name: &'static str, detail: impl ToString) {
        self.add(Verdict::Ok, name, detail, None);
    }

    fn warn(&mut self, name: &'static str, detail: impl ToString, fix: &str) {
        self.add(Verdict::Warning, name, detail, Some(fix));
    }

    fn fault(&mut self, name: &'static str, detail: impl ToString, fix: &str) {
        self.add(Verdict::Fault, name, detail, Some(fix));
    }

    fn tried<T>(&mut self, name: &'static str, success: &str, result: Result<T, Error>) -> Option<T> {
        match &result {
            Ok(_) => self.ok(name, success),
            Err(error) => {
                self.fault(name, error, error.fix().unwrap_or("check that this host can reach a working API server"))
            }
        }
        result.ok()
    }

    fn optional(&mut self, name: &'static str, granted: Result<bool, Error>, loss: &str) {
        match granted {
            Ok(false) => self.warn(name, format!("not permitted, so {loss}"), APPLY),
            other => drop(self.tried(name, "permitted", other)),
        }
    }

    async fn examine(&mut self, context: &Context) {
        self.ok("configuration", "valid");
        context
            .config
            .warnings
            .iter()
            .for_each(|warning| self.warn("configuration", warning, "change it unless you meant it"));
        let cluster = context.cluster().await;
        if !matches!(&cluster, Ok(Some(cluster)) if cluster.node.is_none()) || Status::read(context.places()).is_some()
        {
            self.examine_host(context).await;
        }
        match cluster {
            Ok(Some(cluster)) => {
                self.examine_cluster(&cluster, &context.hints()).await;
                // An API that does not answer has been reported.
                self.examine_steering(context, &cluster).await.ok();
                self.examine_kured(&context.config.policy.kured, &cluster).await.ok();
            }
            Err(Error::Lasting(problem)) => self.fault("pool", problem, "label the Node"),
            Ok(None) => self.ok("cluster", "kube.enabled is false, so this host reboots without a lock or a drain"),
            Err(error) => self.fault("credentials", error, "run this as root on a node that has joined its cluster"),
        }
    }
}
