//! What a thread or a call can reach outlives it, however late it ends and whatever the host drops.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dpa_host::{Error, HostBuffer, SharedSlice};
use dpa_sim::{Code, Simulator};
use dpa_tests::{Rig, ring, seeded};

const MOMENT: Duration = Duration::from_millis(10);

fn word(rig: &Rig, value: u64) -> HostBuffer<u64> {
    HostBuffer::from_slice(rig.program.process(), &[value]).unwrap()
}

fn codes(sim: &Simulator) -> Vec<Code> {
    sim.findings().iter().map(|finding| finding.code).collect()
}

#[test]
fn a_call_that_timed_out_keeps_its_heap_after_the_program_is_dropped() {
    let rig = Rig::new("strays");
    let (release, counters) = (
        word(&rig, 0),
        SharedSlice::<AtomicU64>::zeroed(&rig.program, 1).unwrap(),
    );
    let outcome = rig
        .program
        .function::<_, ()>("count_late")
        .unwrap()
        .call((release.clone(), counters));
    assert!(matches!(outcome, Err(Error::Timeout(_))));
    let Rig {
        program,
        device,
        sim,
    } = rig;
    drop((program, device));

    release.set(0, 1).unwrap();
    sim.run(MOMENT);
    assert_eq!(
        (release.get(0).unwrap(), codes(&sim)),
        (2, vec![Code::CallTimeout])
    );
    drop(release);
    assert!(sim.live().is_empty(), "{:?}", sim.live());
}

#[test]
fn a_thread_that_missed_its_stop_keeps_its_queues_until_it_finishes() {
    let rig = Rig::new("strays");
    let release = word(&rig, 0);
    let thread = rig
        .program
        .thread("send_late")
        .unwrap()
        .port("port", &ring(4))
        .unwrap();
    let thread = thread.bind("release", &release).unwrap().start().unwrap();
    let waker = thread.waker().clone();
    assert!(matches!(thread.stop(), Err(Error::Timeout(_))));
    assert!(rig.sim.live().objects.contains(&"flexio_rq"));

    release.set(0, 1).unwrap();
    rig.program.wait(MOMENT).unwrap();
    assert_ne!(rig.sim.stats().total.frames_sent, 0);
    assert!(!rig.sim.live().objects.contains(&"flexio_rq"));
    drop((waker, release));
    rig.finish();
}

#[test]
fn large_arguments_stay_those_of_the_call_that_timed_out() {
    let rig = Rig::with("strays", seeded(1));
    let sign = rig.program.function::<_, ()>("sign_late").unwrap();
    let (release, first, second) = (word(&rig, 0), word(&rig, 0), word(&rig, 0));
    let outcome = sign.call((release.clone(), first.clone(), [1u64; 80]));
    assert!(matches!(outcome, Err(Error::Timeout(_))));
    let at_once = word(&rig, 1);
    sign.call((at_once.clone(), second.clone(), [2; 80]))
        .unwrap();

    release.set(0, 1).unwrap();
    rig.program.wait(MOMENT).unwrap();
    assert_eq!([first, second].map(|answer| answer.get(0).unwrap()), [1, 2]);
}

#[test]
fn invalidating_keeps_the_edits_of_a_frame_in_host_memory() {
    for seed in 0..4 {
        let rig = Rig::with("strays", seeded(seed));
        let mut port = ring(8);
        port.in_host_memory = true;
        let _thread = rig.serve("edit_and_invalidate", &port);
        assert_eq!(rig.exchange([[1; 200]; 20]), [[0xee; 200]; 20]);
    }
}

#[test]
fn frames_are_counted_by_the_thread_itself_while_it_runs() {
    let rig = Rig::with("reflector", seeded(5));
    let thread = rig.serve("reflector", &ring(16));
    (0..2000).for_each(|_| rig.sim.offer(0, &[2; 64], Duration::ZERO).unwrap());
    let mut last = 0;
    while last < 2000 {
        // Between two activations every frame that was taken has been sent.
        let counts = thread.frames().unwrap();
        assert!(
            counts.received == counts.sent && counts.sent >= last,
            "{counts:?}"
        );
        last = counts.sent;
    }
}
