//! C calls in random order, with attributes and handles that are often wrong.
//!
//! Pointers that C would follow stay valid: no library can survive others.

use std::ffi::c_void;
use std::ptr::null_mut;

use dpa_sim::Code;
use fastrand::Rng;
use flexio_sys::*;

use super::assembler::{HANDLER, doorbell_image};
use super::{assert_reached, boundary_value, config, explore, meter, mostly, pick, traffic};
use crate::c;
use crate::rig::Host;
use crate::rules::Parameters;

type Destroy = fn(&Host, *mut c_void) -> i32;

struct Caller<'a> {
    host: &'a Host,
    rng: &'a mut Rng,
    /// Every handle that was ever given, with the name of its destructor.
    handles: Vec<(&'static str, *mut c_void)>,
    live: Vec<(*mut c_void, Destroy)>,
    blocks: Vec<u64>,
}

/// Calls a function that gives a handle, by its last argument or by its result, and keeps that.
macro_rules! make {
    ($caller:ident, $name:ident($($argument:expr),*), $destroy:ident) => {{
        let mut handle = null_mut();
        c!($caller.host, $name($($argument,)* &mut handle));
        make!($caller, keep handle, $destroy);
    }};
    ($caller:ident, open $name:ident($($argument:expr),*), $destroy:ident) => {{
        let handle = c!($caller.host, $name($($argument),*));
        make!($caller, keep handle, $destroy);
    }};
    ($caller:ident, keep $handle:ident, $destroy:ident) => {
        if !$handle.is_null() {
            $caller.handles.push((stringify!($destroy), $handle.cast()));
            $caller.live.push(($handle.cast(), |host, handle| c!(host, $destroy(handle.cast()))));
        }
    };
}

impl Caller<'_> {
    fn number(&mut self, usual: &[u64]) -> u64 {
        let usual = pick(self.rng, usual);
        mostly(self.rng, 25, usual)
    }

    /// Picks a handle, usually one whose destructor has `kind` in its name. It may have been
    /// destroyed.
    fn handle<T>(&mut self, kind: &str) -> *mut T {
        let any = self.rng.u8(..20) == 0;
        let fitting = self
            .handles
            .iter()
            .filter(|(name, _)| any || name.contains(kind));
        let chosen = self.rng.choice(fitting.collect::<Vec<_>>());
        chosen.map_or(null_mut(), |(_, handle)| handle.cast())
    }

    fn address(&mut self) -> u64 {
        let address = pick(self.rng, &self.blocks) + 64 * self.rng.u64(..32);
        self.number(&[address])
    }

    fn memory(&mut self) -> flexio_qmem {
        flexio_qmem {
            memtype: self.number(&[FLEXIO_MEMTYPE_DPA.into()]) as _,
            daddr: self.address(),
            ..Default::default()
        }
    }

    fn uar(&mut self) -> u32 {
        self.number(&[self.host.uar_id().into()]) as u32
    }

    fn cq_number(&mut self) -> u32 {
        c!(self.host, flexio_cq_get_cq_num(self.handle("_cq_")))
    }

    fn create_cq(&mut self) {
        let attr = flexio_cq_attr {
            log_cq_depth: self.number(&[0, 2, 4]) as _,
            element_type: self.number(&[0, 8]) as _,
            thread: c!(
                self.host,
                flexio_event_handler_get_thread(self.handle("handler"))
            ),
            uar_id: self.uar(),
            cqe_comp_type: self.number(&[0, 2]) as _,
            cqe_comp_format: self.number(&[0, 1, 2, 3, 4]) as _,
            cq_period_mode: self.number(&[0, 1]) as _,
            cq_period: self.number(&[0, 5]) as _,
            cq_max_count: self.number(&[0, 3]) as _,
            no_arm: self.rng.bool(),
            cc: self.rng.bool(),
            overrun_ignore: self.number(&[0, 1]) as _,
            always_armed: self.number(&[0, 1]) as _,
            cq_dbr_daddr: self.address(),
            cq_ring_qmem: self.memory(),
            ..Default::default()
        };
        make!(
            self,
            flexio_cq_create(self.host.process, self.host.context, &attr),
            flexio_cq_destroy
        );
    }

    fn create_work_queue(&mut self) {
        let Host {
            process, context, ..
        } = *self.host;
        let mut attr = flexio_wq_attr {
            log_wq_stride: self.number(&[0, 4, 6]) as _,
            log_wq_depth: self.number(&[0, 2, 4]) as _,
            uar_id: self.uar(),
            user_index: boundary_value(self.rng) as _,
            pd: self.handle("_pd"),
            wq_ring_qmem: self.memory(),
            wq_dbr_qmem: self.memory(),
            ..Default::default()
        };
        match (self.rng.u8(..4), self.cq_number()) {
            (0, cq) => make!(
                self,
                flexio_sq_create(process, context, cq, &attr),
                flexio_sq_destroy
            ),
            (1, _) => make!(
                self,
                flexio_rmp_create(process, context, &raw mut attr),
                flexio_rmp_destroy
            ),
            (_, cq) => make!(
                self,
                flexio_rq_create(process, context, cq, &attr),
                flexio_rq_destroy
            ),
        }
    }

    fn create_or_modify_qp(&mut self) {
        let mut attr = flexio_qp_attr {
            transport_type: self.number(&[0, 1, 2]) as _,
            uar_id: self.uar(),
            pd: self.handle("_pd"),
            log_sq_depth: self.number(&[0, 3]) as _,
            no_sq: self.number(&[0, 0, 1]) as _,
            sq_cqn: self.cq_number(),
            log_rq_depth: self.number(&[2, 3]) as _,
            rq_type: self.number(&[0, 0, 1, 3]) as _,
            rq_cqn: self.cq_number(),
            rmpqn: c!(self.host, flexio_rmp_get_wq_num(self.handle("_rmp_"))),
            qp_wq_buff_qmem: self.memory(),
            qp_wq_dbr_qmem: self.memory(),
            next_state: self.number(&[0, 1, 1, 2, 2, 3, 6]) as _,
            remote_qp_num: boundary_value(self.rng) as _,
            gid_table_index: self.number(&[0]) as _,
            fl: self.number(&[1]) as _,
            min_rnr_nak_timer: self.number(&[0]) as _,
            path_mtu: self.number(&[1, 5]) as _,
            vhca_port_num: self.number(&[1]) as _,
            ..Default::default()
        };
        let host = self.host;
        if self.rng.bool() {
            make!(
                self,
                flexio_qp_create(host.process, host.context, &mut attr),
                flexio_qp_destroy
            );
        } else {
            c!(
                host,
                flexio_qp_modify(self.handle("_qp_"), &mut attr, &mut Default::default())
            );
        }
    }

    fn create_handler(&mut self) {
        let host = self.host;
        let mut name = [0_u8; 16];
        self.rng.fill(&mut name);
        let mut attr = flexio_event_handler_attr {
            host_stub_func: host.key(HANDLER),
            name: name.as_ptr().cast(),
            affinity: flexio_affinity {
                r#type: self.number(&[0, 1]) as _,
                id: self.number(&[0]) as _,
            },
            ..Default::default()
        };
        make!(
            self,
            flexio_event_handler_create(host.process, &mut attr),
            flexio_event_handler_destroy
        );
        c!(
            host,
            flexio_event_handler_run(self.handle("handler"), boundary_value(self.rng))
        );
    }

    fn steer(&mut self) {
        let host = self.host;
        let (at, byte) = (self.rng.usize(..128), [self.number(&[0]) as u8]);
        let mut fields = Parameters::new([(at, &byte[..])]);
        let tir = c!(host, flexio_rq_get_tir(self.handle("_rq_")));
        make!(self, open mlx5dv_dr_domain_create(host.context, self.number(&[0, 0, 0, 1, 2]) as _), mlx5dv_dr_domain_destroy);
        make!(self, open mlx5dv_dr_table_create(self.handle("domain"), self.number(&[0, 0, 1]) as _), mlx5dv_dr_table_destroy);
        let (priority, criteria) = (self.number(&[0, 3]) as _, self.number(&[0, 1, 3]) as _);
        make!(self, open mlx5dv_dr_matcher_create(self.handle("table"), priority, criteria, fields.pointer()), mlx5dv_dr_matcher_destroy);
        match self.rng.u8(..6) {
            0 => {
                make!(self, open mlx5dv_dr_action_create_dest_table(self.handle("table")), mlx5dv_dr_action_destroy)
            }
            1 => {
                make!(self, open mlx5dv_dr_action_create_dest_vport(self.handle("domain"), self.number(&[0xffff]) as _), mlx5dv_dr_action_destroy)
            }
            _ => {
                make!(self, open mlx5dv_dr_action_create_dest_devx_tir(tir), mlx5dv_dr_action_destroy)
            }
        }
        let mut actions = [self.handle("action"), self.handle("action")];
        let count = pick(self.rng, &[0, 1, 1, 1, 2]);
        make!(self, open mlx5dv_dr_rule_create(self.handle("matcher"), fields.pointer(), count, actions.as_mut_ptr()), mlx5dv_dr_rule_destroy);
    }

    fn use_heap(&mut self) {
        let (host, address, size) = (self.host, self.address(), boundary_value(self.rng) as usize);
        let process = host.process;
        let mut attr = flexio_mkey_attr {
            pd: self.handle("_pd"),
            daddr: address,
            len: size,
            access: boundary_value(self.rng) as _,
        };
        make!(
            self,
            flexio_device_mkey_create(process, &mut attr),
            flexio_device_mkey_destroy
        );
        c!(
            host,
            flexio_buf_dev_memset(process, self.rng.i32(0..2), size, address)
        );
        let mut block = 0;
        if c!(host, flexio_buf_dev_alloc(process, size, &mut block)) == 0 {
            c!(
                host,
                flexio_buf_dev_memset(process, self.rng.i32(..), size, block)
            );
            c!(host, flexio_buf_dev_free(process, block + 1));
            assert_eq!(c!(host, flexio_buf_dev_free(process, block)), 0);
        }
    }

    fn call_something(&mut self) {
        let (host, process) = (self.host, self.host.process);
        match self.rng.u8(..19) {
            0..3 => self.create_cq(),
            3..6 => self.create_work_queue(),
            6..8 => self.create_or_modify_qp(),
            8 => self.create_handler(),
            9..11 => self.steer(),
            11 => self.use_heap(),
            12 => make!(
                self,
                flexio_window_create(process, self.handle("_pd")),
                flexio_window_destroy
            ),
            13 => {
                let [count, period, mode] = [(); 3].map(|()| self.number(&[0, 1]) as u16);
                c!(
                    host,
                    flexio_cq_modify_moderation(self.handle("_cq_"), count, period, mode)
                );
            }
            14 => {
                let sq = u64::from(c!(host, flexio_sq_get_wq_num(self.handle("_sq_"))));
                let _ = host.call(c"ring", [0x1c0, sq << 32 | self.number(&[0, 1])]);
            }
            15 => {
                let (name, key, size) = (
                    HANDLER.as_ptr(),
                    self.rng.usize(..9) as *mut _,
                    boundary_value(self.rng),
                );
                c!(
                    host,
                    flexio_func_pup_register(
                        host.app,
                        name,
                        name,
                        key,
                        size as usize,
                        Some(pack_nothing)
                    )
                );
                c!(host, flexio_process_call(process, key, &mut 0));
                c!(host, wait(process, boundary_value(self.rng)));
            }
            16 if !self.live.is_empty() => {
                let (handle, destroy) = self.live[self.rng.usize(..self.live.len())];
                if destroy(host, handle) == 0 {
                    self.live.retain(|live| live.0 != handle);
                }
            }
            _ => traffic(host, self.rng),
        }
    }
}

extern "C" fn pack_nothing(_: *mut c_void, _: *mut c_void) {}

fn make_calls(rng: &mut Rng) -> Host {
    let host = Host::with_image(config(rng), &doorbell_image());
    // Read as a doorbell record, this value posts one buffer.
    let contents = [
        [0; 4096],
        [0; 4096],
        *[0, 0, 0, 1].repeat(1024).as_array().unwrap(),
    ];
    let mut caller = Caller {
        host: &host,
        rng,
        handles: Vec::new(),
        live: Vec::new(),
        blocks: contents.map(|bytes| host.upload(&bytes)).to_vec(),
    };
    make!(caller, open ibv_alloc_pd(host.context), ibv_dealloc_pd);
    (0..60).for_each(|_| caller.call_something());
    for (handle, destroy) in caller.live.into_iter().rev() {
        assert_eq!(destroy(&host, handle), 0, "{:?}", host.simulator.messages());
    }
    host
}

#[test]
fn random_calls_and_attributes() {
    use Code::*;
    let expected = [BadQueueMemory, StillInUse, BadHandle, BadWqe, UnknownQueue];
    assert_reached(&explore(300, make_calls), &expected);
}

#[test]
fn setting_a_large_new_block_of_any_size_takes_little_memory() {
    let cost = meter::measure(|| {
        let host = Host::with_image(crate::seeded(0), &doorbell_image());
        let size = (256 << 20) + 4;
        let block = host.allocate(size);
        assert_eq!(
            c!(
                host,
                flexio_buf_dev_memset(host.process, 7, size as usize, block)
            ),
            0
        );
        assert_eq!(host.read(block + 4096), Some(0x0707_0707_0707_0707));
        assert_eq!(host.read(block + size - 4), Some(0xa5a5_a5a5_0707_0707));
    });
    assert!(cost.panics == 0 && cost.bytes < 64 << 20, "{cost:?}");
}
