//! Running a test once for each seed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use dpa_host::{Image, Match, Program, Spread, Thread};
use dpa_sim::{Code, Config, Simulator};

use crate::bench::Checker;
use crate::{Bench, BoxError, Error, Result, Traffic};

/// A device program, and the simulators to try it on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Harness {
    pub(crate) image: Image,
    config: Config,
    seeds: Option<Vec<u64>>,
    pub(crate) allowed: Vec<Code>,
}

/// One thread or several: what the `start` function of [`Harness::exchange`] returns.
pub trait Threads {
    /// The threads.
    fn into_threads(self) -> Vec<Thread>;
}

impl Threads for Thread {
    fn into_threads(self) -> Vec<Thread> {
        vec![self]
    }
}

impl Threads for Vec<Thread> {
    fn into_threads(self) -> Vec<Thread> {
        self
    }
}

impl Harness {
    /// Tests the image in `elf` on a default simulator, with the gentle seed 0.
    ///
    /// It takes [`DPA_SIM_ALLOW` and `DPA_SIM_WATCHDOG`](Config::read_variables) from the environment.
    pub fn new(elf: &[u8]) -> Result<Self> {
        let mut config = Config::default();
        config.read_variables().map_err(Error::Config)?;
        Ok(Self {
            image: Image::parse(elf).map_err(Error::Image)?,
            config,
            seeds: None,
            allowed: Vec::new(),
        })
    }

    /// Changes the simulator's settings, as in `.configure(|config| config.devices = 2)`.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// Runs each test once for each of these seeds. All but 0 are harsh.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = u64>) -> Self {
        self.seeds = Some(Vec::from_iter(seeds));
        self
    }

    /// Lets findings of this kind pass, unless they end the process. Where a card might tolerate
    /// the fault, the simulator does too, and counts it. [`Config::allow`] also accepts some fatal kinds.
    pub fn allow(mut self, code: Code) -> Self {
        if code.can_be_allowed() && !code.is_fatal() {
            self.config.allow.push(code);
        }
        self.allowed.push(code);
        self
    }

    /// Starts the program, gives it `traffic`, stops it, and returns the frames that it sent.
    ///
    /// Every frame is steered to the first receive queue of each thread, and by RSS if there are
    /// several. Every seed must give the same frames: with one thread, in the same order too.
    pub fn exchange<T: Threads, E: Into<BoxError>>(
        &self,
        mut start: impl FnMut(&Program) -> Result<T, E>,
        traffic: impl Into<Traffic>,
    ) -> Result<Vec<Vec<u8>>> {
        let traffic = traffic.into();
        let mut first: Option<(u64, Vec<Vec<u8>>)> = None;
        self.run(|bench| {
            let threads = start(bench.program()).map_err(Into::into)?.into_threads();
            let is_ordered = threads.len() == 1;
            steer(&threads, &traffic)?;
            let mut sent = bench.exchange(&traffic)?;
            threads.into_iter().try_for_each(Thread::stop)?;
            // A handler may send what it holds in its last activation.
            bench
                .simulator()
                .collect(|frame| sent.push(frame.bytes.to_vec()));
            match &first {
                Some((seed, expected)) => compare(*seed, expected, &sent, is_ordered)?,
                None => first = Some((bench.seed(), sent)),
            }
            Ok(())
        })?;
        Ok(first.unwrap_or_default().1)
    }

    /// Runs `test` on a new simulator for each seed, and gives each seed's result.
    ///
    /// It stops at the first seed on which the test fails, the program crashes or the simulator finds
    /// a rule broken. If the test panics, the seed and the findings go to standard error.
    ///
    /// ```no_run
    /// use dpa_harness::{Harness, Traffic};
    /// use dpa_host::{Match, PortConfig};
    ///
    /// # fn test(elf: &[u8]) -> dpa_harness::Result<()> {
    /// let traffic = Traffic::read("requests.pcap")?.at_their_times();
    /// Harness::new(elf)?.seeds(0..20).run(|bench| {
    ///     let thread = bench.program().thread("handler")?;
    ///     let thread = thread.port("port", &PortConfig::default())?.start()?;
    ///     thread.receive_queue("port")?.steer(&"udp-dport=7".parse::<Match>()?)?;
    ///     assert_eq!(bench.feed(&traffic)?.len(), 12);
    ///     Ok(())
    /// })?;
    /// # Ok(()) }
    /// ```
    pub fn run<T>(
        &self,
        mut test: impl FnMut(&Bench<'_>) -> Result<T, BoxError>,
    ) -> Result<Vec<T>> {
        match (self.seeds.as_deref()).unwrap_or(std::slice::from_ref(&self.config.seed)) {
            [] => Err(Error::NoSeeds),
            seeds => (seeds.iter().map(|&seed| self.once(seed, &mut test))).collect(),
        }
    }

    fn once<T>(
        &self,
        seed: u64,
        test: impl FnOnce(&Bench<'_>) -> Result<T, BoxError>,
    ) -> Result<T> {
        let mut config = self.config.clone();
        config.seed = seed;
        let simulator = Simulator::new(config).map_err(Error::Config)?;
        simulator.add_debug_info(self.image.bytes());
        let checker = Checker {
            harness: self,
            simulator,
            seed,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let bench = Bench::load(checker.clone())?;
            let result = test(&bench)?;
            bench.program().check()?;
            Ok(result)
        }));
        checker.check(outcome.unwrap_or_else(|panic| {
            eprintln!("{}", checker.failure(Some("the test panicked".into())));
            resume_unwind(panic)
        }))
    }
}

fn steer(threads: &[Thread], traffic: &Traffic) -> Result<(), BoxError> {
    let queues = threads.iter().filter_map(|it| it.receive_queues().next());
    match Vec::from_iter(queues)[..] {
        [] if traffic.arrivals.is_empty() => {}
        [] => return Err("no thread has a port that receives".into()),
        [queue] => _ = queue.steer(&Match::all())?,
        ref queues => _ = dpa_host::spread(&Match::all(), Spread::Rss, queues.iter().copied())?,
    }
    Ok(())
}

/// Says how `sent` differs from what `seed` gave.
fn compare(
    seed: u64,
    expected: &[Vec<u8>],
    sent: &[Vec<u8>],
    is_ordered: bool,
) -> Result<(), String> {
    let mut lists = [expected, sent].map(|frames| Vec::from_iter(frames.iter().enumerate()));
    if !is_ordered {
        for list in &mut lists {
            list.sort_by_key(|&(_, frame)| frame);
        }
    }
    let [expected, sent] = lists;
    if expected.len() != sent.len() {
        return Err(format!(
            "the number of frames sent is {}, but with seed {seed} it is {}",
            sent.len(),
            expected.len()
        ));
    }
    let hex = |frame: &[u8]| String::from_iter(frame.iter().map(|byte| format!("{byte:02x}")));
    match expected.iter().zip(&sent).find(|(a, b)| a.1 != b.1) {
        Some(((_, expected), (index, sent))) => Err(format!(
            "frame {index} is\n  {}\nbut seed {seed} sent\n  {}",
            hex(sent),
            hex(expected)
        )),
        None => Ok(()),
    }
}
