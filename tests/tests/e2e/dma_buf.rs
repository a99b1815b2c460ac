//! Regions and packet buffers in a dma-buf. A memfd stands for it, and the test for the GPU.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use dpa_host::rdma::{Access, DmaBufRegion, HostRegion, QueuePair, Reliable, RemoteRegion};
use dpa_host::{
    Device, DmaBuf, FromDevice, Match, MiniFormat, Plain, PortConfig, Program, Result, Route,
    Thread, ToDevice,
};
use dpa_sim::{Code, Config};
use dpa_tests::{Rig, image, numbered_frame, ring, seeded};

const SECOND: Duration = Duration::from_secs(1);
const GPU_BYTES: usize = 1 << 16;
const FILL: u8 = 0xee;

struct Gpu(File);

impl Gpu {
    fn new() -> Self {
        // SAFETY: the name is a C string, and the descriptor is new.
        let file =
            unsafe { File::from_raw_fd(libc::memfd_create(c"gpu".as_ptr(), libc::MFD_CLOEXEC)) };
        file.write_all_at(&vec![FILL; GPU_BYTES], 0).unwrap();
        Self(file)
    }

    fn range(&self, offset: u64, len: usize) -> DmaBuf {
        DmaBuf::new(self.0.try_clone().unwrap(), offset, len).unwrap()
    }

    fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        self.0.write_all_at(bytes, offset).unwrap();
    }

    /// Fails unless `bytes` at `offset` are all that has changed.
    #[track_caller]
    fn assert_only(&self, offset: usize, bytes: &[u8]) {
        let mut expected = vec![FILL; GPU_BYTES];
        expected[offset..][..bytes.len()].copy_from_slice(bytes);
        assert!(self.read(0, GPU_BYTES) == expected);
    }
}

fn to_device<T: Plain>(program: &Program) -> ToDevice<T> {
    ToDevice::new(program, &Default::default()).unwrap()
}

fn from_device<T: Plain>(program: &Program) -> FromDevice<T> {
    FromDevice::new(program, &Default::default()).unwrap()
}

#[track_caller]
fn assert_says<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

/// Has a `mover`, whose link leads back to itself, carry out `orders`.
fn carry_out(
    rig: &Rig,
    own: &DmaBufRegion<u32>,
    peer: RemoteRegion,
    orders: &[[u64; 4]],
) -> Result<()> {
    let (thread, mut ring) = (rig.program.thread("mover")?, to_device(&rig.program));
    let link = QueuePair::<Reliable, _>::new(&thread, &Default::default())?;
    let thread = thread
        .bind("link", &link)?
        .bind("own", own)?
        .bind("peer", &peer)?;
    let (thread, itself) = (thread.bind("orders", &ring)?.start()?, link.endpoint());
    let _link = link.init()?.ready_to_receive(&itself)?.ready_to_send()?;
    ring.send(orders, SECOND)?;
    rig.program.wait(SECOND)?;
    thread.stop()
}

#[test]
fn an_rdma_write_lands_in_a_dma_buf_at_an_offset() {
    for (seed, address) in [(0, None), (1, Some(0x7f12_3400_0040)), (2, Some(0x40))] {
        let (rig, source, target) = (Rig::with("dma_buf", seeded(seed)), Gpu::new(), Gpu::new());
        source.write(0x108, b"from one GPU");
        let own = DmaBufRegion::new(&rig.program, &source.range(0x100, 64), Access::NONE).unwrap();
        let memory = target.range(0x1040, 512);
        let memory = memory.with_address(address.unwrap_or(0x1040)).unwrap();
        let peer = DmaBufRegion::<u8>::new(&rig.program, &memory, Access::WRITE).unwrap();
        // The registration outlasts the descriptor.
        drop(memory);
        assert_eq!(peer.remote().address, address.unwrap_or(0x1040));
        carry_out(&rig, &own, peer.remote(), &[[1, 2, 3, 500]]).unwrap();
        target.assert_only(0x1040 + 500, b"from one GPU");
        drop((own, peer));
        rig.finish();
    }
}

#[test]
fn a_read_lands_in_a_dma_buf_on_the_function_of_the_queue_pairs() {
    let (rig, gpu) = (Rig::new("dma_buf"), Gpu::new());
    let own = DmaBufRegion::new(&rig.program, &gpu.range(0x2004, 64), Access::NONE).unwrap();
    assert_ne!(rig.program.rdma_device().unwrap().name(), rig.device.name());
    let peer = HostRegion::zeroed(&rig.program, 64, Access::READ).unwrap();
    peer.buffer().write(5, b"the host").unwrap();
    carry_out(&rig, &own, peer.remote(), &[[0, 14, 2, 5]]).unwrap();
    gpu.assert_only(0x2004 + 56, b"the host");
    drop((own, peer));
    rig.finish();
}

#[test]
fn a_peer_reaches_only_the_range_and_with_its_rights() {
    for (access, offset) in [(Access::WRITE, 61), (Access::READ, 0)] {
        let (rig, gpu) = (Rig::new("dma_buf"), Gpu::new());
        gpu.write(0, b"mine");
        let own = DmaBufRegion::new(&rig.program, &gpu.range(0, 64), Access::NONE).unwrap();
        let peer = DmaBufRegion::<u8>::new(&rig.program, &gpu.range(128, 64), access).unwrap();
        carry_out(&rig, &own, peer.remote(), &[[1, 0, 1, offset]]).unwrap();
        assert_eq!(rig.sim.findings()[0].code, Code::RemoteAccess);
        gpu.assert_only(0, b"mine");
    }
}

#[test]
fn the_simulator_lets_no_window_into_a_dma_buf() {
    // There the region is in the window's own protection domain.
    let mut config = Config::default();
    config.side = dpa_sim::Side::Host;
    let (rig, gpu) = (Rig::with("dma_buf", config), Gpu::new());
    let region = DmaBufRegion::<u64>::new(&rig.program, &gpu.range(4096, 64), Access::ALL).unwrap();
    let peek = rig.program.function::<(u64, u64), u64>("peek").unwrap();
    peek.call((4096, region.remote().key.0.into())).unwrap_err();
    let finding = &rig.sim.findings()[0];
    assert_eq!(finding.code, Code::BadWindowAccess);
    assert!(finding.message.contains("is over a dma-buf"), "{finding}");
}

struct Feed {
    thread: Thread,
    arrived: FromDevice<[u64; 3]>,
    verdicts: ToDevice<[u64; 2]>,
}

impl Feed {
    fn start(rig: &Rig, rx: &PortConfig, tx: &PortConfig, memory: &DmaBuf) -> Result<Self> {
        let (arrived, verdicts) = (from_device(&rig.program), to_device(&rig.program));
        let thread = rig
            .program
            .thread("feed")?
            .dma_buf_queue("rx", rx, memory)?
            .port("tx", tx)?;
        let thread = thread
            .bind("arrived", &arrived)?
            .bind("verdicts", &verdicts)?
            .start()?;
        thread.receive_queue("rx")?.steer(&Match::all())?;
        Ok(Self {
            thread,
            arrived,
            verdicts,
        })
    }

    /// Offers `frames`, and gives what the handler reports.
    fn offer(&mut self, rig: &Rig, frames: &[Vec<u8>]) -> Vec<[u64; 3]> {
        for frame in frames {
            rig.sim.offer(0, frame, Duration::ZERO).unwrap();
        }
        rig.program.wait(Duration::from_millis(20)).unwrap();
        self.arrived.try_receive(usize::MAX).unwrap()
    }
}

/// The frames that have left since the last time.
fn sent(rig: &Rig) -> Vec<Vec<u8>> {
    rig.program.wait(Duration::from_millis(20)).unwrap();
    let mut frames = Vec::new();
    rig.sim.collect(|frame| frames.push(frame.bytes.to_vec()));
    frames
}

#[test]
fn frames_land_in_a_dma_buf_and_leave_as_its_owner_has_changed_them() {
    const START: u64 = 0x1080;
    for seed in 0..6 {
        let mut config = seeded(seed);
        config.devices = 2;
        let (rig, gpu) = (Rig::with("dma_buf", config), Gpu::new());
        let (mut rx, mut tx) = (ring(16), ring(8));
        rx.compression = (seed % 2 == 1).then_some(MiniFormat::Hash);
        if seed >= 4 {
            let other = Device::open(rig.sim.api(), &rig.sim.device_names()[1]).unwrap();
            tx.route = Some(Route::other_device(rig.program.process(), &other).unwrap());
        }
        let memory = gpu.range(START, rx.dma_buf_len().unwrap());
        let mut feed = Feed::start(&rig, &rx, &tx, &memory).unwrap();
        for round in 0..12 {
            let numbers = 7 * round..7 * round + 7;
            let frames = Vec::from_iter(numbers.map(|n| numbered_frame(n, 64 + 17 * n as usize)));
            let arrived = feed.offer(&rig, &frames);
            assert_eq!(arrived.len(), frames.len(), "seed {seed}, round {round}");
            let mut expected = Vec::new();
            for ([number, offset, len], frame) in arrived.into_iter().zip(frames) {
                assert_eq!(gpu.read(START + offset, len as usize), frame);
                gpu.write(START + offset + len, b"seen");
                let len = if number % 3 == 0 { 0 } else { len + 4 };
                expected.extend((len != 0).then(|| [&frame[..], b"seen"].concat()));
                feed.verdicts.send(&[[number, len]], SECOND).unwrap();
            }
            assert_eq!(sent(&rig), expected);
        }
        assert_eq!(feed.thread.frames().unwrap().received, 84);
        assert_eq!(gpu.read(0, START as usize), [FILL; START as usize]);
        drop((feed, tx));
        rig.finish();
    }
}

#[test]
fn a_buffer_is_not_reused_until_its_frame_is_released() {
    let (rig, gpu, mut config) = (Rig::new("dma_buf"), Gpu::new(), ring(4));
    config.max_frame = 128;
    let mut feed = Feed::start(&rig, &config, &config, &gpu.range(0, GPU_BYTES)).unwrap();
    // More than a ring of frames that are too long, which the handler never sees.
    assert!(feed.offer(&rig, &vec![vec![1; 200]; 8]).is_empty());

    let frames = Vec::from_iter((0..6).map(|number| numbered_frame(number, 100)));
    let held = feed.offer(&rig, &frames);
    assert_eq!(
        held,
        [[8, 64, 100], [9, 256, 100], [10, 448, 100], [11, 640, 100]]
    );
    assert_eq!(gpu.read(64, 100), frames[0]);

    feed.verdicts.send(&[[8, 0]], SECOND).unwrap();
    assert_eq!(feed.offer(&rig, &[]), [[12, 64, 100]]);
    assert_eq!(
        [gpu.read(64, 100), gpu.read(256, 100)],
        [&*frames[4], &*frames[1]]
    );

    // The waiting frame takes this buffer as soon as the send has completed.
    feed.verdicts.send(&[[9, 100]], SECOND).unwrap();
    assert_eq!(sent(&rig), frames[1..2]);
    assert_eq!(feed.offer(&rig, &[]), [[13, 256, 100]]);
    dpa_tests::assert_no_findings(&rig.sim);

    let twice = feed
        .verdicts
        .send(&[[9, 100]], SECOND)
        .and_then(|()| rig.program.wait(SECOND));
    assert_says(twice, "the frame is not held");
}

#[test]
fn frames_that_are_built_in_a_dma_buf_are_sent_from_it() -> Result<()> {
    for seed in 0..3 {
        let (rig, gpu, config) = (Rig::with("dma_buf", seeded(seed)), Gpu::new(), ring(4));
        let (mut lengths, mut progress) = (
            to_device::<u64>(&rig.program),
            from_device::<[u64; 2]>(&rig.program),
        );
        let memory = gpu.range(0x800, GPU_BYTES - 0x800);
        let thread = rig
            .program
            .thread("emit")?
            .dma_buf_queue("tx", &config, &memory)?;
        let thread = thread
            .bind("lengths", &lengths)?
            .bind("progress", &progress)?
            .start()?;
        let offset_of = |number: u64| 64 + number % 4 * (64 + 2048);
        for first in (0..12).step_by(3) {
            let frames = [0, 1, 2].map(|n| numbered_frame(first + n, 60 + 900 * n as usize));
            for (number, frame) in (first..).zip(&frames) {
                gpu.write(0x800 + offset_of(number), frame);
            }
            lengths.send(&frames.each_ref().map(|frame| frame.len() as u64), SECOND)?;
            assert_eq!(sent(&rig), frames);
            let reports = progress.try_receive(usize::MAX)?;
            assert_eq!(reports.last(), Some(&[first + 3, offset_of(first + 3)]));
        }
        assert_eq!(thread.frames()?.sent, 12);
        drop((thread, lengths, progress));
        rig.finish();
    }
    Ok(())
}

#[test]
fn bad_ranges_and_descriptors_are_named() {
    let (rig, gpu) = (Rig::new("dma_buf"), Gpu::new());
    let new = |offset, len| DmaBuf::new(gpu.0.try_clone().unwrap(), offset, len);
    assert_says(new(0, 0), "cannot have 0 bytes");
    assert_says(new(u64::MAX, 2), "cannot have 2 bytes");
    assert_says(
        gpu.range(64, 64).with_address(1 << 20),
        "equally far into a page",
    );
    assert_says(gpu.range(64, 64).slice(32, 33), "run past the 64");
    assert_eq!(gpu.range(64, 64).slice(32, 32).unwrap().address(), 96);

    let region = |memory: DmaBuf| DmaBufRegion::<u64>::new(&rig.program, &memory, Access::ALL);
    assert_says(region(gpu.range(0, 12)), "not whole elements of 8 bytes");
    assert_says(region(gpu.range(4, 16)), "aligned to 8");
    let read_only = File::open(format!("/proc/self/fd/{}", gpu.0.as_raw_fd())).unwrap();
    for (memory, reason) in [
        (
            new(GPU_BYTES as u64 - 8, 16),
            "run past the dma-buf's 65536",
        ),
        (
            DmaBuf::new(std::io::pipe().unwrap().0, 0, 8),
            "only a regular file",
        ),
        (
            DmaBuf::new(read_only, 0, 8),
            "not open for reading and writing",
        ),
    ] {
        assert_says(region(memory.unwrap()), "ibv_reg_dmabuf_mr failed");
        let messages = rig.sim.messages();
        assert!(messages.last().unwrap().contains(reason), "{messages:?}");
    }

    let (all, mut config) = (gpu.range(0, GPU_BYTES), ring(4));
    let thread = |name| rig.program.thread(name).unwrap();
    let queue = |name, config: &_, memory: &_| thread("feed").dma_buf_queue(name, config, memory);
    assert_says(queue("rx", &ring(32), &all), "take 67584 bytes");
    assert_says(
        queue("rx", &config, &gpu.range(8, 20_000)),
        "at a multiple of 64",
    );
    assert_says(
        queue("tx", &config, &all),
        "the image has `feed(tx: SendQueue)`",
    );
    assert_says(thread("feed").port("rx", &config), "rx: DmaBufReceiveQueue");
    config.in_host_memory = true;
    assert_says(queue("rx", &config, &all), "`in_host_memory`");

    let other = Program::load(&rig.device, &image("rdma-script")).unwrap();
    let region = DmaBufRegion::<u8>::new(&other, &all, Access::ALL).unwrap();
    let as_host_region = other.thread("reliable").unwrap().bind("host", &region);
    assert_says(
        as_host_region,
        "the host expects `reliable(host: DmaBufRegion<u8>)`",
    );
    drop((region, other));
    rig.finish();
}
