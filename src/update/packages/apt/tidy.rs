//! Removing the kernels and the downloads that apt leaves behind.

use super::{Apt, OPTIONS, PLAIN, answers::removed};
use crate::{
    host::systemd::unit_name,
    rollout::round::is_named_after_kernel,
    update::{
        Error,
        packages::{
            kernel,
            kernel::Release,
            tools::{Tools, words},
        },
    },
};

const TIDY: &str = "tidy";

impl Apt<'_> {
    pub async fn tidy(&self) -> Result<(), Error> {
        let removal = self.remove_old_kernels().await;
        removal.and(self.0.output("apt-get clean", words("apt-get clean")).await.map(drop))
    }

    async fn remove_old_kernels(&self) -> Result<(), Error> {
        let is_unwanted =
            self.settings().await?.flag("Unattended-Upgrade::Remove-Unused-Kernel-Packages") == Some(false);
        let Some(running) = kernel::running(&self.0.host.places).filter(|_| !is_unwanted) else { return Ok(()) };
        let output =
            self.0.output("apt-get autoremove", words(&format!("apt-get {PLAIN} --simulate autoremove"))).await?;
        let unused = removed(&output);
        let own = format!("-{}-", Release::of(&running).version);
        let is_old = |name: &&&str| {
            is_named_after_kernel(name) && !format!("{name}-").contains(&own) && !self.0.is_excluded(name)
        };
        let old: Vec<String> = unused.iter().filter(is_old).map(|name| (*name).into()).collect();
        if old.is_empty() {
            return Ok(());
        }
        let output = self
            .0
            .output("apt-get remove", [words(&format!("apt-get {PLAIN} --simulate remove")), old.clone()].concat())
            .await?;
        if let Some(needed) = removed(&output).into_iter().find(|name| !unused.contains(name) || name.contains(&own)) {
            return Err(format!("removing old kernels would also remove {needed}").into());
        }
        let command = [words("apt-get"), words(OPTIONS), words("purge"), old].concat();
        let ended = self.0.host.systemd.run(&Tools::changing(TIDY, command)).await?;
        let failure = format!("removing old kernels {}; see `journalctl -u {}`", ended.exit, unit_name(TIDY));
        if ended.succeeded() { Ok(()) } else { Err(failure.into()) }
    }
}
