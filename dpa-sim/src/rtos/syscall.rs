//! System calls.

use super::Kernel;
use super::activation::Ending;
use super::process::STATUS_FINISHED;
use crate::bus::Choice;
use crate::cpu::Hart;
use crate::event::{Doorbell, Event, Register};
use crate::finding::Code;
use crate::report::{Report, Site};

pub(super) const HANDLER_RETURN: u64 = 0;
const OUTBOX_SET_CFG: u64 = 2;
const WINDOW_SET_CFG: u64 = 3;
const EXIT_PROCESS: u64 = 4;
const OUTBOX_SET_GVMI: u64 = 5;
const SECOND_WINDOW_SET_CFG: u64 = 7;
const ACTIVATE_THREAD: u64 = 10;
const CROSS_DEVICE_DOORBELL: u64 = 11;

/// `t0` to `t6` and `a1` to `a7`, which a call need not keep.
const CLOBBERED: [usize; 14] = [5, 6, 7, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31];
const SUCCESS: u64 = 1;

/// What is wrong with a call's arguments.
type BadArgument = String;

impl Kernel<'_> {
    pub(super) fn system_call(&mut self, site: Site) -> Option<Ending> {
        let thread = &self.rtos.threads[site.thread];
        let regs = &thread.hart.regs;
        let (number, a0, a1, a2) = (
            regs[Hart::A7],
            regs[Hart::A0],
            regs[Hart::A1],
            regs[Hart::A1 + 1],
        );
        let result = match (number, a0) {
            (HANDLER_RETURN, 0) => return Some(Ending::Reschedule),
            (HANDLER_RETURN, 1) => return Some(Ending::Finish),
            (HANDLER_RETURN, 2) if self.board.config.has(crate::Defect::NoRetrigger) => {
                return Some(Ending::Reschedule);
            }
            (HANDLER_RETURN, 2) => return Some(Ending::Retrigger),
            (EXIT_PROCESS, _) => {
                // The host could not tell a status of zero from a live process.
                let status = Some(a0 as u8)
                    .filter(|&status| {
                        status != 0 && !self.board.config.has(crate::Defect::LostStatus)
                    })
                    .unwrap_or(STATUS_FINISHED);
                self.board
                    .events
                    .push_back(Event::Exit(site, thread.process, status));
                return None;
            }
            (OUTBOX_SET_CFG, _) => self.choose_outbox(site, a0 as u16),
            (WINDOW_SET_CFG, _) => self.choose_window(site, 0, a0 as u16),
            (SECOND_WINDOW_SET_CFG, _) => self.choose_window(site, 1, a0 as u16),
            (OUTBOX_SET_GVMI, _) => self.set_outbox_device(site, a0 as u16, a1),
            (ACTIVATE_THREAD, 1) => self.activate(site, a1 as u32),
            (CROSS_DEVICE_DOORBELL, _) => self.extended_device(site, a0 as u16).map(|device| {
                let (register, value) = (Register::Send, a1 << 32 | u64::from(a2 as u16));
                self.board.events.push_back(Event::Doorbell(
                    site,
                    Doorbell::Outbox {
                        device,
                        register,
                        value,
                    },
                ));
            }),
            _ => Err(format!("with {a0:#x} in a0 is none that the simulator has")),
        };
        if let Err(problem) = result {
            self.board.report(
                Report::new(Code::BadSyscall, format!("system call {number} {problem}")).at(site),
            );
            return None;
        }
        let garbage = self.garbage();
        let regs = &mut self.rtos.threads[site.thread].hart.regs;
        CLOBBERED
            .iter()
            .for_each(|&register| regs[register] = garbage);
        regs[Hart::A0] = SUCCESS;
        None
    }

    fn choose_outbox(&mut self, site: Site, id: u16) -> Result<(), BadArgument> {
        let thread = &mut self.rtos.threads[site.thread];
        let process = &self.rtos.processes[thread.process];
        if !process.outboxes.contains(&id) {
            return Err(format!(
                "names outbox {id:#x}, which the process does not have"
            ));
        }
        let outbox = &mut thread.view.outbox;
        (outbox.device, outbox.is_destroyed) = (process.device, false);
        outbox.choice = Some(Choice { id, pc: site.pc });
        Ok(())
    }

    fn choose_window(&mut self, site: Site, entity: usize, id: u16) -> Result<(), BadArgument> {
        let thread = &mut self.rtos.threads[site.thread];
        let window = self.rtos.processes[thread.process]
            .windows
            .iter()
            .find(|window| window.0 == id);
        let &window = window
            .ok_or_else(|| format!("names window {id:#x}, which the process does not have"))?;
        let choice = Choice { id, pc: site.pc };
        thread.view.windows.choose(entity, window, Some(choice));
        if let Some(store) = thread.view.windows.dirty_through(entity) {
            let message = format!(
                "entity {entity} gets a new window while its store to {:#x} is not written back",
                store.address
            );
            self.board
                .report(Report::new(Code::WindowUnfenced, message).at(site));
        }
        Ok(())
    }

    fn set_outbox_device(
        &mut self,
        site: Site,
        device_id: u16,
        outbox: u64,
    ) -> Result<(), BadArgument> {
        if outbox
            != self.rtos.processes[self.rtos.threads[site.thread].process]
                .layout
                .outbox
        {
            return Err(format!(
                "is given {outbox:#x} in place of the outbox's address"
            ));
        }
        self.rtos.threads[site.thread].view.outbox.device =
            self.extended_device(site, device_id)?;
        Ok(())
    }

    /// The device with this id, if the process has a UAR there.
    fn extended_device(&self, site: Site, id: u16) -> Result<usize, BadArgument> {
        let uars = &self.rtos.processes[self.rtos.threads[site.thread].process].uars;
        let device = uars
            .iter()
            .find(|uar| uar.device_id == id)
            .map(|uar| uar.device);
        device.ok_or_else(|| {
            format!("names device {id:#x}, to which the process has extended no UAR")
        })
    }

    fn activate(&mut self, site: Site, activation_id: u32) -> Result<(), BadArgument> {
        let process = self.rtos.threads[site.thread].process;
        let mut threads = self.rtos.threads.iter();
        let target = threads
            .find(|(_, thread)| thread.process == process && thread.activation_id == activation_id);
        let (target, _) = target.ok_or_else(|| {
            format!("names activation id {activation_id:#x}, which no thread of the process has")
        })?;
        self.rtos.threads[target].is_activated_directly = true;
        if !self.wake(target) {
            let message = format!(
                "{} is activated before it was made runnable",
                self.rtos.threads[target]
            );
            self.board
                .report(Report::new(Code::EventBeforeRun, message).at(site));
        }
        Ok(())
    }
}
