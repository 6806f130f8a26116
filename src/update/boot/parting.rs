//! What stays of our hold on the default when the daemon goes. A banned kernel must not become the default, and nor may
//! the old one stay so for ever. So a hook ends the hold when the next kernel is installed.

use super::{Ending, ONE_ORDER_AT_A_TIME, is_held, put, restore, run};
use crate::{
    host::Host,
    rollout::names::TargetId,
    rollout::target::Target,
    update::{
        Error,
        packages::{kernel, tools::script},
    },
};
use std::path::PathBuf;

/// Debian's kernel packages run the first, and `kernel-install` the second.
const HOOKS: [&str; 2] = ["etc/kernel/postinst.d/zz-host-upgrader", "etc/kernel/install.d/99-host-upgrader.install"];

fn hooks(host: &Host) -> [PathBuf; 2] {
    HOOKS.map(|hook| host.places.root.join(hook))
}

pub(super) async fn remove_hooks(host: &Host) -> Result<(), Error> {
    for hook in hooks(host) {
        put(host, &hook, None).await?;
    }
    Ok(())
}

fn quoted(words: impl IntoIterator<Item = String>) -> Result<String, Error> {
    let words: Vec<_> = words.into_iter().collect();
    Ok(shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())?)
}

async fn add_hooks(host: &Host, ending: Vec<String>) -> Result<(), Error> {
    let known = quoted(kernel::installed(&host.places))?;
    let (ending, files) = (quoted(ending)?, quoted(hooks(host).map(|hook| hook.to_string_lossy().into()))?);
    let text = format!(
        "#!/bin/sh\n\
         # Left by host-upgrader: the newest kernel is banned, so an older one is the default until another is installed.\n\
         # Run this file to end that now.\n\
         for word in remove {known}; do case \" $* \" in *\" $word \"*) exit 0 ;; esac; done\n\
         {ending} || true\n\
         rm -f {files}\n"
    );
    for hook in hooks(host) {
        run(host, script(r#"mkdir -p "${1%/*}""#, &[&hook])).await?;
        put(host, &hook, Some(&text)).await?;
        run(host, script(r#"chmod 755 "$1""#, &[&hook])).await?;
    }
    Ok(())
}

/// Gives the boot loader back. Returns the banned kernel that stays out of its default, if there is one.
pub async fn withdraw(host: &Host, is_banned: impl Fn(&TargetId) -> bool) -> Result<Option<Target>, Error> {
    let _alone = ONE_ORDER_AT_A_TIME.lock().await;
    let usual = kernel::newer_installed(&host.places).or(kernel::running(&host.places));
    let banned =
        usual.map(|release| Target::kernel(&release)).filter(|kernel| is_banned(&kernel.id) && is_held(&host.places));
    match restore(host, if banned.is_some() { Ending::AtNextKernel } else { Ending::Now }).await? {
        Some(ending) => add_hooks(host, ending).await?,
        None => remove_hooks(host).await?,
    }
    Ok(banned)
}
