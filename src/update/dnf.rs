//! Fedora and the RHEL family, with dnf 4 or dnf 5. Exit codes are ambiguous here, so the output must confirm them.

use super::{
    Error,
    tools::{Plan, Tools, incomplete, words},
};
use crate::{
    base::settings::{Scope, matches_any},
    host::systemd::{Ended, Exit},
    rollout::text::few,
};
use std::collections::BTreeMap;

const UPDATES_EXIST: Exit = Exit::Code(100);

pub struct Dnf<'a>(pub &'a Tools);

impl Dnf<'_> {
    /// `dnf` is a link to one generation or the other.
    fn is_fifth(&self) -> bool {
        let program = self.0.host.places.root.join("usr/bin/dnf").canonicalize();
        program.map_or(true, |program| program.ends_with("dnf5"))
    }

    fn command(&self, arguments: &str) -> Vec<String> {
        let program = if self.0.host.places.has("usr/bin/dnf") { "dnf" } else { "dnf5" };
        // Otherwise a dead repository looks like one without updates.
        words(&format!("{program} --setopt=*.skip_if_unavailable=False {arguments}"))
    }

    /// Only a refresh may change what is pending. One that fails expires dnf 5's cache whatever its age.
    fn cached(&self, arguments: &str) -> Vec<String> {
        let offline = if self.is_fifth() { "--setopt=cacheonly=metadata" } else { "--setopt=*.metadata_expire=-1" };
        self.command(&format!("{offline} {arguments}"))
    }

    /// dnf 4 fills an empty cache by itself, as after `dnf clean all`. dnf 5 must be asked.
    async fn query(&self, command: Vec<String>) -> Result<Ended, Error> {
        let ended = self.0.run(command.clone()).await?;
        if ended.succeeded() || !ended.output.contains("Cache-only enabled but no cache") {
            return Ok(ended);
        }
        self.0.output("dnf makecache", self.command("--assumeyes makecache")).await?;
        self.0.run(command).await
    }

    fn scoped(&self, arguments: &str) -> Vec<String> {
        let mut command = self.cached(arguments);
        command.extend((self.0.settings.scope == Scope::Security).then(|| "--security".into()));
        command
    }

    fn upgrade(&self, options: &str) -> Vec<String> {
        // RHEL sets `best`, under which one update that needs an excluded package fails them all.
        let mut command = self.scoped(&format!("--setopt=best=False {options} upgrade"));
        command.extend(self.0.settings.exclude.iter().map(|glob| format!("--exclude={glob}")));
        command
    }

    pub async fn refresh(&self) -> Result<(), Error> {
        self.0.output("dnf makecache", self.command("--assumeyes --refresh makecache")).await.map(drop)
    }

    pub async fn plan(&self) -> Result<Plan, Error> {
        let check = self.query(self.scoped("--quiet check-update")).await?;
        // Success does not mean that there is nothing to do: dnf 5 does not count a package that obsoletes another.
        if !check.succeeded() && check.exit != UPDATES_EXIST {
            return Err(self.0.failure("dnf check-update", &check));
        }
        let names = check.output.lines().filter_map(|line| Some(line.split(' ').next()?.rsplit_once('.')?.0));
        let held_back = names.filter(|name| matches_any(&self.0.settings.exclude, name)).map(Into::into).collect();
        let preview = self.0.run(self.upgrade("--assumeno")).await?;
        let packages = transaction(&preview.output);
        if packages.is_empty() && !preview.succeeded() {
            return Err(self.0.failure("dnf upgrade --assumeno", &preview));
        }
        if !preview.output.contains(if packages.is_empty() { "Nothing to do" } else { "Transaction Summary" }) {
            return Err(incomplete("dnf upgrade --assumeno"));
        }
        let download = Some([self.upgrade("--assumeyes"), words("--downloadonly")].concat());
        Ok(Plan { packages, held_back, cut_off: None, download, install: self.upgrade("--assumeyes") })
    }

    /// Status 1 means "reboot", and also any error.
    pub async fn reboot_cause(&self) -> Result<Option<String>, Error> {
        // dnf 5 would ask for file lists, which no refresh has fetched. The answer needs no repository.
        let command = match self.is_fifth() {
            true => self.command("--disable-repo=* needs-restarting -r"),
            false => self.cached("needs-restarting -r"),
        };
        let ended = self.0.run(command).await?;
        if ended.succeeded() {
            Ok(None)
        } else if ended.exit == Exit::Code(1) && ended.output.contains("Reboot is required") {
            Ok(Some(format!(
                "the updated {}",
                few(ended.output.lines().filter_map(|line| line.trim().strip_prefix("* ")))
            )))
        } else if ["No such command", "Unknown argument"].iter().any(|message| ended.output.contains(message)) {
            Err("dnf has no needs-restarting plugin; install dnf-plugins-core, or dnf5-plugins for dnf 5".into())
        } else {
            Err(self.0.failure("dnf needs-restarting", &ended))
        }
    }
}

/// The packages in the table that dnf shows before it asks. A row starts with one space, and dnf 4 wraps long ones.
fn transaction(output: &str) -> BTreeMap<String, String> {
    let (mut rows, mut counts): (Vec<Vec<&str>>, _) = (Vec::new(), false);
    for line in output.lines().take_while(|line| !line.starts_with("Transaction Summary")) {
        match line.strip_prefix(' ') {
            None => {
                counts = line.ends_with(':')
                    && ["Install", "Upgrad", "Downgrad", "Remov"].iter().any(|verb| line.starts_with(verb))
            }
            Some(_) if !counts => {}
            Some(row) if !row.starts_with(' ') => rows.push(row.split_whitespace().collect()),
            Some(rest) => rows.last_mut().into_iter().for_each(|row| row.extend(rest.split_whitespace())),
        }
    }
    rows.iter().filter_map(|row| Some(((*row.first()?).into(), (*row.get(2)?).into()))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_generations_of_the_transaction_table_are_read() {
        let four = "Dependencies resolved.\n====\n Package  Arch  Version  Repository  Size\n====\nUpgrading:\n \
                    glibc   x86_64  2.34-2  base  2 M\nInstalling dependencies:\n a-very-long-package-name\n         \
                    noarch  1-1  base  6 k\nSkipping packages with conflicts:\n other noarch 3-1 base 1 k\n\n\
                    Transaction Summary\n====\nUpgrade  1 Package\n";
        let five = "Package  Arch  Version  Repository  Size\nUpgrading:\n glibc  x86_64  2.34-2  base  2.0 MiB\n   \
                    replacing glibc x86_64 2.34-1 base 2.0 MiB\nInstalling dependencies:\n a-very-long-package-name \
                    noarch 1-1 base 6.0 KiB\n\nTransaction Summary:\n Installing:  1 package\n";
        for table in [four, five] {
            let expected = [("a-very-long-package-name", "1-1"), ("glibc", "2.34-2")];
            assert_eq!(super::transaction(table), expected.map(|(name, version)| (name.into(), version.into())).into());
        }
    }
}
