//! Steering for the tests.

use flexio_sys::*;

use crate::rig::{Host, Rig};
use crate::{c, open};

/// A field's byte offset, its mask and its value.
pub(crate) type Field<'a> = (usize, &'a [u8], &'a [u8]);

#[repr(C)]
pub(crate) struct Parameters(usize, [u8; 128]);

impl Parameters {
    pub(crate) fn new<'a>(fields: impl IntoIterator<Item = (usize, &'a [u8])>) -> Self {
        let mut bytes = [0; 128];
        fields
            .into_iter()
            .for_each(|(at, field)| bytes[at..at + field.len()].copy_from_slice(field));
        Self(bytes.len(), bytes)
    }

    pub(crate) fn pointer(&mut self) -> *mut mlx5dv_flow_match_parameters {
        std::ptr::from_mut(self).cast()
    }
}

impl Host {
    pub(crate) fn domain(&self, context: *mut ibv_context, kind: u32) -> *mut mlx5dv_dr_domain {
        open!(
            self,
            mlx5dv_dr_domain_create(context, kind),
            mlx5dv_dr_domain_destroy
        )
    }

    pub(crate) fn table(&self, domain: *mut mlx5dv_dr_domain, level: u32) -> *mut mlx5dv_dr_table {
        open!(
            self,
            mlx5dv_dr_table_create(domain, level),
            mlx5dv_dr_table_destroy
        )
    }

    pub(crate) fn rule(
        &self,
        table: *mut mlx5dv_dr_table,
        priority: u16,
        fields: &[Field<'_>],
        actions: &mut [*mut mlx5dv_dr_action],
    ) {
        let criteria = fields
            .iter()
            .fold(0, |criteria, field| criteria | 1 << (field.0 / 64));
        let mut mask = Parameters::new(fields.iter().map(|field| (field.0, field.1)));
        let mut value = Parameters::new(fields.iter().map(|field| (field.0, field.2)));
        let matcher = open!(
            self,
            mlx5dv_dr_matcher_create(table, priority, criteria, mask.pointer()),
            mlx5dv_dr_matcher_destroy
        );
        open!(
            self,
            mlx5dv_dr_rule_create(
                matcher,
                value.pointer(),
                actions.len(),
                actions.as_mut_ptr()
            ),
            mlx5dv_dr_rule_destroy
        );
    }
}

impl Rig {
    pub(crate) fn receive(
        &self,
        host: &Host,
        priority: u16,
        fields: &[Field<'_>],
        tag: Option<u32>,
    ) -> *mut mlx5dv_dr_domain {
        let domain = host.domain(self.context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX);
        let tir = c!(host, flexio_rq_get_tir(self.rq));
        let mut actions = Vec::from_iter(tag.map(|tag| {
            open!(
                host,
                mlx5dv_dr_action_create_tag(tag),
                mlx5dv_dr_action_destroy
            )
        }));
        actions.push(open!(
            host,
            mlx5dv_dr_action_create_dest_devx_tir(tir),
            mlx5dv_dr_action_destroy
        ));
        host.rule(host.table(domain, 0), priority, fields, &mut actions);
        domain
    }

    /// Installs the two FDB rules that pass what the SQ sends.
    pub(crate) fn send_to(&self, host: &Host, vport: u16) {
        let source = [
            (65, &[0xff; 3][..], &self.sq_number.to_be_bytes()[1..]),
            (70, &[0xff; 2], &VPORT_ECPF.to_be_bytes()),
        ];
        let domain = host.domain(self.context, MLX5DV_DR_DOMAIN_TYPE_FDB);
        let (root, second) = (host.table(domain, 0), host.table(domain, 1));
        let onward = open!(
            host,
            mlx5dv_dr_action_create_dest_table(second),
            mlx5dv_dr_action_destroy
        );
        let out = open!(
            host,
            mlx5dv_dr_action_create_dest_vport(domain, vport.into()),
            mlx5dv_dr_action_destroy
        );
        host.rule(root, 0, &source, &mut [onward]);
        host.rule(second, 0, &source, &mut [out]);
    }
}
