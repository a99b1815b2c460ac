//! Giving a handler what it needs, and starting it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dpa_abi::descriptor::{self, Control};
use dpa_abi::manifest::{Kind, Need};
use dpa_image::manifest::{EntryPoint, Parameter};
use zerocopy::IntoBytes;

use super::argument::{Supply, name_of, satisfies};
use super::block::Block;
use super::channels::Channels;
use super::mailbox::Mailbox;
use super::ports::{Ports, Request};
use super::{Argument, Program, Thread, Untyped, Waker, find, time};
use crate::error::{require, require_within};
use crate::objects::{Owners, Queue};
use crate::{Affinity, DmaBuf, Error, EventHandler, Footprint, HeapBuffer, PortConfig, Result};

/// How a thread is scheduled.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ThreadConfig {
    /// Where it may run; by default [spread](Affinity::Spread) over the cores.
    pub affinity: Affinity,
    /// The most items that each of its queues yields in one activation; by default 128. Threads are
    /// never preempted, so this bounds how long another waits for the same execution unit.
    pub budget: u32,
}

impl Default for ThreadConfig {
    fn default() -> Self {
        Self {
            affinity: Affinity::Spread,
            budget: 128,
        }
    }
}

/// A thread that has not started. Supply each of its handler's parameters by name, then
/// [`start`](Self::start) it.
#[must_use = "a thread does nothing until it is started"]
pub struct ThreadBuilder {
    entry: EntryPoint,
    descriptor: descriptor::Thread,
    block: Block,
    supplied: Vec<String>,
    ports: Vec<Request>,
    queues: Vec<Queue>,
    waker: Waker,
    handler: EventHandler,
    channels: Channels,
    memory: HeapBuffer<u8>,
}

impl Program {
    /// Begins a thread that runs the `#[event_handler]` function `handler`.
    pub fn thread(&self, handler: &str) -> Result<ThreadBuilder> {
        self.thread_with(handler, ThreadConfig::default())
    }

    /// As [`thread`](Self::thread), with an affinity or a budget.
    pub fn thread_with(&self, handler: &str, config: ThreadConfig) -> Result<ThreadBuilder> {
        self.explain(ThreadBuilder::new(
            self,
            find("handler", &self.manifest().handlers, handler)?,
            config,
        ))
    }
}

impl Footprint {
    /// One thread of `handler`: its state, mailbox, wake queue, clocks and timers. Its
    /// [log rings](Self::of_log_rings) and what it is given are counted apart.
    pub fn of_thread(handler: &EntryPoint) -> Self {
        Self::heap([handler.size])
            + Mailbox::footprint()
            + time::nop_queue_footprint()
            + time::footprint(handler)
    }
}

impl ThreadBuilder {
    fn new(program: &Program, entry: &EntryPoint, config: ThreadConfig) -> Result<Self> {
        require_within!(
            "budget",
            config.budget,
            1..=u32::MAX,
            "a thread's budget is at least 1"
        );
        program.require_windows(entry, false)?;
        let process = program.process();
        let index = program.0.next_thread.fetch_add(1, Ordering::Relaxed);
        let memory = program.0.reserve.block(process, entry.size)?;
        let handler = EventHandler::new(process, &entry.name, config.affinity)?;
        let channels = Channels::open(program, Some(index), &entry.name)?;
        handler.keep(channels.keep().chain([memory.keep()]));
        let mut descriptor = descriptor::Thread {
            index,
            budget: config.budget,
            ..channels.descriptor()
        };
        let waker = Waker::new(program, &handler, &memory, &mut descriptor)?;
        Ok(Self {
            entry: entry.clone(),
            descriptor,
            block: Block::of(entry)?,
            supplied: Vec::new(),
            ports: Vec::new(),
            queues: vec![waker.keep()],
            waker,
            handler,
            channels,
            memory,
        })
    }

    /// A waker for this thread, so that threads can be given each other's before either starts.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// The thread underneath, for completion queues that are made by hand and should wake it.
    pub fn event_handler(&self) -> &EventHandler {
        &self.handler
    }

    pub(crate) fn watch(&self) -> super::Watch {
        super::Watch {
            waker: self.waker(),
            mailbox: self.channels.mailbox.clone(),
        }
    }

    /// Marks the parameter `name` as supplied, if `fits` says that the host has the right thing.
    fn take(
        &mut self,
        name: &str,
        host_type: &str,
        fits: impl Fn(&Parameter) -> bool,
    ) -> Result<Parameter> {
        let Some(parameter) = self.entry.inputs().find(|parameter| parameter.name == name) else {
            return Err(Error::unknown("parameter", name, self.entry.inputs()));
        };
        if !fits(parameter) {
            let within = |parameter: &dyn fmt::Display| format!("{}({parameter})", self.entry.name);
            let on_host = within(&format_args!("{name}: {host_type}"));
            return Err(Error::Mismatch {
                in_image: within(parameter),
                on_host,
            });
        }
        require!(
            !self.supplied.contains(&parameter.name),
            WrongState,
            "`{name}` has already been supplied"
        );
        self.supplied.push(parameter.name.clone());
        Ok(parameter.clone())
    }

    /// Supplies a value, a slice or any other [`Argument`]. It is refused if the image has another
    /// type for the parameter, or another layout for the type.
    pub fn bind<A: Argument>(mut self, name: &str, argument: &A) -> Result<Self> {
        let parameter = self.take(name, &name_of(&A::NEED), |parameter| {
            satisfies(&A::NEED, parameter)
        })?;
        self.supply(&parameter, |to| argument.supply(to))
    }

    /// Supplies the parameter that `argument` was made for.
    pub fn bind_untyped(mut self, argument: &Untyped) -> Result<Self> {
        let Parameter {
            name, kind, layout, ..
        } = &argument.parameter;
        let fits = |parameter: &Parameter| parameter.kind == *kind && parameter.layout == *layout;
        let parameter = self.take(name, &argument.parameter.type_name(), fits)?;
        self.supply(&parameter, |to| argument.supply(to))
    }

    fn supply(
        mut self,
        parameter: &Parameter,
        fill: impl FnOnce(&mut Supply<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut supply = Supply::new(self.waker.program(), &self.entry);
        (supply.handler, supply.waker) = (Some(&self.handler), Some(&self.waker));
        self.waker.program().explain(fill(&mut supply))?;
        self.block.fill(parameter, &supply.bytes)?;
        self.handler.keep(supply.owners.memory);
        self.queues.extend(supply.owners.queues);
        Ok(self)
    }

    /// Supplies a value as bytes, for a tool that learns its layout from the manifest.
    pub fn bind_bytes(mut self, name: &str, bytes: &[u8]) -> Result<Self> {
        let fits =
            |parameter: &Parameter| parameter.is(Kind::VALUE) && parameter.size == bytes.len();
        let parameter = self.take(name, &name_of(&Need::of(Kind::VALUE)), fits)?;
        self.block.fill(&parameter, bytes)?;
        Ok(self)
    }

    /// Supplies a `Port`, a `ReceiveQueue` or a `SendQueue`, whichever the parameter is.
    pub fn port(self, name: &str, config: &PortConfig) -> Result<Self> {
        self.request(
            name,
            &[Kind::PORT, Kind::RECEIVE_QUEUE, Kind::SEND_QUEUE],
            std::slice::from_ref(config),
            0,
            None,
        )
    }

    /// Supplies a `[Port]`, with one port for each of `configs`.
    pub fn ports(self, name: &str, configs: &[PortConfig]) -> Result<Self> {
        self.request(name, &[Kind::PORTS], configs, 0, None)
    }

    /// Supplies a `Pool` that can hold `len` frames, besides those in its ring. Steer traffic to it
    /// as to any [receive queue](Thread::receive_queue).
    pub fn pool(self, name: &str, config: &PortConfig, len: usize) -> Result<Self> {
        config.validate_pool(len)?;
        self.request(name, &[Kind::POOL], std::slice::from_ref(config), len, None)
    }

    /// Supplies a `DmaBufReceiveQueue` or a `DmaBufSendQueue`, whose buffers take the first
    /// [`dma_buf_len`](PortConfig::dma_buf_len) bytes of `memory`.
    pub fn dma_buf_queue(self, name: &str, config: &PortConfig, memory: &DmaBuf) -> Result<Self> {
        let kinds = [Kind::DMA_BUF_RECEIVE_QUEUE, Kind::DMA_BUF_SEND_QUEUE];
        let memory = config.fit_into(memory)?;
        self.request(name, &kinds, std::slice::from_ref(config), 0, Some(memory))
    }

    fn request(
        mut self,
        name: &str,
        kinds: &[Kind],
        configs: &[PortConfig],
        pool_len: usize,
        dma_buf: Option<DmaBuf>,
    ) -> Result<Self> {
        let fits = |parameter: &Parameter| kinds.iter().any(|&kind| parameter.is(kind));
        let parameter = self.take(name, &name_of(&Need::of(kinds[0])), fits)?;
        configs.iter().try_for_each(PortConfig::validate)?;
        let in_host_memory = configs.iter().any(|config| config.in_host_memory);
        self.waker
            .program()
            .require_windows(&self.entry, in_host_memory)?;
        self.ports.push(Request {
            parameter,
            configs: configs.to_vec(),
            pool_len,
            dma_buf,
        });
        Ok(self)
    }

    /// Makes the queues and starts the thread, whose handler then runs once. Steer traffic to it
    /// afterwards.
    pub fn start(self) -> Result<Thread> {
        self.waker.program().clone().explain(self.launch())
    }

    fn launch(mut self) -> Result<Thread> {
        let missing = self
            .entry
            .inputs()
            .filter(|parameter| !self.supplied.contains(&parameter.name));
        let missing: Vec<String> = missing.map(Parameter::to_string).collect();
        if !missing.is_empty() {
            return Err(Error::MissingParameters {
                handler: self.entry.name,
                parameters: missing,
            });
        }

        let (ports, packet_key) = Ports::create(
            &self.handler,
            &self.ports,
            &mut self.block,
            self.memory.address(),
        )?;
        self.queues
            .extend(time::supply(&self.entry, &self.handler, &mut self.block)?);
        self.descriptor.packet_key = packet_key.unwrap_or_default();
        self.block.put(0, self.descriptor.as_bytes())?;
        self.block.write_to(&mut self.memory)?;
        self.waker.program().prepare()?;
        self.handler.run(self.memory.address().0)?;
        self.queues.extend(ports.keep());
        let mut thread = Thread {
            index: self.descriptor.index,
            running: true,
            ports,
            owners: Owners {
                queues: self.queues,
                memory: Vec::new(),
            },
            waker: Arc::new(self.waker),
            handler: self.handler,
            channels: self.channels,
        };
        thread.channels.log_rings.wake_with(&thread.waker);
        let started = thread.waker.signal(Control::START);
        // After a time-out the thread may start all the same, so dropping it must try to stop it.
        thread.running = matches!(started, Ok(()) | Err(Error::Timeout(_)));
        started.map(|()| thread)
    }
}

impl fmt::Debug for ThreadBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ThreadBuilder({})", self.entry)
    }
}
