//! Waits while other host threads feed the device, and waits as futures.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};
use std::thread;
use std::time::{Duration, Instant};

use dpa_host::{CommandQueue, CommandQueueConfig, Device, Error, HostBuffer, SharedSlice};
use dpa_tests::{Rig, assert_no_findings, ring, seeded};
use test_programs::messages::Odd;

use crate::rings::{config, reverser};

/// No wait is meant to time out, and the simulator skips it in a fraction of `DELAY`.
const LIMIT: Duration = Duration::from_secs(5);
const DELAY: Duration = Duration::from_millis(250);

#[test]
fn a_receive_outlasts_a_thread_that_feeds_it_in_real_time() {
    let rig = Rig::new("messages");
    let (_thread, mut requests, mut replies) = reverser(&rig, &config(8, 0));
    thread::scope(|scope| {
        scope.spawn(move || {
            for number in 0..3 {
                thread::sleep(DELAY);
                requests.send(&[Odd([number; 13])], LIMIT).unwrap();
            }
        });
        for number in 0..3 {
            assert_eq!(replies.receive(LIMIT).unwrap(), Odd([number; 13]));
        }
    });
    assert_no_findings(&rig.sim);
}

#[test]
fn a_send_outlasts_an_older_thread_that_makes_room() {
    let (give, take) = mpsc::channel::<dpa_host::FromDevice<Odd>>();
    let (has_begun, began) = mpsc::channel();
    let reader = thread::spawn(move || {
        let mut replies = take.recv().unwrap();
        replies.receive(LIMIT).unwrap();
        has_begun.send(()).unwrap();
        thread::sleep(DELAY);
        (0..9).map(|_| replies.receive(LIMIT).unwrap()).count()
    });
    let rig = Rig::new("messages");
    let (_thread, mut requests, replies) = reverser(&rig, &config(2, 0));
    requests.send(&[Odd([1; 13])], LIMIT).unwrap();
    give.send(replies).unwrap();
    began.recv().unwrap();
    requests.send(&[Odd([1; 13]); 9], LIMIT).unwrap();
    requests.flush(LIMIT).unwrap();
    assert_eq!(reader.join().unwrap(), 9);
}

/// Neither thread makes a C call, and both have ended by the time that the waiter polls.
#[test]
fn an_act_on_host_memory_or_on_the_wire_lets_the_device_go_on() {
    let rig = Rig::new("reflector");
    let _thread = rig.serve("reflector", &ring(8));
    let word = HostBuffer::<u64>::zeroed(rig.program.process(), 1).unwrap();
    let write = || word.set(0, 1).unwrap();
    let offer = || rig.sim.offer(0, &[1; 64], Duration::ZERO).unwrap();
    for act in [&write as &(dyn Fn() + Sync), &offer] {
        let (start, mut has_acted) = (rig.sim.now(), false);
        let outcome = rig.program.wait_for("more time", LIMIT, || {
            let waited = rig.sim.now() - start;
            if waited >= LIMIT && !std::mem::replace(&mut has_acted, true) {
                thread::scope(|scope| drop(scope.spawn(act)));
            }
            Ok((waited > LIMIT + DELAY).then_some(()))
        });
        outcome.unwrap();
    }
    assert_eq!(rig.sim.stats().frames_out, 1);
}

#[test]
fn a_bystander_changes_nothing_of_a_run_and_the_limit_still_holds() {
    let limit = Duration::from_millis(100);
    let run = |has_bystander: bool| {
        let rig = Rig::with("messages", seeded(3));
        let (_thread, _requests, mut replies) = reverser(&rig, &config(8, 1000));
        let (_keep, leave) = mpsc::channel::<()>();
        // It looks at this simulator's devices, as every test that opens one of its own does.
        let api = rig.sim.api();
        let (has_looked, looked) = mpsc::channel();
        has_bystander.then(move || {
            thread::spawn(move || {
                has_looked
                    .send(Device::names(api))
                    .map(|()| leave.recv())
                    .is_ok()
            })
        });
        _ = looked.recv();
        let began = Instant::now();
        assert!(matches!(replies.receive(limit), Err(Error::Timeout(_))));
        assert!(!has_bystander || began.elapsed() >= limit);
        (rig.sim.now(), rig.sim.stats().total.instructions)
    };
    assert_eq!(run(true), run(false));
}

/// It needs a process in which no other test starts a thread.
#[test]
fn a_lone_thread_skips_idle_time() {
    const ALONE: &str = "DPA_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        // A wait in real time would outlast this.
        let mut alone = std::process::Command::new("timeout");
        alone
            .arg("100")
            .arg(std::env::current_exe().unwrap())
            .env(ALONE, "1");
        let output = alone
            .args(["--exact", thread::current().name().unwrap()])
            .output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(text.contains("1 passed"), "{text}");
    }
    let rig = Rig::new("reflector");
    let limit = Duration::from_secs(120);
    let never = rig.program.wait_for("ever", limit, || Ok(None::<()>));
    assert!(matches!(never, Err(Error::Timeout(_))) && rig.sim.now() >= limit);
}

/// A minimal executor: it polls only when woken.
fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (wake, woken) = mpsc::channel();
    let (waker, mut future) = (Arc::new(Signal(wake)).into(), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => woken.recv_timeout(LIMIT).expect("nothing woke the future"),
        }
    }
}

#[test]
fn two_tasks_on_one_thread_move_a_ring_each_with_or_without_a_timer() {
    for (seed, has_timer) in [(0, false), (1, true), (2, false)] {
        let rig = Rig::with("messages", seeded(seed));
        let (_thread, mut requests, mut replies) = reverser(&rig, &config(8, 0));
        if has_timer {
            rig.program.set_timer(tokio::time::sleep);
        }
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().build().unwrap().block_on(async {
            let soon = Duration::from_millis(5);
            let early = tokio::time::timeout(soon, replies.receive_async()).await;
            assert!(early.is_err());
            let sender = tokio::spawn(async move {
                let all = Vec::from_iter((0..200).map(|number| Odd([number; 13])));
                requests.send_async(&all).await?;
                requests.flush_async().await
            });
            for number in 0..200 {
                assert_eq!(replies.receive_async().await.unwrap(), Odd([number; 13]));
            }
            sender.await.unwrap().unwrap();
        });
        assert_no_findings(&rig.sim);
    }
}

#[test]
fn a_future_with_a_timer_yields_once_and_then_sleeps_by_it() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    let rig = Rig::new("messages");
    rig.program.set_timer(|_| std::future::pending::<()>());
    let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
    let waker = wakes.clone().into();
    let mut crashed = pin!(rig.program.crashed());
    for _ in 0..5 {
        let poll = crashed.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(poll.is_pending());
    }
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1, "the future spins");
}

#[test]
fn messages_come_before_the_crash_that_is_awaited() {
    let rig = Rig::new("messages");
    let (thread, mut requests, mut replies) = reverser(&rig, &config(2, 0));
    block_on(async {
        let messages = [1, 1, 0xff].map(|byte| Odd([byte; 13]));
        requests.send_async(&messages).await.unwrap();
        for _ in 0..2 {
            assert_eq!(replies.receive_async().await.unwrap(), messages[0]);
        }
        let crash = rig.program.crashed().await.unwrap();
        assert_eq!(crash.panic.unwrap().message, "poison");
        assert!(matches!(
            replies.receive_async().await,
            Err(Error::Crashed(_))
        ));
        assert!(matches!(thread.join_async().await, Err(Error::Crashed(_))));
    });
}

#[test]
fn tasks_and_then_last_words_are_awaited() {
    let rig = Rig::new("messages");
    let program = &rig.program;
    let mut replaced = program.logs().subscribe().unwrap();
    let mut logs = program.logs().subscribe().unwrap();
    assert!(
        replaced
            .try_receive()
            .unwrap_err()
            .to_string()
            .contains("another receiver")
    );
    drop(replaced);
    let cells = SharedSlice::<AtomicU64>::zeroed(program, 2).unwrap();
    let mut queue = CommandQueue::new(program, &CommandQueueConfig::default()).unwrap();
    let (overlap, refuse) = (program.function("overlap"), program.function("refuse"));
    block_on(async {
        queue
            .add(&overlap.unwrap(), (cells.clone(), 5000u64))
            .unwrap();
        queue.wait_async().await.unwrap();
        assert_eq!(cells.to_vec().unwrap(), [0, 1]);

        queue.add(&refuse.unwrap(), (7u32,)).unwrap();
        let line = logs.receive_async().await.unwrap().to_string();
        assert!(
            line.ends_with("(command_worker): about to refuse 7"),
            "{line}"
        );
        let error = logs.receive_async().await.unwrap_err().to_string();
        assert!(error.ends_with("task 7 refuses"), "{error}");
    });
}
