//! A host program over the raw table of C functions, set up as NVIDIA's packet processor is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use dpa_sim::{Config, Progress, Simulator};
use flexio_sys::*;

use crate::image::image;

const BUFFER: u64 = 2048;

/// Calls a C function of the table.
#[macro_export]
macro_rules! c {
    ($rig:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass null, handles, or pointers to their own live values.
        #[allow(clippy::macro_metavars_in_unsafe)]
        let result = unsafe { ($rig.api.$name)($($argument),*) };
        result
    }};
}

/// Makes an object whose handle comes back through a last argument, and queues its destruction.
#[macro_export]
macro_rules! create {
    ($rig:expr, $name:ident($($argument:expr),*), $destroy:ident) => {{
        let mut handle = std::ptr::null_mut();
        assert_eq!($crate::c!($rig, $name($($argument,)* &mut handle)), 0, "{:?}", $rig.simulator.messages());
        $rig.defer(move |host| $crate::c!(host, $destroy(handle)));
        handle
    }};
}

/// The same for rdma-core, whose functions return the handle.
#[macro_export]
macro_rules! open {
    ($rig:expr, $name:ident($($argument:expr),*), $destroy:ident) => {{
        let handle = $crate::c!($rig, $name($($argument),*));
        assert!(!handle.is_null(), "{:?}", $rig.simulator.messages());
        $rig.defer(move |host| $crate::c!(host, $destroy(handle)));
        handle
    }};
}

type Undo = Box<dyn FnOnce(&Host) -> i32>;

/// A process with the test programs. Dropping it tears all down, and checks that nothing is left.
pub(crate) struct Host {
    pub(crate) simulator: Simulator,
    pub(crate) api: &'static Api,
    pub(crate) context: *mut ibv_context,
    pub(crate) app: *mut flexio_app,
    pub(crate) process: *mut flexio_process,
    keys: RefCell<HashMap<&'static CStr, *mut flexio_func_t>>,
    undo: RefCell<Vec<Undo>>,
}

thread_local!(static ARGUMENTS: std::cell::Cell<[u64; 2]> = const { std::cell::Cell::new([0; 2]) });

unsafe extern "C" fn pack(buffer: *mut c_void, _: *mut c_void) {
    // SAFETY: every function is registered with 16 bytes of arguments.
    unsafe { buffer.cast::<[u64; 2]>().write_unaligned(ARGUMENTS.get()) }
}

pub(crate) fn app_attr(elf: &[u8]) -> flexio_app_attr {
    flexio_app_attr {
        flexio_dev_versions: &FLEXIO_CURRENT_VERSION,
        flexio_dev_versions_len_size: 1,
        dpa_api_version: 0x0301_ffff,
        app_name: c"tests".as_ptr(),
        app_ptr: elf.as_ptr().cast(),
        app_bsize: elf.len(),
        ..Default::default()
    }
}

impl Host {
    /// Only opens the first device.
    pub(crate) fn open(config: Config) -> Self {
        let simulator = Simulator::new(config).unwrap();
        let (api, keys, undo) = (simulator.api(), RefCell::default(), RefCell::default());
        let mut host = Self {
            simulator,
            api,
            context: null_mut(),
            app: null_mut(),
            process: null_mut(),
            keys,
            undo,
        };
        host.context = host.open_device(0);
        host
    }

    pub(crate) fn new(config: Config) -> Self {
        Self::with_image(config, image())
    }

    pub(crate) fn with_image(config: Config, elf: &[u8]) -> Self {
        let mut host = Self::open(config);
        assert_eq!(c!(host, flexio_version_set(FLEXIO_CURRENT_VERSION)), 0);
        host.app = create!(
            host,
            flexio_app_create(&mut app_attr(elf)),
            flexio_app_destroy
        );
        host.register(c"flexio_hw_rpc", host.api.flexio_hw_rpc.unwrap() as *mut _);
        host.process = create!(
            host,
            flexio_process_create(host.context, host.app, null_mut()),
            flexio_process_destroy
        );
        host
    }

    pub(crate) fn open_device(&self, index: usize) -> *mut ibv_context {
        let mut count = 0;
        let list = c!(self, ibv_get_device_list(&mut count));
        // SAFETY: the list has that many entries.
        let devices = unsafe { std::slice::from_raw_parts(list, count as usize) };
        let name = |device| {
            // SAFETY: a listed device has a name.
            let name = unsafe { CStr::from_ptr((self.api.ibv_get_device_name)(device)) };
            name.to_str().unwrap()
        };
        let device = devices
            .iter()
            .find(|&&device| name(device) == self.simulator.device_names()[index]);
        let context = open!(self, ibv_open_device(*device.unwrap()), ibv_close_device);
        c!(self, ibv_free_device_list(list));
        context
    }

    pub(crate) fn defer(&self, undo: impl FnOnce(&Self) -> i32 + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    pub(crate) fn uar_id(&self) -> u32 {
        c!(
            self,
            flexio_uar_get_id((self.api.flexio_process_get_uar)(self.process))
        )
    }

    pub(crate) fn try_register(&self, name: &CStr, key: *mut flexio_func_t) -> i32 {
        c!(
            self,
            flexio_func_pup_register(
                self.app,
                name.as_ptr(),
                c"unpack".as_ptr(),
                key,
                16,
                Some(pack)
            )
        )
    }

    fn register(&self, name: &CStr, key: *mut flexio_func_t) {
        let status = self.try_register(name, key);
        assert_eq!(status, 0, "{:?}", self.simulator.messages());
    }

    pub(crate) fn key(&self, name: &'static CStr) -> *mut flexio_func_t {
        *self.keys.borrow_mut().entry(name).or_insert_with(|| {
            self.register(name, name.as_ptr() as *mut _);
            name.as_ptr() as *mut _
        })
    }

    pub(crate) fn call(&self, name: &'static CStr, arguments: [u64; 2]) -> Result<u64, i32> {
        let mut result = 0;
        ARGUMENTS.set(arguments);
        match c!(
            self,
            flexio_process_call(self.process, self.key(name), &raw mut result)
        ) {
            0 => Ok(result),
            status => Err(status),
        }
    }

    pub(crate) fn allocate(&self, size: u64) -> u64 {
        let mut address = 0;
        assert_eq!(
            c!(
                self,
                flexio_buf_dev_alloc(self.process, size as usize, &mut address)
            ),
            0
        );
        self.defer(move |host| c!(host, flexio_buf_dev_free(host.process, address)));
        address
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        assert_eq!(
            c!(
                self,
                flexio_host2dev_memcpy(self.process, bytes.as_ptr().cast(), bytes.len(), address)
            ),
            0
        );
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len() as u64);
        self.write(address, bytes);
        address
    }

    pub(crate) fn read(&self, address: u64) -> Option<u64> {
        self.read_words(address).map(|[word]| word)
    }

    pub(crate) fn read_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        let mut from = flexio_mem {
            mem_type: FLEXIO_MEMTYPE_DPA,
            daddr: address,
        };
        let mut to = flexio_mem {
            mem_type: FLEXIO_MEMTYPE_HOST,
            daddr: &raw mut words as u64,
        };
        (c!(self, flexio_memcpy(self.process, &mut from, &mut to, 8 * N)) == 0).then_some(words)
    }

    pub(crate) fn handler(
        &self,
        name: &'static CStr,
        affinity: flexio_affinity,
    ) -> *mut flexio_event_handler {
        let mut attr = flexio_event_handler_attr {
            host_stub_func: self.key(name),
            affinity,
            ..Default::default()
        };
        create!(
            self,
            flexio_event_handler_create(self.process, &mut attr),
            flexio_event_handler_destroy
        )
    }

    pub(crate) fn wait(&self, microseconds: u64) -> i32 {
        c!(self, wait(self.process, microseconds))
    }

    pub(crate) fn status(&self) -> i32 {
        c!(self, flexio_err_status_get(self.process))
    }

    /// Registers `size` bytes of zeroed host memory, and gives their key and address.
    fn host_buffer(&self, pd: *mut ibv_pd, size: u64) -> (u64, u64) {
        let mut memory = vec![0_u8; size as usize + 64];
        let address = (memory.as_mut_ptr() as u64).next_multiple_of(64);
        self.defer(move |_| i32::from(memory.is_empty()));
        let region = open!(
            self,
            ibv_reg_mr(pd, address as *mut _, size as usize, IBV_ACCESS_LOCAL_WRITE),
            ibv_dereg_mr
        );
        // SAFETY: the region is live.
        (unsafe { (*region).lkey }.into(), address)
    }

    fn heap_buffer(&self, pd: *mut ibv_pd, size: u64) -> (u64, u64) {
        let mut attr = flexio_mkey_attr {
            pd,
            daddr: self.allocate(size),
            len: size as usize,
            access: IBV_ACCESS_LOCAL_WRITE,
        };
        let key = create!(
            self,
            flexio_device_mkey_create(self.process, &mut attr),
            flexio_device_mkey_destroy
        );
        (c!(self, flexio_mkey_get_id(key)).into(), attr.daddr)
    }

    /// Frames in, frames out.
    pub(crate) fn exchange<F: AsRef<[u8]>>(
        &self,
        device: usize,
        frames: impl IntoIterator<Item = F>,
    ) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        for (index, frame) in frames.into_iter().enumerate() {
            while self
                .simulator
                .offer(device, frame.as_ref(), Duration::from_micros(index as u64))
                .is_err()
            {
                if self
                    .simulator
                    .settle(|frame| sent.push(frame.bytes.to_vec()))
                    == Progress::Died
                {
                    return sent;
                }
            }
        }
        self.simulator
            .settle(|frame| sent.push(frame.bytes.to_vec()));
        sent
    }

    #[track_caller]
    pub(crate) fn assert_no_findings(&self) {
        let findings: Vec<_> = self
            .simulator
            .findings()
            .iter()
            .map(ToString::to_string)
            .collect();
        assert!(findings.is_empty(), "{}", findings.join("\n"));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for undo in self.undo.take().into_iter().rev() {
                assert_eq!(undo(self), 0, "{:?}", self.simulator.messages());
            }
            assert!(
                self.simulator.live().is_empty(),
                "{:?}",
                self.simulator.live()
            );
        }
    }
}

/// What may differ between one handler's queues and another's.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) log_depth: u8,
    pub(crate) faulty: bool,
    pub(crate) parameter: u64,
    pub(crate) mini_format: Option<u32>,
    pub(crate) strips_vlan: bool,
    pub(crate) buffers_on_host: bool,
    pub(crate) sends_wake: bool,
    pub(crate) ignores_overrun: bool,
    /// Another device's context, and the id of the UAR there.
    pub(crate) elsewhere: Option<(*mut ibv_context, u32)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            log_depth: 7,
            faulty: false,
            parameter: 0,
            mini_format: None,
            strips_vlan: false,
            buffers_on_host: false,
            sends_wake: false,
            ignores_overrun: false,
            elsewhere: None,
        }
    }
}

/// A handler and its queues: `struct rig` of the C programs.
pub(crate) struct Rig {
    pub(crate) address: u64,
    pub(crate) handler: *mut flexio_event_handler,
    pub(crate) context: *mut ibv_context,
    pub(crate) rx_cq: *mut flexio_cq,
    pub(crate) rq: *mut flexio_rq,
    pub(crate) rq_ring: u64,
    pub(crate) sq_number: u32,
    pub(crate) results: u64,
    host_words: *mut u64,
}

impl Rig {
    pub(crate) fn new(host: &Host, program: &'static CStr, options: Options) -> Self {
        let Options { log_depth, .. } = options;
        let (process, depth) = (host.process, 1_u64 << log_depth);
        let own_pd = c!(host, flexio_process_get_pd(process));
        let (context, uar_id, pd) = match options.elsewhere {
            Some((context, uar_id)) => (
                context,
                uar_id,
                open!(host, ibv_alloc_pd(context), ibv_dealloc_pd),
            ),
            None => (host.context, host.uar_id(), own_pd),
        };
        let handler = host.handler(program, flexio_affinity::default());
        let heap = |daddr| flexio_qmem {
            daddr,
            ..Default::default()
        };
        let cq = |wakes: bool, format: Option<u32>| {
            let empty: [u8; 64] = std::array::from_fn(|at| {
                [0xff, 0xf1].get(at.wrapping_sub(62)).copied().unwrap_or(0)
            });
            let attr = flexio_cq_attr {
                log_cq_depth: log_depth,
                element_type: if wakes {
                    FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD
                } else {
                    FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ
                },
                thread: c!(host, flexio_event_handler_get_thread(handler)),
                uar_id,
                cqe_comp_type: format.map_or(FLEXIO_CQE_COMP_NONE, |_| FLEXIO_CQE_COMP_ENABLE),
                cqe_comp_format: format.unwrap_or(0),
                overrun_ignore: options.ignores_overrun.into(),
                cq_ring_qmem: heap(host.upload(&empty.repeat(depth as usize))),
                cq_dbr_daddr: host.upload(&[0; 8]),
                ..Default::default()
            };
            let cq = create!(
                host,
                flexio_cq_create(process, context, &attr),
                flexio_cq_destroy
            );
            (
                cq,
                [
                    c!(host, flexio_cq_get_cq_num(cq)).into(),
                    attr.cq_ring_qmem.daddr,
                    attr.cq_dbr_daddr,
                    0,
                ],
            )
        };
        let ((rx_cq, rx), (_, tx)) = (cq(true, options.mini_format), cq(options.sends_wake, None));

        let (tx_key, tx_buffers) = host.heap_buffer(pd, depth * BUFFER);
        let sq_ring = host.allocate(depth * 64);
        let sq_or_rq = flexio_wq_sq_attr {
            allow_multi_pkt_send_wqe: 1,
            ..Default::default()
        }
        .into();
        let attr = flexio_wq_attr {
            log_wq_depth: log_depth,
            uar_id,
            pd,
            sq_or_rq,
            wq_ring_qmem: heap(sq_ring),
            ..Default::default()
        };
        let sq = create!(
            host,
            flexio_sq_create(process, context, tx[0] as u32, &attr),
            flexio_sq_destroy
        );
        let sq_number = c!(host, flexio_sq_get_wq_num(sq));

        let place = if options.buffers_on_host {
            Host::host_buffer
        } else {
            Host::heap_buffer
        };
        let (rx_key, rx_buffers) = place(host, pd, depth * BUFFER);
        let entries =
            (0..depth).flat_map(|index| [BUFFER << 32 | rx_key, rx_buffers + index * BUFFER]);
        let rq_ring = host.upload(&entries.flat_map(u64::to_be_bytes).collect::<Vec<_>>());
        let rq_record = host.upload(&(depth << 32).to_be_bytes());
        let sq_or_rq = flexio_wq_rq_attr {
            vlan_strip_disable: (!options.strips_vlan).into(),
            ..Default::default()
        }
        .into();
        let attr = flexio_wq_attr {
            sq_or_rq,
            wq_ring_qmem: heap(rq_ring),
            wq_dbr_qmem: heap(rq_record),
            ..attr
        };
        let rq = create!(
            host,
            flexio_rq_create(process, context, rx[0] as u32, &attr),
            flexio_rq_destroy
        );

        let (host_key, host_address) = host.host_buffer(own_pd, 256);
        let words = [
            &[log_depth.into()][..],
            &rx,
            &tx,
            &[
                rq_ring,
                rq_record,
                depth,
                sq_number.into(),
                sq_ring,
                0,
                rx_key,
                tx_key,
                tx_buffers,
            ],
            &[
                host.allocate(256),
                host_key,
                host_address,
                options.faulty.into(),
                options.parameter,
                0,
                0,
                0,
            ],
        ]
        .concat();
        let address = host.upload(
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        );
        let results = address + (words.len() as u64 - 2) * 8;
        Self {
            address,
            handler,
            context,
            rx_cq,
            rq,
            rq_ring,
            sq_number,
            results,
            host_words: host_address as *mut u64,
        }
    }

    /// Runs a handler that gets every frame, and whose frames all reach the wire.
    pub(crate) fn start(host: &Host, program: &'static CStr, options: Options) -> Self {
        let rig = Self::new(host, program, options);
        rig.run(host);
        rig.receive(host, 15, &[], None);
        rig.send_to(host, VPORT_WIRE);
        rig
    }

    pub(crate) fn run(&self, host: &Host) {
        assert_eq!(
            c!(host, flexio_event_handler_run(self.handler, self.address)),
            0
        );
    }

    /// The first word of the handler's host memory.
    pub(crate) fn host_word(&self) -> u64 {
        // SAFETY: the memory lives as long as the host, and the simulator is not running.
        unsafe { self.host_words.read_volatile() }
    }

    pub(crate) fn set_host_word(&self, value: u64) {
        // SAFETY: as for reading it.
        unsafe { self.host_words.write_volatile(value) }
    }
}
