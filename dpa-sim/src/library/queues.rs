//! Completion, send and receive queues.

use flexio_sys::*;

use super::Ptr;
use super::placement::{LOG_BLOCK, LOG_SEGMENT, Placement, heap_address};
use super::{Handle, Library};
use crate::nic::{Arming, CqId, CqSpec, MiniFormat, Moderation, ReceiveSpec, Ring, RqSpec, SqSpec};
use crate::refusal::{Refusal, Result, require};

impl Library {
    pub(crate) fn flexio_cq_create(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        pointer: Ptr<flexio_cq_attr>,
        out: Ptr<*mut flexio_cq>,
    ) -> Result {
        let (attr, out) = (pointer.read()?, out.require()?);
        let (owner, device, mut parents) = self.queue_device(process, context)?;
        parents.push(self.uar(owner.id, device, attr.uar_id)?);
        let thread = match attr.element_type {
            FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ => None,
            FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD => {
                let thread = self.get(pointer.field(attr.thread))?;
                require!(
                    self.machine.rtos.threads[thread].process == owner.id,
                    "the thread is another process's"
                );
                parents.push(pointer.field(attr.thread).into());
                Some(thread)
            }
            kind => {
                return Err(Refusal::new(format!(
                    "a CQ's element type is 0 (a thread) or 8 (none), not {kind}"
                )));
            }
        };
        let format = MiniFormat::from_number(attr.cqe_comp_format)
            .ok_or_else(|| Refusal::new("the format of mini CQEs is above 4"))?;
        require!(
            matches!(
                attr.cqe_comp_type,
                FLEXIO_CQE_COMP_NONE | FLEXIO_CQE_COMP_ENABLE
            ),
            "the compression type is 0 or 2"
        );
        let spec = CqSpec {
            process: owner.id,
            device,
            ring: Ring {
                address: heap_address(attr.cq_ring_qmem)?,
                log_depth: attr.log_cq_depth,
                log_stride: LOG_BLOCK,
            },
            record: attr.cq_dbr_daddr,
            thread,
            account: thread
                .map(|thread| self.machine.rtos.threads[thread].account)
                .unwrap_or_default(),
            compression: (attr.cqe_comp_type == FLEXIO_CQE_COMP_ENABLE).then_some(format),
            is_collapsed: attr.cc,
            ignores_overrun: attr.overrun_ignore != 0,
        };
        let arming = match (attr.always_armed, attr.no_arm) {
            (0, true) => Arming::Unarmed,
            (0, false) => Arming::Armed,
            _ => Arming::Always,
        };
        let mode = attr.cq_period_mode.try_into().unwrap_or(u16::MAX);
        let id = self.machine.pipeline().create_cq(
            spec,
            arming,
            Moderation {
                max_count: attr.cq_max_count,
                period: attr.cq_period,
                mode,
            },
        )?;
        out.write_handle(self.create::<flexio_cq>(id, &parents))
    }

    pub(crate) fn flexio_cq_destroy(&mut self, cq: Ptr<flexio_cq>) -> Result {
        let Some(cq) = cq.non_null() else {
            return Ok(());
        };
        let parts = self.devx_children(cq.into());
        self.destroy(cq, |_| parts)
            .map(|id| self.machine.pipeline().destroy_cq(id))
    }

    pub(crate) fn flexio_cq_get_cq_num(&mut self, cq: Ptr<flexio_cq>) -> Result<u32> {
        self.get(cq).map(|id| self.machine.nic.cqs[id].number)
    }

    pub(crate) fn flexio_cq_modify_moderation(
        &mut self,
        cq: Ptr<flexio_cq>,
        max_count: u16,
        period: u16,
        mode: u16,
    ) -> Result {
        let id = self.get(cq)?;
        self.machine.pipeline().moderate(
            id,
            Moderation {
                max_count,
                period,
                mode,
            },
        )
    }

    pub(crate) fn flexio_cq_query_moderation(
        &mut self,
        cq: Ptr<flexio_cq>,
        max_count: Ptr<u16>,
        period: Ptr<u16>,
        mode: Ptr<u16>,
    ) -> Result {
        let moderation = self.get(cq).map(|id| self.machine.nic.cqs[id].moderation)?;
        max_count.write(moderation.max_count)?;
        period.write(moderation.period)?;
        mode.write(moderation.mode)
    }

    fn place_on_cq(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        cq_number: u32,
        attr: Ptr<flexio_wq_attr>,
    ) -> Result<(Placement, CqId)> {
        let device = self.queue_device(process, context)?;
        let mut place = self.place(device, attr.field(attr.read()?.pd))?;
        let cq = self.use_cq(&mut place, cq_number)?;
        Ok((place, cq))
    }

    pub(crate) fn flexio_sq_create(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        cq_number: u32,
        attr: Ptr<flexio_wq_attr>,
        out: Ptr<*mut flexio_sq>,
    ) -> Result {
        let (place, cq) = self.place_on_cq(process, context, cq_number, attr)?;
        let Placement {
            process,
            pd,
            mut parents,
        } = place;
        let (attr, out) = (attr.read()?, out.require()?);
        let options = attr.sq_or_rq.sq();
        require!(
            options.tis.is_null() || !self.reads_newer_fields(),
            "the simulator makes no TIS, so this one is unknown"
        );
        parents.push(self.uar(process, pd.device, attr.uar_id)?);
        let ring = Ring {
            address: heap_address(attr.wq_ring_qmem)?,
            log_depth: attr.log_wq_depth,
            log_stride: LOG_BLOCK,
        };
        let allows_multi_packet = options.allow_multi_pkt_send_wqe != 0;
        let id = self.machine.pipeline().create_sq(SqSpec {
            process,
            pd,
            cq,
            ring,
            user_index: attr.user_index,
            allows_multi_packet,
        })?;
        out.write_handle(self.create::<flexio_sq>(id, &parents))
    }

    pub(crate) fn flexio_sq_create_cross_dev(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        cq_number: u32,
        attr: Ptr<flexio_wq_attr>,
        out: Ptr<*mut flexio_sq>,
    ) -> Result {
        self.flexio_sq_create(process, context.require()?, cq_number, attr, out)
    }

    pub(crate) fn flexio_sq_destroy(&mut self, sq: Ptr<flexio_sq>) -> Result {
        let Some(sq) = sq.non_null() else {
            return Ok(());
        };
        self.destroy_leaf(sq)
            .map(|id| self.machine.pipeline().destroy_sq(id))
    }

    pub(crate) fn flexio_sq_get_wq_num(&mut self, sq: Ptr<flexio_sq>) -> Result<u32> {
        self.get(sq).map(|id| self.machine.nic.sqs[id].number)
    }

    pub(crate) fn flexio_rq_create(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        cq_number: u32,
        attr: Ptr<flexio_wq_attr>,
        out: Ptr<*mut flexio_rq>,
    ) -> Result {
        let (place, cq) = self.place_on_cq(process, context, cq_number, attr)?;
        let Placement {
            process,
            pd,
            parents,
        } = place;
        let (attr, out) = (attr.read()?, out.require()?);
        let options = if self.reads_newer_fields() {
            attr.sq_or_rq.rq()
        } else {
            flexio_wq_rq_attr::default()
        };
        require!(
            options.td.is_null(),
            "the simulator makes no transport domain, so this one is unknown"
        );
        let log_stride = if attr.log_wq_stride == 0 {
            LOG_SEGMENT
        } else {
            attr.log_wq_stride
        };
        let ring = Ring {
            address: heap_address(attr.wq_ring_qmem)?,
            log_depth: attr.log_wq_depth,
            log_stride,
        };
        let record = heap_address(attr.wq_dbr_qmem)?;
        let id = self.machine.pipeline().create_rq(RqSpec {
            receives: ReceiveSpec {
                process,
                pd,
                ring,
                record,
                is_linked: false,
            },
            cq,
            strips_vlan: options.vlan_strip_disable == 0,
        })?;
        let tir = self.create::<mlx5dv_devx_obj>(super::devx::Devx::of_queue(id, self), &[]);
        let rq = self.create::<flexio_rq>((id, tir), &parents);
        self.objects.set_owner(rq, tir);
        out.write_handle(rq)
    }

    pub(crate) fn flexio_rq_create_cross_dev(
        &mut self,
        process: Ptr<flexio_process>,
        context: Ptr<ibv_context>,
        cq_number: u32,
        attr: Ptr<flexio_wq_attr>,
        out: Ptr<*mut flexio_rq>,
    ) -> Result {
        self.flexio_rq_create(process, context.require()?, cq_number, attr, out)
    }

    pub(crate) fn flexio_rq_destroy(&mut self, rq: Ptr<flexio_rq>) -> Result {
        let Some(rq) = rq.non_null() else {
            return Ok(());
        };
        let parts = self.devx_children(rq.into());
        self.destroy(rq, |&(_, tir)| [parts, vec![tir]].concat())
            .map(|(id, _)| self.machine.pipeline().destroy_rq(id))
    }

    pub(crate) fn flexio_rq_get_wq_num(&mut self, rq: Ptr<flexio_rq>) -> Result<u32> {
        self.get(rq).map(|(id, _)| self.machine.nic.rqs[id].number)
    }

    pub(crate) fn flexio_rq_get_tir(&mut self, rq: Ptr<flexio_rq>) -> Result<Handle> {
        Ok(self.get(rq)?.1)
    }

    pub(crate) fn flexio_rq_set_err_state(&mut self, rq: Ptr<flexio_rq>) -> Result {
        self.get(rq)
            .map(|(id, _)| self.machine.nic.rqs[id].has_failed = true)
    }
}
