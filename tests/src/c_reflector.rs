//! The C reflector in `tests/c`, built with clang and set up piece by piece, with no manifest.

use dpa_host::{
    Affinity, App, CompletionQueue, CqConfig, Device, EventHandler, HeapBuffer, Image, Match,
    MiniFormat, Process, ReceiveQueue, SendQueue,
};
use dpa_sim::Simulator;

/// The C program's `DEPTH`.
const DEPTH: usize = 256;

/// Compiles and links the program, for a plain or a compressed receive CQ.
pub fn build(compressed: bool) -> Image {
    let directory = tempfile::tempdir().unwrap();
    let (script, elf) = (
        directory.path().join("dpa.ld"),
        directory.path().join("reflector.elf"),
    );
    std::fs::write(&script, dpa_build::LINKER_SCRIPT).unwrap();
    let mut command = dpa_cc::compiler(Default::default(), dpa_cc::HEADERS.as_ref()).unwrap();
    command
        .args(["-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing"])
        .args(compressed.then_some("-DCOMPRESSED"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/c/reflector.c"))
        .arg("-T")
        .arg(script)
        .arg("-o")
        .arg(&elf);
    assert!(command.status().unwrap().success(), "{command:?}");
    Image::read(elf).unwrap()
}

/// The running program. Fields drop in order: the rules go first, and the context last.
#[derive(Debug)]
pub struct Running {
    _queues: (ReceiveQueue, SendQueue),
    _handler: EventHandler,
    _context: HeapBuffer<u64>,
}

/// Starts `image` on `sim` and steers every frame to it.
pub fn start(
    sim: &Simulator,
    image: &Image,
    compression: Option<MiniFormat>,
) -> dpa_host::Result<Running> {
    sim.add_debug_info(image.bytes());
    let device = Device::open(sim.api(), sim.device_name())?;
    let process = Process::new(&device, &App::new(sim.api(), "c_reflector", image)?)?;
    let handler = EventHandler::new(&process, "reflector", Affinity::Any)?;

    let mut config = CqConfig::new(2 * DEPTH, Some(&handler));
    let tx_cq = CompletionQueue::new(&process, &config)?;
    config.compression = compression;
    let rx_cq = CompletionQueue::new(&process, &config)?;
    let rq = ReceiveQueue::new(&rx_cq, &crate::ring(DEPTH))?;
    let sq = SendQueue::new(&tx_cq, &crate::ring(DEPTH))?;

    let addresses = [
        rx_cq.ring(),
        tx_cq.ring(),
        rx_cq.record(),
        tx_cq.record(),
        rq.record(),
        sq.ring(),
    ];
    let buffers = [rq.buffers().address(0), rq.buffers().stride() as u64];
    let numbers = [
        rx_cq.number().0,
        tx_cq.number().0,
        sq.number().0,
        rq.buffers().key().0,
    ]
    .map(u64::from);
    let mut context = HeapBuffer::zeroed(&process, 25 + DEPTH)?;
    context.write(
        0,
        &[&addresses.map(|address| address.0)[..], &buffers, &numbers].concat(),
    )?;
    handler.run(context.address().0)?;
    rq.steer(&Match::all())?;
    Ok(Running {
        _queues: (rq, sq),
        _handler: handler,
        _context: context,
    })
}
