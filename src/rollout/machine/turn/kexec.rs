//! A reboot that skips the firmware. Its kernel is loaded last, and unloaded if the turn stops. A kexec that fails bans
//! nothing, since a first node has booted the same through the firmware.

use crate::rollout::{
    job::{Job, JobId, JobResult},
    machine::{Flow, Pass, save},
    node::{DrainStep, Kexec, Stage, State, Turn},
    observe::Used,
    pool::KexecResult,
    status::{Topic, Wait},
};

impl Pass<'_> {
    /// Returns once the reboot may be requested.
    pub fn load_kernel(&self, turn: &Turn) -> Flow<()> {
        let (me, machine) = (&turn.holder.node.name, self.machine_kind(self.node()?));
        self.edit_record(|record| record.begin_kexec(&machine, me, self.now.shared()))?;
        if self.run_job(Job::LoadKernel(turn.work.update))?.is_ok() || !self.has_not_asked(turn) {
            return Ok(());
        }
        self.edit_record(|record| record.end_kexec(me, Some(KexecResult::Refused)))?;
        self.enter(turn, Stage::Draining { step: DrainStep::FinalCheck })
    }

    /// While a kernel is loaded, an admin's own `systemctl reboot` would start it.
    pub fn call_off_kexec(&mut self, turn: &Turn) -> Flow<()> {
        if !turn.kexec.is_chosen() || turn.stage == Stage::Rebooting || turn.boot != self.identity.boot {
            return Ok(());
        }
        if self.inputs.is_running(JobId::LoadKernel) {
            return self.wait(Wait::Job(JobId::LoadKernel));
        }
        // Its failure is reported where it runs, and must not keep the slot.
        let _: JobResult = self.run_job(Job::UnloadKernel)?;
        self.edit_record(|record| record.end_kexec(&turn.holder.node.name, None))?;
        let was_loaded = matches!(self.inputs.result_of(JobId::LoadKernel), Some(Ok(_)));
        self.used.extend(was_loaded.then_some(Used::Result(JobId::LoadKernel)));
        self.used.insert(Used::Result(JobId::UnloadKernel));
        self.save_turn(Turn { kexec: Kexec::Unused, ..turn.clone() })
    }

    /// After a boot. Only the kernel's command line tells a kexec from a fall back.
    pub fn judge_kexec(&mut self, turn: &Turn) -> Flow<()> {
        if !turn.kexec.is_chosen() || self.running()?.kexec_from.as_ref() == Some(&turn.boot) {
            return Ok(());
        }
        self.blame_kexec(turn)?;
        let text = "Its kexec fell back to the firmware, which machines of its kind use from now on";
        self.notices.insert(Topic::FellBack.says(text));
        let mut state = State { turn: Some(Turn { kexec: Kexec::FellBack, ..turn.clone() }), ..self.state.clone() };
        if self.has_kept_old_kernel(turn)? {
            state.handled.remove(&turn.work.id);
        }
        save(state)
    }

    pub fn blame_kexec(&self, turn: &Turn) -> Flow<()> {
        let Kexec::Chosen(machine) = &turn.kexec else { return Ok(()) };
        self.edit_record(|record| record.fail_kexec(machine, &turn.holder.node.name, self.now.shared()))
    }
}
