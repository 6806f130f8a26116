//! One host of the world in memory: its update source, its transient units, and what its daemon holds.

use super::{
    packages::Packages,
    world::{pod, ready_node},
};
use crate::rollout::{
    cluster::{Node, Pod, Truth},
    job::{Done, Job, JobError, JobId, JobResult},
    names::{BootId, TargetId},
    node::{Devices, Signals, State},
    observe::{Fact, Facts, Inputs, Memory, Mount, Query, Run},
    round::{Change, KnownRounds, Scheme},
    source::{BootOrder, Capabilities, Offer, Offers, Running, Spare, Withheld},
    target::{Kind, Target},
    time::Now,
    view::Identity,
};

/// What the update does to a host that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quality {
    Good,
    FallsBack,
    NeverReady,
    FailsToInstall,
    /// A host that runs it cannot reach the API.
    NoNetwork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Up,
    /// A reboot has been requested. The daemon runs until it happens.
    GoingDown,
}

/// How far the host is with the update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Software {
    Offered(Kind),
    Discarded,
    /// Packages are installed, and need a reboot.
    Installed,
    HalfInstalled,
    Upgraded,
    /// The next boot starts the old release again.
    RollingBack,
    RolledBack,
}

/// What an install on a drained node leaves to do. Any other install leaves nothing, or only the restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leftover {
    Reboot,
    Restart(Restarted),
    RebootForRoutes,
}

/// What comes of that restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Restarted {
    LosesRoutes,
    Fresh,
    StillStale,
    Dead,
}

/// What comes of a kexec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Jump {
    Lands,
    FallsBack,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Loaded {
    Nothing,
    Kernel,
    /// The reboot that is under way is a kexec.
    Jumping,
    StartedFrom(BootId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub node: Node,
    pub is_deleted: bool,
    pub is_cordoned_by_admin: bool,
    pub is_released: bool,
    /// An admin has been told that it is safe to power off, and has not said that the work is done.
    pub is_in_hands: bool,
    pub pods: Vec<Pod>,
    /// Network mounts, which outlive their pods.
    pub mounts: Vec<Mount>,
    pub configuration_mistake: Option<String>,
    pub kernel_lacks: Option<String>,
    /// The files that an undo needs.
    pub has_saved: bool,
    pub signals: Signals,
    pub slices: Option<Devices>,
    pub power: Power,
    pub software: Software,
    pub packages: Option<Packages>,
    /// One that someone else has installed, and whether the boot loader takes it.
    pub kernel: Option<(Target, bool)>,
    /// It has begun to install the update, or to boot it.
    pub has_tried: bool,
    /// It has truly been healthy for a whole soak.
    pub has_soaked: bool,
    /// Its daemon has been told of the pool's freeze.
    pub has_seen_freeze: bool,
    /// The install names that kernel as its reason to reboot.
    pub installs_kernel: bool,
    pub leftover: Leftover,
    /// On a drained node, since its last install and in this boot.
    pub has_restarted_services: bool,
    pub jump: Jump,
    pub loaded: Loaded,
    pub kexec_obstacle: Option<String>,
    /// What its boot loader was last told.
    pub boot_order: BootOrder,
    pub reboots: u8,
    /// A hook or an install, which outlives the daemon. An install keeps its result.
    pub unit: Option<(JobId, Option<JobResult>)>,
    /// What watches show that have stopped without a word.
    pub stale_watches: Vec<(Query, Fact)>,
    pub identity: Identity,
    pub state: State,
    pub inputs: Inputs,
    pub memory: Memory,
    pub facts: Facts,
}

fn reboot_trigger() -> Target {
    Target::reboot_for("a new library")
}

impl Host {
    pub fn new(index: usize, kind: Kind) -> Self {
        let packages = matches!(kind, Kind::Packages | Kind::LivePackages).then(|| Packages::new(kind, "a=1", "a=2"));
        let offers = if packages.is_some() { Offers::Packages(Scheme::Dpkg) } else { Offers::Releases };
        let source = Capabilities {
            can_roll_back: kind == Kind::LockedRelease || packages.is_some(),
            offers,
            ..Capabilities::default()
        };
        let identity = Identity { boot: BootId::new("0"), hash: index as u64, source };
        let mut host = Self {
            node: ready_node(&format!("n{index}")),
            is_deleted: false,
            is_cordoned_by_admin: false,
            is_released: false,
            is_in_hands: false,
            pods: vec![pod("web")],
            mounts: Vec::new(),
            configuration_mistake: None,
            kernel_lacks: None,
            has_saved: true,
            signals: Signals::default(),
            slices: None,
            power: Power::Up,
            software: Software::Offered(kind),
            packages,
            kernel: None,
            has_tried: false,
            has_soaked: false,
            has_seen_freeze: false,
            installs_kernel: false,
            leftover: Leftover::Reboot,
            has_restarted_services: false,
            jump: Jump::Lands,
            loaded: Loaded::Nothing,
            kexec_obstacle: None,
            boot_order: BootOrder::Usual,
            reboots: 0,
            unit: None,
            stale_watches: Vec::new(),
            state: State { boot: identity.boot.clone(), ..State::default() },
            identity,
            inputs: Inputs::default(),
            memory: Memory::default(),
            facts: Facts::default(),
        };
        host.restart_daemon();
        host
    }

    pub fn offer(&self) -> Offer {
        if let Some(packages) = self.packages.as_ref().filter(|_| self.software != Software::HalfInstalled) {
            let install = self.inputs.choice.list.iter().map(|list| packages.target(list));
            let revert = packages.revert(self.inputs.guide.as_ref()).map(|(target, _)| target);
            return Offer::Known(
                revert
                    .into_iter()
                    .chain(install)
                    .chain((self.software == Software::Installed).then(|| self.reboot_after_install()))
                    .collect(),
            );
        }
        let new = |kind| Target::new(kind, "new", "new");
        match self.software {
            Software::Offered(kind) => Offer::Known(vec![new(kind)]),
            Software::Discarded => Offer::Withheld(new(Kind::LockedRelease), Withheld::Discarded),
            Software::Installed => {
                Offer::Known(vec![self.kernel.clone().map_or_else(reboot_trigger, |(kernel, _)| kernel)])
            }
            Software::HalfInstalled => Offer::Unknown,
            Software::Upgraded | Software::RollingBack => Offer::Known(Vec::new()),
            Software::RolledBack => Offer::Withheld(new(Kind::LockedRelease), Withheld::RolledBack),
        }
    }

    fn reboot_after_install(&self) -> Target {
        if self.leftover == Leftover::RebootForRoutes {
            return Target::new(Kind::Trigger, TargetId::of_lost_routes().to_string(), "its routes");
        }
        if self.leftover != Leftover::Reboot {
            return Target::restart_of("the network");
        }
        self.kernel.clone().filter(|_| self.installs_kernel).map_or_else(reboot_trigger, |(kernel, _)| kernel)
    }

    pub fn runs_new(&self) -> bool {
        matches!(self.software, Software::Upgraded | Software::RollingBack)
    }

    pub fn running(&self) -> Running {
        let kernel = self.kernel.clone().filter(|(_, boots)| *boots && self.runs_new()).map(|(kernel, _)| kernel.id);
        let release = self.packages.is_none().then(|| TargetId::new(if self.runs_new() { "new" } else { "old" }));
        Running {
            spare: release
                .iter()
                .find(|_| self.runs_new())
                .map_or(Spare::None, |_| Spare::Release(TargetId::new("old"))),
            release,
            kexec_from: if let Loaded::StartedFrom(boot) = &self.loaded { Some(boot.clone()) } else { None },
            kernel: kernel.or(self.packages.as_ref().map(|_| Target::kernel("old").id)),
            ..Running::default()
        }
    }

    fn change_software(&mut self, software: Software) {
        if std::mem::replace(&mut self.software, software) != software || self.packages.is_some() {
            self.survey();
            self.facts.forget(&[Query::Staged]);
        }
    }

    pub fn survey(&mut self) {
        if let Some(packages) = &mut self.packages {
            self.inputs.choice = packages.choose(self.inputs.guide.as_ref()).into();
        }
        self.inputs.offer = self.offer();
    }

    /// For the jobs that change nothing in the cluster.
    pub fn run_at_once(&mut self, job: &Job, now: Now) {
        let is_banned = matches!(job, Job::Check(check) if check.banned.contains(&TargetId::new("new")));
        let is_retried = matches!(job, Job::Check(check) if check.retry.is_some());
        if let Job::Choose(rounds) = job {
            self.inputs.guide = Some(KnownRounds::clone(rounds));
        }
        let job = job.id();
        match (job, &mut self.packages) {
            (JobId::Check, Some(packages)) => packages.refresh(now.shared()),
            (JobId::Boot(order), _) => self.boot_order = order,
            (JobId::LoadKernel, _) if self.jump != Jump::Refused && self.power == Power::Up => {
                self.loaded = Loaded::Kernel
            }
            (JobId::UnloadKernel, _) => self.loaded = Loaded::Nothing,
            (JobId::Undo, Some(packages)) => packages.installed = packages.before.clone(),
            _ => {}
        }
        self.change_software(match (job, self.software) {
            (JobId::Discard, Software::Offered(Kind::LockedRelease)) => Software::Discarded,
            (JobId::Undo, _) => Software::Offered(self.packages.as_ref().unwrap().kind),
            (JobId::Check, Software::Discarded) if !is_banned => Software::Offered(Kind::LockedRelease),
            (JobId::Check, Software::RolledBack) if is_retried && is_banned => Software::Discarded,
            (JobId::Check, Software::RolledBack) if is_retried => Software::Offered(Kind::LockedRelease),
            (_, software) => software,
        });
        self.inputs.requests.check &= job != JobId::Check;
        let fails = job == JobId::TryContainer && self.packages.as_ref().is_some_and(Packages::has_broken_runtime);
        let is_half = matches!(job, JobId::Audit | JobId::Finish) && self.software == Software::HalfInstalled;
        let result = match (fails, is_half) {
            _ if job == JobId::LoadKernel && self.jump == Jump::Refused => Err(JobError::Failed("no signature".into())),
            (true, _) => Err(JobError::Failed("runc exited with status 1".into())),
            (_, true) => Err(JobError::Failed("package a is only half installed".into())),
            _ => Ok(Done::Simply),
        };
        self.inputs.jobs.insert(job, Run::Ended { result, at: now.uptime });
    }

    pub fn running_unit(&self) -> Option<JobId> {
        self.unit.as_ref().filter(|(_, result)| result.is_none()).map(|(job, _)| *job)
    }

    /// Returns whether one was running.
    pub fn end_unit(&mut self, quality: Quality, now: Now) -> bool {
        let Some(job) = self.running_unit() else { return false };
        let list = self.packages.iter().flat_map(|packages| &packages.installing).flat_map(|list| list.iter());
        let changed: Vec<_> = list.map(ToString::to_string).collect();
        let planned = |it: &Packages| Some(Change::planned(it.installing.as_ref()?, &it.installed));
        let changes = self.packages.as_ref().and_then(planned).unwrap_or_default();
        let installed = |reboot| {
            Ok(Done::Installed { changed: changed.clone(), changes: changes.clone(), restarted: Vec::new(), reboot })
        };
        let has_gone_back = self.packages.iter().any(|it| it.installing.iter().any(|list| list.is_subset(&it.before)));
        let (software, result) = match (job, self.software) {
            (JobId::Install, _) if has_gone_back => {
                (Software::Offered(self.packages.as_ref().unwrap().kind), installed(Vec::new()))
            }
            (JobId::Install, _) if quality == Quality::FailsToInstall => {
                (Software::HalfInstalled, Err(JobError::Failed("a script failed".into())))
            }
            (JobId::Install, _)
                if self.leftover != Leftover::Reboot || self.packages.iter().any(|it| it.kind == Kind::Packages) =>
            {
                (Software::Installed, installed(vec![self.reboot_after_install()]))
            }
            (JobId::Restart, software) => self.restart_services(software),
            (JobId::Install, _) => (Software::Upgraded, installed(Vec::new())),
            (_, software) => (software, Ok(Done::Simply)),
        };
        if let Some(packages) = self.packages.as_mut().filter(|_| job == JobId::Install) {
            packages.finish_install();
            self.inputs.guide = None;
        }
        self.change_software(software);
        self.report_unit(job, result, now);
        true
    }

    fn restart_services(&mut self, software: Software) -> (Software, JobResult) {
        let restarted = |reboot| Ok(Done::Restarted { services: vec!["the network".into()], reboot });
        match self.leftover {
            Leftover::Restart(Restarted::Fresh) => (Software::Upgraded, restarted(Vec::new())),
            Leftover::Restart(Restarted::Dead) => (software, Err(JobError::Failed("it stopped again at once".into()))),
            Leftover::Restart(Restarted::LosesRoutes) | Leftover::RebootForRoutes => {
                self.leftover = Leftover::RebootForRoutes;
                (software, restarted(vec![self.reboot_after_install()]))
            }
            Leftover::Restart(Restarted::StillStale) | Leftover::Reboot => {
                self.leftover = Leftover::Reboot;
                (software, restarted(vec![reboot_trigger()]))
            }
        }
    }

    pub fn report_unit(&mut self, job: JobId, result: JobResult, now: Now) {
        self.unit = (job == JobId::Install).then(|| (job, Some(result.clone())));
        if self.inputs.is_running(job) {
            self.inputs.jobs.insert(job, Run::Ended { result, at: now.uptime });
        }
    }

    pub fn restart_daemon(&mut self) {
        let mut inputs = Inputs { hardware: self.inputs.hardware.clone(), ..Inputs::default() };
        inputs.requests.resume = self.inputs.requests.resume;
        (self.inputs, self.memory, self.facts, self.stale_watches) =
            (inputs, Memory::default(), Facts::default(), Vec::new());
        self.survey();
    }

    pub fn boot(&mut self, quality: Quality) {
        let has_landed = self.loaded == Loaded::Jumping && self.jump == Jump::Lands;
        self.loaded = if has_landed { Loaded::StartedFrom(self.identity.boot.clone()) } else { Loaded::Nothing };
        self.identity.boot = BootId::new(format!("{}+", self.identity.boot));
        let boots_old = self.boot_order == BootOrder::Running && self.kernel.is_some() && !has_landed;
        if self.boot_order == BootOrder::NewOnce {
            self.boot_order = BootOrder::Running;
        }
        self.software = match self.software {
            Software::Installed | Software::Upgraded if boots_old => Software::Installed,
            Software::RollingBack => Software::RolledBack,
            Software::Offered(Kind::Release | Kind::LockedRelease) | Software::Installed
                if quality != Quality::FallsBack =>
            {
                Software::Upgraded
            }
            software => software,
        };
        (self.power, self.unit, self.mounts, self.inputs.requests.resume) = (Power::Up, None, Vec::new(), false);
        self.has_restarted_services = false;
        self.restart_daemon();
    }

    /// Unable to run pods because of us.
    pub fn is_out(&self) -> bool {
        let is_cordoned = self.node.cordoned && !self.is_cordoned_by_admin;
        !self.is_deleted && (is_cordoned || self.power == Power::GoingDown || self.node.boot != self.identity.boot)
    }

    pub fn set_ready(&mut self, is_ready: bool) {
        let status = if is_ready { Truth::True } else { Truth::False };
        self.node.conditions.entry("Ready".into()).or_default().status = status;
        super::world::bump(&mut self.node.revision);
    }
}
