//! When frames start to arrive. Before the program's rules are in place, they would only be dropped.

use std::any::Any;
use std::time::{Duration, Instant};

/// A program that receives counts as set up once it has made nothing new for this long.
const SETTLING_TIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) enum Start {
    /// Any rules so far are for sending.
    #[default]
    NoQueue,
    /// There is an action that leads to a receive queue.
    NoRule,
    Settling(Instant),
    Started,
}

impl Start {
    pub(crate) fn note_call(&mut self, name: &str, result: &dyn Any) {
        let rule = result.downcast_ref::<*mut flexio_sys::mlx5dv_dr_rule>();
        let sets_up = name.contains("_create") || name == "flexio_event_handler_run";
        match self {
            Self::NoQueue if name == "mlx5dv_dr_action_create_dest_devx_tir" => {
                *self = Self::NoRule
            }
            Self::NoRule if rule.is_some_and(|rule| !rule.is_null()) => {
                *self = Self::Settling(Instant::now());
            }
            Self::Settling(since) if sets_up => *since = Instant::now(),
            _ => {}
        }
    }

    pub(crate) fn has_started(&mut self) -> bool {
        if matches!(self, Self::Settling(since) if since.elapsed() >= SETTLING_TIME) {
            *self = Self::Started;
        }
        matches!(self, Self::Started)
    }
}
