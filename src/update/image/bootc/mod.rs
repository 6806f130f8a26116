//! bootc 1.12 or later, on ostree. An image is known by its digest and staged locked, so that no reboot applies it but the
//! one that follows our drain. bootc cannot unstage, so a banned image stays locked until a reboot drops it.

mod status;

use super::{
    ostree::CHANGING_FILES,
    skipping::{Skipping, noting},
};
use crate::{
    base::clock,
    host::{Host, file_watch, files, logind, logind::Answer, systemd::Program},
    rollout::{
        job::Check,
        names::TargetId,
        round::Rules,
        source::{Offer, Running, Spare},
        target::Target,
        time::{HOUR, MINUTE, SECOND},
    },
    update::{
        Error, Finding,
        packages::tools::{Tools, words},
    },
};
use status::{Deployment, Status};
use std::{cell::RefCell, time::Duration};
use tokio::sync::{Mutex, Notify};

const STATUS: &str = "status --format=json --format-version=1";
/// The names of units. A command such as `doctor` must not take the daemon's answer.
const ASKING: &str = "bootc-status";
const PEEKING: &str = "bootc-peek";
const CHANGING: &str = "bootc";
/// Notes that each name a staged image. The last check has let it through, although this host has gone back from it.
const RETRIED: &str = "retried-image";
/// The tag has gone back to the image that runs, and bootc has left this one staged.
const WITHDRAWN: &str = "withdrawn-image";
/// We have unlocked it, for a reboot that may not have come.
const UNLOCKED: &str = "unlocked-image";

pub struct Bootc {
    host: Host,
    skipping: Skipping,
    /// Two questions would share one unit. It holds the last failure, with the uptime at which that came.
    asking: Mutex<Option<(String, Duration)>>,
    /// `Some` during a download, which keeps bootc from answering: the status before it.
    before_download: RefCell<Option<Status>>,
}

impl Bootc {
    pub fn new(host: Host, rules: Rules) -> Self {
        let (asking, before_download) = Default::default();
        Self { skipping: Skipping::new(&host.places, rules), host, asking, before_download }
    }

    async fn run(&self, unit: &'static str, arguments: &str, timeout: Duration) -> Result<String, Error> {
        let command = format!("bootc {arguments}");
        let ended =
            self.host.systemd.run(&Program { timeout: Some(timeout), ..Tools::program(unit, words(&command)) }).await?;
        match ended.succeeded() {
            true => Ok(ended.output),
            false if ended.output.contains("unexpected argument") => {
                Err("bootc is too old; it needs 1.12 or later".into())
            }
            false => Err(format!("`{command}` {}", ended.complaint()).into()),
        }
    }

    /// Whoever has waited behind a failure shares it. Otherwise each would wait out a bootc that hangs, one after another.
    async fn status(&self) -> Result<Status, Error> {
        let asked = clock::uptime();
        let mut failure = self.asking.lock().await;
        let known = self.before_download.borrow().clone();
        if let Some(status) = known {
            return Ok(status);
        }
        if let Some((why, _)) = failure.as_ref().filter(|(_, at)| asked < *at + SECOND) {
            return Err(why.clone().into());
        }
        let answer = self.run(ASKING, STATUS, MINUTE).await;
        *failure = answer.as_ref().err().map(|error| (error.to_string(), clock::uptime()));
        Ok(Status::parse(&answer?)?)
    }

    fn is_noted(&self, note: &str, image: &Deployment) -> bool {
        files::read_text(&self.host.places.runtime.join(note)).ok().flatten().is_some_and(|id| id == **image.release())
    }

    fn note(&self, note: &str, image: Option<&Deployment>) -> Result<(), String> {
        files::replace_private(&self.host.places.runtime.join(note), image.map_or("", |it| it.release()))
            .map_err(noting)
    }

    /// Stages what the tag names, locked. `before` answers meanwhile.
    async fn download(&self, before: Status) -> Result<Status, Error> {
        self.before_download.replace(Some(before));
        let output = self.run(CHANGING, "upgrade --download-only --quiet", 2 * HOUR).await;
        self.before_download.take();
        let (output, status) = (output?, self.status().await?);
        self.note(WITHDRAWN, status.locked().filter(|_| output.contains("No update available")))?;
        self.note(UNLOCKED, None)?;
        Ok(status)
    }

    fn is_left_unlocked(&self, status: &Status) -> bool {
        status.unlocked().is_some_and(|staged| self.is_noted(UNLOCKED, staged))
    }

    pub async fn running(&self) -> Result<Running, Error> {
        let Status { booted, rollback, .. } = self.status().await?;
        Ok(Running {
            release: Some(booted.release().clone()),
            deployment: Some(booted.id.clone()),
            label: booted.label(),
            spare: rollback.map_or(Spare::None, |other| Spare::Release(other.release().clone())),
            ..Running::default()
        })
    }

    fn offer(&self, status: &Status) -> Offer {
        let discarded = self.skipping.discarded();
        let locked = status.locked().filter(|locked| !self.is_noted(WITHDRAWN, locked));
        let is_left = |locked: &&Deployment| status.has_left(locked.release()) && !self.is_noted(RETRIED, locked);
        let ready = locked.filter(|it| !is_left(it) && discarded.as_ref().is_none_or(|banned| !it.is(&banned.id)));
        let pending = ready.into_iter().chain(status.next_boot()).map(|it| status.target(it)).collect();
        let left = status.rolled_back_from().or(locked.filter(is_left)).map(|left| status.target(left));
        self.skipping.offer(pending, left, |target| status.booted.is(&target.id))
    }

    pub async fn inspect(&self) -> Result<Finding, Error> {
        if self.before_download.borrow().is_some() {
            return Ok(Offer::Staging.into());
        }
        Ok(self.offer(&self.status().await?).into())
    }

    pub async fn peek(&self) -> Result<Finding, Error> {
        Ok(self.offer(&Status::parse(&self.run(PEEKING, STATUS, MINUTE).await?)?).into())
    }

    pub async fn follow(&self, changed: &Notify) {
        file_watch::watch(&CHANGING_FILES.map(|file| self.host.places.root.join(file)), changed).await;
    }

    /// `upgrade --check` cannot tell what an upgrade would stage, so the image is staged first and then judged.
    pub async fn check(&self, check: &Check) -> Result<(), Error> {
        self.host.systemd.outwait(CHANGING).await?;
        let mut status = self.status().await?;
        // An admin's own switch or rollback stands.
        if let Some(next) = status.next_boot().filter(|_| !self.is_left_unlocked(&status)).map(|it| status.target(it)) {
            let is_banned = check.banned.contains(&next.id) && status.unlocked().is_some();
            let problem =
                format!("someone has staged {next}, which is banned; lock it with `bootc upgrade --download-only`");
            return if is_banned { Err(problem.into()) } else { Ok(()) };
        }
        if status.locked().is_none_or(|locked| check.keep.as_ref() != Some(locked.release())) {
            status = self.download(status).await?;
        }
        let locked = status.locked().map(|locked| status.target(locked));
        let is_accepted = locked.iter().any(|it| !self.skipping.must_skip(it, status.has_left(&it.id), check));
        self.note(RETRIED, status.locked().filter(|_| is_accepted))?;
        Ok(self
            .skipping
            .set_discarded(locked.as_ref().filter(|it| self.skipping.is_refused(it, check)))
            .map_err(noting)?)
    }

    pub async fn discard(&self, release: &TargetId) -> Result<(), Error> {
        let mut status = self.status().await?;
        if self.is_left_unlocked(&status) {
            status = self.download(status).await?;
        }
        let Some(locked) = status.locked().filter(|locked| locked.is(release)) else { return Ok(()) };
        Ok(self.skipping.set_discarded(Some(&status.target(locked))).map_err(noting)?)
    }

    /// `plan` names the command that comes first, if one does.
    async fn reboot_after(&self, plan: impl Fn(&Status) -> Result<Option<&'static str>, Answer>) -> Answer {
        let command =
            match self.status().await.map_err(|error| Answer::NotNow(error.to_string())).and_then(|it| plan(&it)) {
                Ok(command) => command,
                Err(answer) => return answer,
            };
        if let Some(command) = command
            && let Err(error) = self.run(CHANGING, command, 10 * MINUTE).await
        {
            return Answer::Refused(error.to_string());
        }
        logind::reboot(&self.host.systemd.bus).await
    }

    /// bootc unlocks whatever is staged, so the digest is compared first.
    pub async fn reboot_into(&self, target: &Target) -> Answer {
        self.reboot_after(|status| match status.locked() {
            _ if target.staged().is_none() => Ok(None),
            Some(locked) if locked.is(&target.id) => {
                self.note(UNLOCKED, Some(locked)).map_err(Answer::NotNow)?;
                Ok(Some("upgrade --from-downloaded"))
            }
            _ if status.next_boot().is_some_and(|next| next.is(&target.id)) => Ok(None),
            _ => Err(Answer::NotNow(format!("{target} is no longer what the next boot starts"))),
        })
        .await
    }

    pub async fn roll_back(&self, previous: &TargetId) -> Answer {
        self.reboot_after(|status| match &status.rollback {
            _ if status.unlocked().is_some() => {
                Err(Answer::Refused("a rollback would discard the change that someone has staged".into()))
            }
            // A second rollback would undo the first.
            Some(other) if other.is(previous) => Ok((!status.is_rollback_queued).then_some("rollback")),
            _ => Err(Answer::Refused("the previous deployment is gone".into())),
        })
        .await
    }
}
