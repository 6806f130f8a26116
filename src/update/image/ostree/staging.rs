//! A check. It leaves staged only a release that rpm-ostree has accepted and that may be booted, and it builds on nobody's
//! pending change.

use super::{
    Ostree,
    client::{Options, Refusal},
    graph,
    graph::{Booted, Next},
    sysroot::Sysroot,
    transaction::Failure,
};
use crate::{
    rollout::{
        job::Check,
        names::TargetId,
        target::{Kind, Target},
        time::{HOUR, SECOND},
    },
    update::{Error, image::skipping::noting},
};
use tokio::time::{Instant, sleep};

/// What to ask of rpm-ostree.
enum Request {
    /// Whatever the tag or ref names now.
    Upgrade,
    Deploy(Options<'static>),
}

impl Ostree {
    pub async fn check(&self, check: &Check) -> Result<(), Error> {
        let _alone = self.changing.lock().await;
        let give_up = Instant::now() + HOUR;
        loop {
            match self.stage(check).await {
                Err(Error::Busy(_)) if Instant::now() < give_up => sleep(2 * SECOND).await,
                staged => return staged,
            }
            while self.client.active_transaction().await?.is_some() && Instant::now() < give_up {
                sleep(2 * SECOND).await;
            }
        }
    }

    pub async fn discard(&self, release: &TargetId) -> Result<(), Error> {
        let _alone = self.changing.lock().await;
        let sysroot = self.sysroot().await?;
        let Some(locked) = sysroot.locked().filter(|locked| locked.is(release)) else { return Ok(()) };
        // First, so that the host is not called up to date in between. A full disk must not keep the release staged.
        self.skipping.set_discarded(Some(&sysroot.target(locked))).ok();
        Ok(self.client.clean_up_pending().await?)
    }

    async fn stage(&self, check: &Check) -> Result<(), Error> {
        let sysroot = self.without_rejected().await?;
        let skipped = match sysroot.next_boot().map(|next| sysroot.target(next)) {
            // Our deployment would take over the change, and then a plain reboot would lose it.
            Some(next) if !check.banned.contains(&next.id) => None,
            Some(next) if sysroot.unlocked().is_some() => {
                return Err(format!(
                    "someone has staged {next}, which is banned; remove it with `rpm-ostree cleanup -p`"
                )
                .into());
            }
            Some(_) | None => self.stage_newest(&sysroot, check).await?,
        };
        let banned = skipped.filter(|skipped| self.skipping.is_refused(skipped, check));
        Ok(self.skipping.set_discarded(banned.as_ref()).map_err(noting)?)
    }

    /// Clears up after a transaction whose end nobody saw.
    async fn without_rejected(&self) -> Result<Sysroot, Error> {
        if self.notes.is_staging().map_err(noting)?
            && let Some(transaction) = self.client.active_transaction().await?
        {
            return Err(Error::Busy(transaction));
        }
        let mut sysroot = self.sysroot().await?;
        if self.rejected(&sysroot)?.is_some() {
            self.client.clean_up_pending().await?;
            sysroot = self.sysroot().await?;
        }
        self.notes.end_staging().map_err(noting)?;
        Ok(sysroot)
    }

    /// Returns the newest release if it must be skipped.
    async fn stage_newest(&self, sysroot: &Sysroot, check: &Check) -> Result<Option<Target>, Error> {
        let kept = sysroot.locked().map(|locked| locked.release()).filter(|locked| check.keep.as_ref() == Some(locked));
        let Some(server) = self.graph() else {
            return if kept.is_some() { Ok(None) } else { self.deploy(sysroot, Request::Upgrade, check).await };
        };
        // The graph may have withdrawn the release that is kept, and then it goes.
        let rank = |id: &TargetId, version: &str| {
            let is_allowed = self.skipping.rules.against_release_named([version, id]).is_none();
            (kept.as_ref() == Some(id), is_allowed, check.preferred.contains(id))
        };
        let booted = Booted::of(sysroot.booted())?;
        let Some(next) = graph::next_release(server, &booted, self.host.places.host_hash(), rank).await? else {
            return Ok(None);
        };
        let target = Target::new(Kind::LockedRelease, next.release.to_string(), &next.version);
        if self.must_skip(&target, sysroot, check) {
            return Ok(Some(target));
        }
        if sysroot.locked().is_some_and(|locked| locked.release() == next.release) {
            return Ok(None);
        }
        self.deploy(sysroot, Request::Deploy(modifiers(sysroot, &next)), check).await
    }

    async fn deploy(&self, before: &Sysroot, request: Request, check: &Check) -> Result<Option<Target>, Error> {
        // Asking the graph can take a minute.
        if !self.sysroot().await?.is_same_as(before) {
            return Err(Error::Busy("another client of rpm-ostree, which has changed the deployments".into()));
        }
        self.notes.begin_staging(before).map_err(noting)?;
        let mut options = Options::from([("lock-finalization", true.into()), ("allow-downgrade", false.into())]);
        let result = match request {
            Request::Upgrade => self.client.transact("Upgrade", &options).await,
            Request::Deploy(modifiers) => {
                options.insert("skip-branch-check", true.into());
                self.client.transact("UpdateDeployment", &(modifiers, options)).await
            }
        };
        let failure = match result {
            Ok(()) => None,
            Err(failed @ Refusal::Transaction(Failure::Failed(_))) => Some(Error::from(failed)),
            // The note stays, so the next try clears up.
            Err(unknown @ Refusal::Transaction(Failure::Unknown(_))) => return Err(unknown.into()),
            Err(unstarted @ (Refusal::Bus(_) | Refusal::Transaction(Failure::NotStarted(_)))) => {
                self.notes.end_staging().map_err(noting)?;
                return Err(unstarted.into());
            }
        };
        let after = self.sysroot().await?;
        let new = self.notes.unaccepted(&after).map_err(noting)?.map(|new| after.target(new));
        let unwanted = new.filter(|new| failure.is_some() || self.must_skip(new, before, check));
        if unwanted.is_some() {
            self.client.clean_up_pending().await?;
        }
        self.notes.end_staging().map_err(noting)?;
        match (failure, unwanted) {
            (Some(failure), Some(rejected)) => {
                Err(format!("{rejected} was rejected and is not staged: {failure}").into())
            }
            (Some(failure), None) => Err(failure),
            (None, skipped) => Ok(skipped),
        }
    }
    fn must_skip(&self, target: &Target, sysroot: &Sysroot, check: &Check) -> bool {
        self.skipping.must_skip(target, sysroot.has_left(&target.id), check)
    }
}

fn modifiers(sysroot: &Sysroot, next: &Next) -> Options<'static> {
    let release = &next.release;
    let revision = if sysroot.booted().follows_image() { release.to_string() } else { format!("revision={release}") };
    let mut modifiers = Options::from([("set-revision", revision.into())]);
    // rpm-ostree starts from the staged deployment's origin, and refuses a rebase to the origin that it has.
    let origin = sysroot.locked().or(sysroot.other_default()).unwrap_or(sysroot.booted()).origin();
    if let Some(new_origin) = next.new_origin.clone().filter(|new| Some(new) != origin.as_ref()) {
        modifiers.insert("set-refspec", new_origin.into());
    }
    modifiers
}
