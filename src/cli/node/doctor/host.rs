//! What `doctor` checks on the host itself.

use super::Examination;
use crate::{
    base::clock,
    cli::context::Context,
    host::{Host, instance::Instance, logind, store::Store},
    report::status::Status,
    rollout::text::few,
    update::{Advice, Source, other_updaters},
};
use nix::unistd::AccessFlags;

impl Examination {
    pub(super) async fn examine_host(&mut self, context: &Context) {
        let host = Host::new(context.places().clone());
        let windows = &context.config.policy.windows;
        let now = clock::wall();
        match windows.next_opening(now) {
            Some(_) if windows.allow.is_empty() && windows.is_open(now) => {
                self.warn("window", "always open, so a reboot can come at any hour", "set window.allow")
            }
            Some(opens) if opens == now => self.ok("window", "open now"),
            Some(opens) => self.ok("window", format!("opens {}", windows.show(opens))),
            None => self.fault("window", "it will never open", "shorten window.deny"),
        }
        let source = Source::new(host.clone(), &context.config.update, None);
        let last_error = Status::read(&host.places).and_then(|status| status.check_error);
        match source.peek().await.map_err(|error| error.to_string()).and_then(|_| last_error.map_or(Ok(()), Err)) {
            Ok(()) => self.ok("update source", source.name()),
            Err(problem) => self.fault(
                "update source",
                format!("{}: {problem}", source.name()),
                "fix it and run `host-upgrader check`, or set update.source",
            ),
        }
        for warning in source.cannot_obey(&context.config.policy) {
            self.warn("configuration", warning, "change it unless you meant it");
        }
        let staging = source.advice(&context.config.update).await.map(|advice| ("staging", advice));
        let way_back =
            source.way_back_advice(&context.config.policy).await.into_iter().map(|advice| ("rollback", advice));
        let boot = source.boot_advice().await.into_iter().map(|advice| ("next boot", advice));
        for (name, advice) in staging.into_iter().chain(boot).chain(way_back) {
            match advice {
                Advice::Note(detail) => self.ok(name, detail),
                Advice::Warning { detail, fix } => self.warn(name, detail, &fix),
                Advice::Fault { detail, fix } => self.fault(name, detail, &fix),
            }
        }
        if other_updaters::is_on(&host, "health-checker.service").await {
            let detail = "health-checker.service can reboot again, or go back a snapshot, when a check fails at boot";
            self.warn("rival", detail, "keep it if you want that: the node is drained until it is verified");
        }
        for rival in other_updaters::find(&host, source.name(), other_updaters::Asker::Doctor).await {
            self.fault("rival", &rival, &rival.fix);
        }
        match logind::blocking_inhibitors(&host.systemd.bus).await {
            Ok(inhibitors) if inhibitors.is_empty() => self.ok("logind", "answers, and nothing inhibits a reboot"),
            Ok(inhibitors) => self.warn(
                "logind",
                format!("a reboot would wait for {}", few(inhibitors)),
                "see `systemd-inhibit --list`",
            ),
            Err(error) => self.fault("logind", error, "install dbus, and run `systemctl start dbus systemd-logind`"),
        }
        let existing = host.places.state.ancestors().find(|path| path.exists()).unwrap_or(&host.places.root);
        if let Err(error) = nix::unistd::access(existing, AccessFlags::W_OK) {
            let detail =
                format!("{} cannot be written, so this host will not reboot: {}", existing.display(), error.desc());
            self.fault("state", detail, "run this as root, on a file system that is writable");
        } else if let Err(error) = Store::new(&host.places).peek() {
            self.warn("state", error, "the daemon sets it aside when it starts; check the disk");
        } else if nix::sys::statvfs::statvfs(existing).is_ok_and(|disk| disk.blocks_free() < 16) {
            self.fault("state", format!("{} is full", existing.display()), "free some space");
        }
        match Instance::is_running(&host.places) {
            true => self.ok("daemon", "running"),
            false => self.warn("daemon", "not running", "systemctl enable --now host-upgrader"),
        }
    }
}
