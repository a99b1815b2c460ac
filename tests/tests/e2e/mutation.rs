//! Mutation tests of the runtime's ordering. Each *site* (a fence, a doorbell or the arming of a CQ)
//! in the reflector, the queue pairs, the message rings and calls is replaced by a no-op, one at a
//! time. The run must then fail, unless it never reaches the site or an *excuse* says why it passes.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use dpa_host::{
    Device, FromDevice, HostBuffer, Image, Match, MiniFormat, Program, RingConfig, Route,
    SharedSlice, ToDevice,
};
use dpa_sim::Simulator;
use dpa_tests::{Rig, image, numbered_frame, reflected, ring, seeded};
use test_programs::messages::Odd;

/// A pattern for a site's name, and why the program can do without that instruction here.
type Excuses = &'static [(&'static str, &'static str)];

const QUEUE_PAIR_EXCUSES: Excuses = &[
    (
        "fence iorw,iorw in post",
        "it keeps the posted buffers before the phase that tells the host of them. The simulator publishes \
         a thread's stores in order",
    ),
    (
        "fence r,r in begin",
        "it keeps reads of the CQ after that of a new phase. In the simulator no load misses a write \
         by the NIC",
    ),
];

const RING_EXCUSES: Excuses = &[
    (
        "fence io,io in bind_window",
        "the first of two. It writes back earlier stores through the entity, and none is pending",
    ),
    (
        "fence i,i in limit",
        "binding has just emptied the cache. That it does so under the same key is only inferred",
    ),
    (
        "fence i,i in begin",
        "binding has just emptied the cache, and no message is read before the limit. A card that \
         prefetches needs it",
    ),
    (
        "fence o,o in *post <",
        "the next fence of the same activation writes the count back too",
    ),
    (
        "fence i,r in begin",
        "it orders loads of shared data after a message, and this handler has none",
    ),
    (
        "fence o,o in arm",
        "binding the window for the last poll writes `wake_at` back too",
    ),
];

const REFLECTOR_EXCUSES: Excuses = &[
    (
        "fence w,w in publish < activate",
        "the second of two. It publishes the RQ record, and so does the fence after the arm; only a \
         handler that returns `Again` has no other",
    ),
    (
        "fence iorw,iorw in arm_and_end",
        "it keeps the last poll after the CQs are armed. In the simulator no load misses a write by the \
         NIC, and it cannot demand the fence, since NVIDIA's sample has neither the fence nor the poll",
    ),
    (
        "fence iorw,iorw in acknowledge",
        "the same, for the arm before the next waker's doorbell",
    ),
    (
        "fence o,o in report_counts",
        "the first keeps the counts before the word that announces them, and the simulator's host cannot \
         read in between. A later fence of the same activation does the second's work",
    ),
    (
        "fence i,w in ",
        "it keeps loads of a frame before the record that frees it. In the simulator no load waits for a \
         write by the NIC",
    ),
    (
        "fence i,i in acquire_scanned",
        "binding the window has just emptied its cache, and no line of a frame is read before its \
         completion. A card that prefetches needs it",
    ),
    (
        "fence r,r in take_send < acknowledge",
        "of a NOP's completion only the ownership byte is read, unless it is an error",
    ),
    (
        "fence w,w in *scan_compressed",
        "it keeps our stores to freed slots before the CQ record. The simulator publishes a \
         thread's stores in order",
    ),
    ("fence w,w in decompress_each", "the same"),
    (
        "fence * in publish < drain",
        "the handler no longer runs, so there is no WQE or frame to publish",
    ),
    (
        "fence io,io in bind_window",
        "it writes back earlier stores through the entity, and none is pending",
    ),
    (
        "fence o,o in choose_window",
        "a call has not used the window that it replaces",
    ),
    (
        "fence io,io in redirect",
        "NVIDIA's library has it before changing the outbox, but also has a fast variant without",
    ),
    (
        "fence o,o in flexio_hw_rpc",
        "NVIDIA's reply has neither, so the simulator must let a reschedule write the reply back",
    ),
    (
        "fence w,w in wake <",
        "it publishes what the waker wrote. The host's waker writes nothing, and the NOP has its own",
    ),
    (
        "fence r*,rw in attend_to_flags",
        "Rust's ordering of the load of the thread's flags, which guard no other data",
    ),
];

/// An instruction that ends the process, and so shows whether a site is ever reached.
const TRAP: [u8; 4] = 0x0010_0073u32.to_le_bytes();
const NOP: [u8; 4] = 0x13u32.to_le_bytes();

struct Site {
    /// Where the instruction is in the file.
    offset: usize,
    /// The instruction, and then the functions that it is inlined in.
    name: String,
    /// The source files of those functions.
    files: Vec<String>,
}

impl Site {
    fn is_in(&self, directory: &str) -> bool {
        self.files.iter().any(|file| file.contains(directory))
    }

    /// Whether it is a fence between what a call does to the heap and what threads do.
    fn orders_a_call(&self) -> bool {
        let is_of_atomic = self
            .files
            .first()
            .is_some_and(|file| file.ends_with("atomic.rs"));
        self.name.starts_with("fence w,w in serve")
            || is_of_atomic && self.is_in("device-rt/src/entry") && !self.is_in("entry/handler.rs")
    }
}

fn sites(image: &Image) -> Vec<Site> {
    let (text, source) = (image.section(".text").unwrap(), image.source_map());
    let start = text.data.as_ptr().addr() - image.bytes().as_ptr().addr();
    let (mut sites, mut at) = (Vec::new(), 0);
    while at < text.data.len() {
        let len = if text.data[at] & 3 == 3 { 4 } else { 2 };
        let word = text.data[at..]
            .first_chunk()
            .map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let set = |bits: u32| {
            "iorw"
                .chars()
                .zip([8, 4, 2, 1])
                .filter(|(_, bit)| bits & bit != 0)
                .map(|(c, _)| c)
                .collect::<String>()
        };
        let what = match (word & 0x707f, word >> 25 << 5 | word >> 7 & 31) {
            (0x000f, _) => Some(format!("fence {},{}", set(word >> 24), set(word >> 20))),
            (0x3023, 0x100) => Some("arm".to_owned()),
            (0x3023, 0x1c0) => Some("doorbell".to_owned()),
            _ => None,
        };
        if let Some(what) = what {
            let frames = source.locate(text.address + at as u64);
            let callers: Vec<&str> = frames
                .iter()
                .filter_map(|frame| short_name(frame.function.as_ref()?))
                .collect();
            // Other stores can have the same offset.
            if what.starts_with("fence")
                || frames
                    .iter()
                    .filter_map(|frame| frame.function.as_ref())
                    .any(|name| name.contains("write_outbox"))
            {
                sites.push(Site {
                    offset: start + at,
                    files: frames
                        .iter()
                        .filter_map(|frame| frame.file.clone())
                        .collect(),
                    name: format!("{what} in {}", callers.join(" < ")),
                });
            }
        }
        at += len;
    }
    sites
}

/// A function's name without its path; `None` for the wrappers below the runtime's own logic.
fn short_name(function: &str) -> Option<&str> {
    let plumbing = [
        "core::",
        "write_volatile",
        "raw::fence",
        "raw::outbox::write",
        "raw::outbox::arm",
        "raw::outbox::ring",
        "Pair<",
        "{closure",
    ];
    let path = function.split("::<").next()?;
    path.rsplit("::")
        .next()
        .filter(|_| !plumbing.iter().any(|part| path.contains(part)))
}

/// Starts, feeds and stops a reflector, in one of the ways in which a port can be set up.
fn reflect(sim: &Simulator, image: &Image, variant: u64) -> Outcome {
    let device = Device::open(sim.api(), sim.device_name())?;
    let program = Program::load(&device, image)?;
    let mut port = ring(if variant.is_multiple_of(2) { 4 } else { 128 });
    let mut wire = 0;
    match variant / 2 {
        0 => {}
        1 => port.compression = Some(MiniFormat::Hash),
        2 => port.in_host_memory = true,
        3 => port.route = Some(Route::own_outbox(program.process())?),
        _ => {
            wire = 1;
            let second = Device::open(sim.api(), &sim.device_names()[wire])?;
            port.route = Some(Route::other_device(program.process(), &second)?);
        }
    }
    let thread = program.thread("reflector")?.port("port", &port)?.start()?;
    thread.receive_queue("port")?.steer(&Match::all())?;

    let len = |number| {
        if number % 50 == 49 {
            port.max_frame + 1
        } else {
            64
        }
    };
    let frames: Vec<_> = (0..300)
        .map(|number| numbered_frame(number, len(number)))
        .collect();
    let mut sent = Vec::new();
    for part in frames.chunks(50) {
        sim.pass(wire, part, |frame| sent.push(frame.bytes.to_vec()));
        thread.waker().wake()?;
    }
    let counted = thread.frames()?.sent;
    thread.stop()?;

    let expected: Vec<_> = frames
        .iter()
        .filter(|frame| frame.len() == 64)
        .filter_map(|frame| reflected(frame))
        .collect();
    if sent != expected || counted != expected.len() as u64 {
        return Err("wrong output".into());
    }
    Ok(())
}

fn request_and_respond(sim: &Simulator, image: &Image, _: u64) -> Outcome {
    let load =
        |index: usize| Program::load(&Device::open(sim.api(), &sim.device_names()[index])?, image);
    let programs = [load(0)?, load(1)?];
    let run = || crate::rdma::load::mixed_operations(&programs, 100, TIMEOUT);
    Ok(catch_unwind(AssertUnwindSafe(run)).map_err(|_| "a step failed")??)
}

/// Messages go down one ring and come back up another, in batches that fill both.
fn reverse_messages(sim: &Simulator, image: &Image, variant: u64) -> Outcome {
    let program = Program::load(&Device::open(sim.api(), sim.device_name())?, image)?;
    let mut config = RingConfig::default();
    (config.depth, config.linger) = (4, Duration::from_micros(20 * variant));
    let (mut requests, mut replies) = (
        ToDevice::new(&program, &config)?,
        FromDevice::<Odd>::new(&program, &config)?,
    );
    let thread = program
        .thread("reverse")?
        .bind("requests", &requests)?
        .bind("replies", &replies)?
        .start()?;
    for round in 0..16 {
        let batch: Vec<_> = (0..=round % 8)
            .map(|index| Odd([round * 8 + index + 1; 13]))
            .collect();
        requests.send(&batch, TIMEOUT)?;
        sim.run(Duration::from_micros(3 * u64::from(round)));
        for message in batch {
            if replies.receive(TIMEOUT)? != message {
                return Err("wrong output".into());
            }
        }
    }
    Ok(thread.stop()?)
}

/// The host and a running thread each count in two words, and watch the other's counts.
fn count_with_host(sim: &Simulator, image: &Image, _: u64) -> Outcome {
    let program = Program::load(&Device::open(sim.api(), sim.device_name())?, image)?;
    let words = SharedSlice::<AtomicU32>::zeroed(&program, 6)?;
    let thread = program
        .thread("count_with_host")?
        .bind("words", &words)?
        .start()?;
    for count in 1..=20 {
        words.write(2, &[count, count, 0, count])?;
        let seen = words.to_vec()?;
        if seen[0] > seen[1] || seen[5] != count {
            return Err("wrong output".into());
        }
    }
    words.set(4, 1)?;
    Ok(thread.join(TIMEOUT)?)
}

type Outcome = Result<(), Box<dyn Error>>;

const TIMEOUT: Duration = Duration::from_millis(20);

struct Subject {
    program: &'static str,
    /// The part of the runtime to mutate.
    part: fn(&Site) -> bool,
    run: fn(&Simulator, &Image, u64) -> Outcome,
    seeds: u64,
    variants: u64,
    excuses: Excuses,
    /// At least this many mutants must fail, or the search for sites has stopped finding them.
    min_caught: usize,
}

impl Subject {
    fn first_failure(&self, image: &Image) -> Option<String> {
        let mut runs =
            (0..self.seeds).flat_map(|seed| (0..self.variants).map(move |variant| (variant, seed)));
        runs.find_map(|(variant, seed)| {
            let mut config = seeded(seed);
            (config.watchdog, config.devices) = (TIMEOUT, 2);
            let sim = Simulator::new(config).unwrap();
            let error = (self.run)(&sim, image, variant)
                .err()
                .map(|error| error.to_string());
            sim.findings()
                .first()
                .map(|finding| finding.code.name().to_owned())
                .or(error)
        })
    }
}

#[test]
fn each_fence_doorbell_and_arm_of_the_reflector_is_needed_or_excused() {
    mutate(&Subject {
        program: "reflector",
        part: |site| site.is_in("device-rt/src") && !site.orders_a_call(),
        run: reflect,
        seeds: 2,
        variants: 10,
        excuses: REFLECTOR_EXCUSES,
        min_caught: 20,
    });
}

/// No run can show this, since the simulator delays a load only past the stores of other threads.
#[test]
fn loads_of_a_frame_are_ordered_before_the_record_that_frees_it() {
    let sites = sites(&image("reflector"));
    for fence in [
        "fence rw,w in publish < activate",
        "fence i,w in *publish < activate",
    ] {
        assert!(
            sites.iter().any(|site| matches(fence, &site.name)),
            "{fence}"
        );
    }
}

#[test]
fn each_site_of_the_queue_pairs_is_needed_or_excused() {
    mutate(&Subject {
        program: "rdma-stress",
        part: |site| site.is_in("device-rt/src/rdma"),
        run: request_and_respond,
        seeds: 4,
        variants: 1,
        excuses: QUEUE_PAIR_EXCUSES,
        min_caught: 4,
    });
}

#[test]
fn each_site_of_the_message_rings_is_needed_or_excused() {
    mutate(&Subject {
        program: "messages",
        part: |site| site.is_in("device-rt/src/ring"),
        run: reverse_messages,
        seeds: 4,
        variants: 2,
        excuses: RING_EXCUSES,
        min_caught: 2,
    });
}

#[test]
fn each_fence_between_a_call_and_the_threads_is_needed() {
    mutate(&Subject {
        program: "litmus",
        part: Site::orders_a_call,
        run: count_with_host,
        seeds: 8,
        variants: 1,
        excuses: &[],
        min_caught: 3,
    });
}

/// Removes each site in turn. Every mutant must fail, be unreachable, or have an excuse.
fn mutate(subject: &Subject) {
    let (original, excuses) = (image(subject.program), subject.excuses);
    assert_eq!(subject.first_failure(&original), None);
    // Loading is much quicker without debug information, and the code is where it was.
    let stripped = original.for_card().into_owned();
    let (mut caught, mut unexplained, mut used) = (0, Vec::new(), vec![false; excuses.len()]);
    for Site { offset, name, .. } in sites(&original).into_iter().filter(subject.part) {
        assert_eq!(stripped[offset..][..4], original.bytes()[offset..][..4]);
        let failure_with = |instruction: [u8; 4]| {
            let mut bytes = stripped.clone();
            bytes[offset..][..4].copy_from_slice(&instruction);
            subject.first_failure(&Image::parse(bytes).unwrap())
        };
        let verdict = if failure_with(TRAP).is_none() {
            "never reached".to_owned()
        } else if let Some(failure) = failure_with(NOP) {
            caught += 1;
            format!("caught: {failure}")
        } else if let Some(index) = excuses
            .iter()
            .position(|(pattern, _)| matches(pattern, &name))
        {
            used[index] = true;
            format!("excused: {}", excuses[index].1)
        } else {
            unexplained.push(name.clone());
            "survived".to_owned()
        };
        println!("{name}: {verdict}");
    }
    assert!(unexplained.is_empty(), "{unexplained:#?}");
    let stale: Vec<_> = excuses.iter().zip(used).filter(|(_, used)| !used).collect();
    assert!(
        stale.is_empty(),
        "these excuses are no longer needed: {stale:#?}"
    );
    assert!(
        caught >= subject.min_caught,
        "only {caught} sites were found and caught"
    );
}

/// Whether `name` has the parts of `pattern`, in order, with anything in place of each `*`.
fn matches(pattern: &str, name: &str) -> bool {
    pattern
        .split('*')
        .try_fold(name, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

#[test]
fn a_window_without_its_write_back_or_invalidation_fails() {
    let original = image("calls");
    let answers = |image: &Image| -> Result<(), dpa_host::Error> {
        let rig = Rig::of(image, seeded(0));
        let [question, answer] =
            [(); 2].map(|()| HostBuffer::<u64>::zeroed(rig.program.process(), 1).unwrap());
        let thread = rig.program.thread("square")?.bind("rounds", &3u64)?;
        let _thread = thread
            .bind("question", &question)?
            .bind("answer", &answer)?
            .start()?;
        let answered = (1..=2).try_for_each(|round| {
            rig.program.wait(Duration::from_micros(100))?;
            question.set(0, round)?;
            let poll = || Ok((answer.get(0)? == round * round).then_some(()));
            rig.program
                .wait_for("the answer", Duration::from_millis(2), poll)
        });
        // End the process now. A handler that spins for ever would make teardown wait for it.
        let _ = rig.program.function::<(u8,), ()>("quit")?.call((0,));
        answered
    };
    answers(&original).unwrap();

    for pattern in [
        "fence i,i in read < get < square",
        "fence o,o in write < set < square",
    ] {
        let mut bytes = original.bytes().to_vec();
        let chosen: Vec<Site> = sites(&original)
            .into_iter()
            .filter(|site| matches(pattern, &site.name))
            .collect();
        assert!(!chosen.is_empty(), "there is no {pattern}");
        chosen
            .iter()
            .for_each(|site| bytes[site.offset..][..4].copy_from_slice(&NOP));
        let error = answers(&Image::parse(bytes).unwrap()).expect_err(pattern);
        assert_eq!(error.to_string(), "timed out waiting for the answer");
    }
}
