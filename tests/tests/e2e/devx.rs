//! What a program needs to mix in DevX commands of its own.

use std::collections::BTreeSet;

use dpa_host::{PortConfig, Program};
use dpa_sim::Code;
use dpa_tests::{Rig, image};

#[test]
fn each_process_and_queue_has_its_own_object_for_as_long_as_it_lives() {
    let rig = Rig::new("reflector");
    let other = Program::load(&rig.device, &image("reflector")).unwrap();
    let [first, again, second] =
        [&rig.program, &rig.program, &other].map(|it| it.process().dumem_id().unwrap());
    assert!(first == again && first != second);

    let thread = rig.serve("reflector", &PortConfig::default());
    let (rx, tx) = (
        thread.receive_queue("port").unwrap(),
        thread.send_queue("port").unwrap(),
    );
    let objects = || {
        let cqs = [rx.completion_queue(), tx.completion_queue()];
        [rx.devx_object(), cqs[0].devx_object(), cqs[1].devx_object()].map(Result::unwrap)
    };
    assert_eq!(objects(), objects());
    assert_eq!(BTreeSet::from(objects()).len(), 3);
    drop((thread, other));
    rig.finish();
}

#[test]
fn a_queues_object_is_only_borrowed() {
    let rig = Rig::new("reflector");
    let (api, thread) = (
        rig.sim.api(),
        rig.serve("reflector", &PortConfig::default()),
    );
    let object = thread.receive_queue("port").unwrap().devx_object().unwrap();
    // SAFETY: the simulator looks each handle up, and never reads through it.
    unsafe {
        assert!((api.mlx5dv_dr_action_create_dest_devx_tir)(object).is_null());
        assert_eq!((api.mlx5dv_devx_obj_destroy)(object), libc::EBUSY);
        drop(thread);
        assert_ne!((api.mlx5dv_devx_obj_destroy)(object), 0);
    }
    let codes = Vec::from_iter(rig.sim.findings().iter().map(|finding| finding.code));
    assert_eq!(codes, [Code::StillInUse, Code::BadHandle]);
}
