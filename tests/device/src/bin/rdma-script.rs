//! Posts the RDMA requests that the host lists, and keeps a journal of their results.

#![no_std]
#![no_main]

use core::fmt::{self, Write};

use device_rt::abi::QueueNumber;
use device_rt::rdma::{
    Body, Connected, Datagram, Destination, HostRegion, Inline, Message, Part, PostError,
    QueuePair, Region, Reliable, RemoteRegion, Request, Sender, Source, Span, State, Transport,
    Unreliable,
};
use device_rt::{HostSlice, Next, Payload, Window, event_handler, raw};
use test_programs::rdma::{Line, Step, flag, op, source};

const LINKS: usize = 4;

struct Progress {
    steps: usize,
    lines: usize,
    has_failed: [bool; LINKS],
    /// For each link, the link and the place to which its messages go.
    forward: [Option<(usize, RemoteRegion)>; LINKS],
}

const FIRST: Progress = Progress {
    steps: 0,
    lines: 0,
    has_failed: [false; LINKS],
    forward: [None; LINKS],
};

struct Script<'a> {
    window: &'a mut Window,
    journal: &'a HostSlice<Line>,
    memory: &'a mut Progress,
    data: Data<'a>,
}

#[derive(Clone, Copy)]
struct Data<'a> {
    heap: &'a Region<u8>,
    host: &'a HostRegion<u8>,
    payload: &'a Payload,
    destination: &'a Destination,
}

impl<'a> Data<'a> {
    fn span(self, step: &Step, source: u8) -> Span<'a> {
        let range = step.operands[0] as usize..step.operands[1] as usize;
        if source == source::HOST {
            self.host.span(range)
        } else {
            self.heap.span(range)
        }
        .unwrap()
    }
}

/// Posts `$request` with `$source` bound to the step's data, whose type differs from step to step.
macro_rules! post_from {
    ($step:ident, $data:ident, |$source:ident| $request:expr) => {{
        let range = $step.operands[0] as usize..$step.operands[1] as usize;
        let bytes = || $step.bytes.get(range.clone()).unwrap_or(&[0; 2048]);
        match $step.source {
            source::COPY => post_from!(@ $step, $source = bytes(), $request),
            source::INLINE => post_from!(@ $step, $source = Inline(bytes()), $request),
            source::GATHER => post_from!(@ $step, $source = [
                Part::from(bytes()),
                $data.span($step, source::HEAP).into(),
                Part::from(b""),
                $data.span($step, source::HOST).into(),
                Part::payload($data.payload, range.clone()).unwrap(),
            ], $request),
            source::TWELVE => post_from!(@ $step, $source = core::array::from_fn::<Part, 12, _>(|index| {
                $data.heap.span(2 * index..2 * index + 1).unwrap().into()
            }), $request),
            place => post_from!(@ $step, $source = $data.span($step, place), $request),
        }
    }};
    (@ $step:ident, $source:ident = $value:expr, $request:expr) => {{
        let $source = $value;
        post_with_options($request, $step)
    }};
}

fn post<B: Body, const HEAD: usize>(
    mut request: Request<B, HEAD>,
    step: &Step,
) -> Result<(), PostError> {
    if step.flags & flag::FENCED != 0 {
        request = request.fenced();
    }
    if step.tag != 0 {
        request = request.tag(step.tag);
    }
    request.post()
}

fn post_with_options<S: Source, const HEAD: usize>(
    mut request: Request<S, HEAD>,
    step: &Step,
) -> Result<(), PostError> {
    if step.flags & flag::IMMEDIATE != 0 {
        request = request.immediate(step.immediate);
    }
    if step.flags & flag::SOLICITED != 0 {
        request = request.solicited();
    }
    post(request, step)
}

/// What differs between the transports.
trait Operations: Transport + Sized {
    fn post(tx: &mut Sender<Self>, step: &Step, data: Data) -> Result<(), PostError>;

    fn forward(_: &mut Sender<Self>, _: &mut RemoteRegion, _: Message<Self>) {
        panic!("the script forwards on no queue pair of this transport")
    }

    fn source(_: &Message<Self>) -> Option<QueueNumber> {
        None
    }
}

fn post_connected<T: Connected>(
    tx: &mut Sender<T>,
    step: &Step,
    data: Data,
) -> Result<(), PostError> {
    match step.op {
        op::SEND => post_from!(step, data, |source| tx.send(source)),
        _ => post_from!(step, data, |source| tx.write(step.remote.at(0), source)),
    }
}

impl Operations for Reliable {
    fn post(tx: &mut Sender, step: &Step, data: Data) -> Result<(), PostError> {
        let (at, [first, second]) = (step.remote.at(0), step.operands);
        match (step.op, step.source) {
            (op::READ, source::COPY) => post(tx.read(at, second as usize), step),
            (op::READ, place) => post(tx.read_into(at, data.span(step, place)), step),
            (op::FETCH_ADD, _) => post(tx.fetch_add(at, first), step),
            (op::COMPARE_SWAP, _) => post(tx.compare_swap(at, first, second), step),
            _ => post_connected(tx, step, data),
        }
    }

    fn forward(tx: &mut Sender, to: &mut RemoteRegion, mut message: Message) {
        let at = to.at(0);
        to.address += message.bytes().len() as u64;
        message.bytes_mut().make_ascii_uppercase();
        tx.write(at, message).immediate(0).post().unwrap();
    }
}

impl Operations for Unreliable {
    fn post(tx: &mut Sender<Self>, step: &Step, data: Data) -> Result<(), PostError> {
        post_connected(tx, step, data)
    }
}

impl Operations for Datagram {
    fn post(tx: &mut Sender<Self>, step: &Step, data: Data) -> Result<(), PostError> {
        let to = match step.remote.address {
            0 => *data.destination,
            queue => data.destination.with_queue(QueueNumber(queue as u32)),
        };
        post_from!(step, data, |source| tx.send_to(&to, source))
    }

    fn source(message: &Message<Self>) -> Option<QueueNumber> {
        Some(message.source())
    }
}

struct Text(Line, usize);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0[self.1..][..text.len()].copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}

impl Script<'_> {
    #[inline(never)]
    fn record(&mut self, link: usize, write: &dyn Fn(&mut Text) -> fmt::Result) {
        let mut text = Text([0; _], 0);
        write!(text, "{link} ")
            .and_then(|()| write(&mut text))
            .unwrap();
        self.window
            .bind(self.journal)
            .set(self.memory.lines, text.0);
        self.memory.lines += 1;
    }

    fn record_message<T: Operations>(&mut self, link: usize, message: &Message<T>) {
        self.record(link, &|text| {
            match message.written() {
                Some(len) => write!(text, "got a write of {len}")?,
                None => write!(text, "got `{}`", message.bytes().escape_ascii())?,
            }
            message
                .immediate()
                .map_or(Ok(()), |value| write!(text, " with {value:#x}"))?;
            T::source(message).map_or(Ok(()), |queue| write!(text, " from {queue}"))?;
            Some(message.user_index())
                .filter(|&index| index != 0)
                .map_or(Ok(()), |index| write!(text, " at index {index:#x}"))
        });
    }

    fn observe<T: Operations>(&mut self, links: &mut [QueuePair<T>], link: usize) {
        let state = links[link].state();
        let had_failed = core::mem::replace(
            &mut self.memory.has_failed[link],
            matches!(state, State::Failed(_)),
        );
        if let (State::Failed(error), false) = (state, had_failed) {
            self.record(link, &|text| write!(text, "failed: {error}"));
        }
        let mut tx = links[link].sender();
        while let Some(done) = tx.completion() {
            self.record(
                link,
                &|text| match (done.tag(), done.result(), done.previous()) {
                    (tag, _, Some(previous)) => write!(text, "tag {tag} found {previous:#x}"),
                    (tag, Ok([]), _) => write!(text, "tag {tag} done"),
                    (tag, Ok(bytes), _) => {
                        write!(text, "tag {tag} read `{}`", bytes.escape_ascii())
                    }
                    (tag, Err(error), _) => write!(text, "tag {tag}: {}", error.syndrome),
                },
            );
        }
        if let Some((onward, to)) = &mut self.memory.forward[link] {
            let [from, onward] = links.get_disjoint_mut([link, *onward]).unwrap();
            let (mut rx, mut tx) = (from.receiver(), onward.sender());
            while let Some(message) = rx.receive_for(&mut tx) {
                T::forward(&mut tx, to, message);
            }
        } else {
            while let Some(message) = links[link].receiver().receive() {
                self.record_message(link, &message);
            }
        }
    }

    #[inline(never)]
    fn take<T: Operations>(&mut self, queue_pair: &mut QueuePair<T>, step: &Step) {
        let (link, data, [first, second]) = (step.link.into(), self.data, step.operands);
        match step.op {
            op::TOUCH => {
                let (read, written) = match step.source {
                    source::HOST => (
                        data.host.read(self.window, 0, &mut [0]),
                        data.host.write(self.window, 0, b"!"),
                    ),
                    _ => (data.heap.read(0, &mut [0]), data.heap.write(0, b"!")),
                };
                self.record(link, &|text| {
                    write!(text, "read {read:?}, wrote {written:?}")
                });
            }
            op::PAUSE => queue_pair.receiver().set_paused(first != 0),
            op::FORWARD => self.memory.forward[link] = Some((first as usize, step.remote)),
            // SAFETY: none; these three are how the tests make the mistakes that safe code cannot.
            op::POKE => unsafe { (first as *mut u64).write_volatile(second.to_be()) },
            op::PEEK => {
                // SAFETY: as above.
                let words = unsafe { (first as *const [u64; 8]).read_volatile() };
                self.record(link, &|text| {
                    words
                        .iter()
                        .try_for_each(|word| write!(text, "{:016x}", word.to_be()))
                });
            }
            op::RING => {
                raw::fence::publish();
                // SAFETY: as above.
                unsafe { raw::ring_send(queue_pair.number(), first as u16) }
            }
            _ => {
                if let Err(error) = T::post(&mut queue_pair.sender(), step, data) {
                    self.record(link, &|text| write!(text, "refused: {error}"));
                }
            }
        }
    }
}

macro_rules! handlers {
    ($($name:ident: $transport:ty),*) => {$(
        #[event_handler]
        fn $name(
            links: &mut [QueuePair<$transport>],
            window: &mut Window,
            steps: &HostSlice<Step>,
            journal: &HostSlice<Line>,
            heap: &Region<u8>,
            host: &HostRegion<u8>,
            payload: &Payload,
            destinations: &HostSlice<Destination>,
            #[state(FIRST)] memory: &mut Progress,
        ) -> Next {
            let destination = &window.bind(destinations).get(0);
            let mut script = Script { window, journal, memory, data: Data { heap, host, payload, destination } };
            (0..links.len()).for_each(|link| script.observe(links, link));
            while let step @ Step { op: 1.., .. } = script.window.bind(steps).get(script.memory.steps) {
                script.take(&mut links[usize::from(step.link)], &step);
                script.memory.steps += 1;
            }
            Next::Sleep
        }
    )*};
}

handlers!(reliable: Reliable, unreliable: Unreliable, datagram: Datagram);
