//! Which function of the card a program's queue pairs and regions are on.

use dpa_abi::manifest::Kind;
use dpa_abi::rdma::descriptor::{HOST_REGION, QUEUE_PAIRS};
use dpa_image::manifest::EntryPoint;

use crate::error::require;
use crate::{Device, Program, Result, Route, lock};

impl Device {
    /// The function that a program on this one uses for RDMA unless it is told otherwise: this
    /// one's scalable function if it has just one, and no GIDs of its own. `None` means this one.
    pub fn default_rdma_function(&self) -> Result<Option<String>> {
        if self.has_gids()? {
            return Ok(None);
        }
        let mut functions = self.scalable_functions()?;
        Ok(functions.pop().filter(|_| functions.is_empty()))
    }
}

impl Program {
    /// The function that the program's queue pairs and regions are on: by default the process's
    /// own, or [its scalable function](Device::default_rdma_function).
    pub fn rdma_device(&self) -> Result<Device> {
        Ok(self.rdma_route()?.device().clone())
    }

    /// Chooses that function. It must come before the first queue pair or region.
    pub fn set_rdma_device(&self, device: &Device) -> Result<()> {
        let mut chosen = lock(self.chosen_rdma_route());
        match &*chosen {
            Some(route) => require!(
                route.device().name() == device.name(),
                WrongState,
                "the program already uses `{}` for RDMA",
                route.device().name()
            ),
            None => *chosen = Some(self.route_to(device)?),
        }
        Ok(())
    }

    pub(crate) fn rdma_route(&self) -> Result<Route> {
        let mut chosen = lock(self.chosen_rdma_route());
        let route = chosen
            .clone()
            .map_or_else(|| self.default_rdma_route(), Ok)?;
        Ok(chosen.insert(route).clone())
    }

    /// As [`rdma_route`](Self::rdma_route), but fails without fixing the choice if the default function
    /// has no GIDs.
    pub(super) fn route_to_peers(&self) -> Result<Route> {
        let own = self.process().device();
        let is_open = lock(self.chosen_rdma_route()).is_none();
        require!(
            !is_open || own.has_gids()? || own.default_rdma_function()?.is_some(),
            NoRdmaAddress,
            "{}",
            no_gids(own)?
        );
        self.rdma_route()
    }

    fn default_rdma_route(&self) -> Result<Route> {
        let own = self.process().device();
        match own
            .default_rdma_function()?
            .filter(|_| !self.needs_one_function())
        {
            Some(name) => self.route_to(&Device::open(own.api(), &name)?),
            None => Ok(Route::home(self.process())),
        }
    }

    /// Format 1 has one key for memory that a queue pair shares with a window or a port.
    fn needs_one_function(&self) -> bool {
        let shares = |entry: &EntryPoint| {
            let has = |kinds: &[Kind]| entry.count(kinds) != 0;
            has(&QUEUE_PAIRS)
                && (has(&[HOST_REGION]) && has(&[Kind::WINDOW])
                    || has(&[Kind::PAYLOAD]) && has(&[Kind::PORT, Kind::PORTS, Kind::SEND_QUEUE]))
        };
        self.manifest().format == 1 && self.manifest().handlers.iter().any(shares)
    }

    fn route_to(&self, device: &Device) -> Result<Route> {
        match device.name() == self.process().device().name() {
            true => Ok(Route::home(self.process())),
            false => Route::other_device(self.process(), device),
        }
    }
}

/// The message for a function that has no GIDs.
pub(super) fn no_gids(device: &Device) -> Result<String> {
    let advice = match &device.scalable_functions()?[..] {
        [] => "On the Arm cores RoCE needs a scalable function: make one with `devlink port add` and the flavour `pcisf`. On a host, turn RoCE on".into(),
        names => format!("RoCE needs one of its scalable functions: choose among {} with `Program::set_rdma_device`, before the first region or queue pair", names.join(", ")), };
    Ok(format!("`{}` has no GIDs. {advice}", device.name()))
}
