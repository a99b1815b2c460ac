//! What a thread is said to need is what it then takes.

use dpa_host::image::manifest::EntryPoint;
use dpa_host::{Footprint, PortConfig, Program, RingConfig, Thread, Untyped};
use dpa_tests::{Rig, ring};

/// Starts `handler` with made-up arguments, and gives the sum of the footprints too.
fn start(
    program: &Program,
    handler: &EntryPoint,
    port: &PortConfig,
) -> dpa_host::Result<(Thread, Footprint)> {
    const LEN: usize = 100;
    let mut thread = program.thread(&handler.name)?;
    let mut all = Footprint::of_calls(program)
        + Footprint::of_allocator(program)
        + Footprint::of_log_rings(program).times(2)
        + Footprint::of_thread(handler);
    let (ports, config) = (vec![port.clone(); 3], RingConfig::default());
    for input in handler.inputs() {
        let (name, one_port) = (&input.name, || Footprint::of_ports(input, &ports[..1], LEN));
        let footprint;
        (thread, footprint) = match &*input.kind {
            "value" => (
                thread.bind_bytes(name, &vec![0; input.size])?,
                Footprint::default(),
            ),
            "port" | "receive_queue" | "send_queue" => (thread.port(name, port)?, one_port()?),
            "pool" => (thread.pool(name, port, LEN)?, one_port()?),
            "ports" => (
                thread.ports(name, &ports)?,
                Footprint::of_ports(input, &ports, 0)?,
            ),
            "from_host" | "to_host" => (
                thread.bind_untyped(&Untyped::ring(program, input, &config)?)?,
                Footprint::of_ring(input, &config)?,
            ),
            _ => (
                thread.bind_untyped(&Untyped::slice(program, input, LEN)?)?,
                Footprint::of_slice(input, LEN)?,
            ),
        };
        all = all + footprint;
    }
    Ok((thread.start()?, all))
}

#[test]
fn the_heap_holds_exactly_the_footprint() {
    let mut in_host_memory = ring(64);
    in_host_memory.in_host_memory = true;
    for (image, handler) in [
        ("reflector", "reflector"),
        ("pacer", "pacer"),
        ("kv-cache", "kv_cache"),
        ("flow-counter", "flow_counter"),
        ("firewall", "firewall"),
        ("packet_threads", "rotate"),
        ("sharing", "sized"),
        ("allocating", "hoard"),
        ("races", "stamp_last_seen"),
    ] {
        for port in [&ring(128), &in_host_memory] {
            let rig = Rig::new(image);
            let handlers = &rig.program.manifest().handlers;
            let entry = handlers
                .iter()
                .find(|it| it.name == handler)
                .expect(handler);
            let (_thread, footprint) = start(&rig.program, entry, port).expect(handler);
            let heap = rig.program.process().heap_info().unwrap();
            assert_eq!(footprint.heap_bytes(), heap.requested as u64, "{handler}");
        }
    }
}

#[test]
fn untouched_buffers_in_host_memory_are_not_resident() {
    let (rig, mut port) = (Rig::new("reflector"), ring(1024));
    (port.in_host_memory, port.max_frame, port.headroom) = (true, 32 << 10, 0);
    let parameter = &rig.program.manifest().handlers[0].parameters[0];
    let footprint = Footprint::of_ports(parameter, std::slice::from_ref(&port), 0).unwrap();
    assert_eq!(footprint.host_bytes(), 64 << 20);

    let thread = rig.serve("reflector", &port);
    assert_eq!(rig.exchange([[0; 60]]).len(), 1);
    let start = thread.receive_queue("port").unwrap().buffers().address(0);
    let mut pages = vec![0u8; (64 << 20) / 4096];
    // SAFETY: the call only asks about the range, and `pages` has a byte for each of the smallest pages.
    let status = unsafe { libc::mincore(start as _, 64 << 20, pages.as_mut_ptr()) };
    let resident = pages.iter().filter(|&page| page & 1 != 0).count();
    // The one frame may have brought in a huge page.
    assert!(
        status == 0 && (1..=512).contains(&resident),
        "{status}, {resident}"
    );
}
