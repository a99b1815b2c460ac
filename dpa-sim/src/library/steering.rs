//! The `mlx5dv_dr` flow steering API: domains, tables, matchers, actions and rules.

use flexio_sys::*;

use super::Ptr;
use super::devx::Kind;
use super::shared::{self, Shared};
use super::{Handle, Library};
use crate::defects::Defect;
use crate::nic::{Destination, DomainKind, Fields, Matcher, Rule, Steering, TableId};
use crate::refusal::{Refusal, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Domain {
    pub(super) device: usize,
    pub(super) kind: DomainKind,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub(super) domain: Domain,
    pub(super) parent: Handle,
    pub(super) id: TableId,
    pub(super) level: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MatcherObject {
    pub(super) table: Table,
    pub(super) parent: Handle,
    pub(super) criteria: u8,
    pub(super) matcher: Matcher,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RuleObject {
    pub(super) parent: Handle,
    pub(super) matcher: Matcher,
    pub(super) rule: Rule,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Tag(u32),
    Counter(Handle),
    Drop,
    Miss,
    Tir(Handle),
    Table(Handle),
    /// The domain and the vport's number.
    Vport(Handle, u16),
}

impl Action {
    fn parent(self) -> Option<Handle> {
        match self {
            Self::Counter(parent)
            | Self::Tir(parent)
            | Self::Table(parent)
            | Self::Vport(parent, _) => Some(parent),
            Self::Tag(_) | Self::Drop | Self::Miss => None,
        }
    }
}

impl Library {
    pub(crate) fn mlx5dv_dr_domain_create(
        &mut self,
        context: Ptr<ibv_context>,
        kind: u32,
    ) -> Result<Handle> {
        let device = self.get(context)?;
        let kind = match kind {
            MLX5DV_DR_DOMAIN_TYPE_NIC_RX => DomainKind::NicRx,
            MLX5DV_DR_DOMAIN_TYPE_NIC_TX => DomainKind::NicTx,
            MLX5DV_DR_DOMAIN_TYPE_FDB => DomainKind::Fdb,
            _ => return Err(Refusal::new(format!("{kind} is no type of domain"))),
        };
        // A physical function can create an FDB domain even in NIC mode.
        let manages_switch = self.machine.board.config.parent_of(device).is_none();
        require!(
            kind != DomainKind::Fdb || manages_switch,
            EOPNOTSUPP,
            "this function does not manage the switch"
        );
        Ok(self.create::<mlx5dv_dr_domain>(Domain { device, kind }, &[context.into()]))
    }

    pub(crate) fn mlx5dv_dr_domain_destroy(&mut self, domain: Ptr<mlx5dv_dr_domain>) -> Result {
        self.destroy_leaf(domain).map(drop)
    }

    pub(crate) fn mlx5dv_dr_domain_sync(
        &mut self,
        domain: Ptr<mlx5dv_dr_domain>,
        flags: u32,
    ) -> Result {
        require!(
            flags < 2 * MLX5DV_DR_DOMAIN_SYNC_FLAGS_MEM,
            EOPNOTSUPP,
            "a flag is unknown"
        );
        self.get(domain).map(drop)
    }

    pub(crate) fn mlx5dv_dr_table_create(
        &mut self,
        parent: Ptr<mlx5dv_dr_domain>,
        level: u32,
    ) -> Result<Handle> {
        let domain = self.get(parent)?;
        let id = if level == 0 {
            Steering::root(domain.device, domain.kind)
        } else {
            self.machine.nic.steering.create_table()
        };
        Ok(self.create::<mlx5dv_dr_table>(
            Table {
                domain,
                parent: parent.into(),
                id,
                level,
            },
            &[parent.into()],
        ))
    }

    pub(crate) fn mlx5dv_dr_table_destroy(&mut self, table: Ptr<mlx5dv_dr_table>) -> Result {
        let table = self.destroy_leaf(table)?;
        if table.level > 0 {
            self.machine.nic.steering.destroy_table(table.id);
        }
        Ok(())
    }

    pub(crate) fn mlx5dv_dr_matcher_create(
        &mut self,
        parent: Ptr<mlx5dv_dr_table>,
        priority: u16,
        criteria: u8,
        mask: Ptr<mlx5dv_flow_match_parameters>,
    ) -> Result<Handle> {
        let (table, mask) = (
            self.get(parent)?,
            Fields::parse(mask.match_bytes()?, criteria)?,
        );
        let matcher = Matcher {
            table: table.id,
            is_root: table.level == 0,
            priority,
            mask,
        };
        mask.check_mask(matcher.is_root)?;
        let config = &self.machine.board.config;
        let takes_rules = config.is_switchdev() && !config.has(Defect::NoSwitchRules);
        require!(
            takes_rules || !matcher.is_root || table.domain.kind != DomainKind::Fdb,
            "the root of the FDB takes no matcher outside switchdev mode"
        );
        Ok(self.create::<mlx5dv_dr_matcher>(
            MatcherObject {
                table,
                parent: parent.into(),
                criteria,
                matcher,
            },
            &[parent.into()],
        ))
    }

    pub(crate) fn mlx5dv_dr_matcher_destroy(&mut self, matcher: Ptr<mlx5dv_dr_matcher>) -> Result {
        self.destroy_leaf(matcher).map(drop)
    }

    pub(crate) fn mlx5dv_dr_rule_create(
        &mut self,
        parent: Ptr<mlx5dv_dr_matcher>,
        value: Ptr<mlx5dv_flow_match_parameters>,
        count: usize,
        actions: Ptr<*mut mlx5dv_dr_action>,
    ) -> Result<Handle> {
        let MatcherObject {
            table,
            criteria,
            matcher,
            ..
        } = self.get(parent)?;
        let value = Fields::parse(value.match_bytes()?, criteria)?;
        let mut parents = vec![parent.into()];
        let (mut tag, mut counter, mut destination) = (None, None, None);
        for &action in actions.elements(count)? {
            require!(
                destination.is_none(),
                EOPNOTSUPP,
                "a rule has one destination, as its last action"
            );
            let action = actions.field(action);
            parents.push(action.into());
            match self.action(action)? {
                Action::Tag(_) if table.domain.kind != DomainKind::NicRx => {
                    return Err(Refusal::new("only a receive rule sets a tag"));
                }
                Action::Tag(value) => tag = Some(value),
                Action::Counter(object) => {
                    let object = self.lookup::<mlx5dv_devx_obj>(object)?;
                    require!(
                        object.device == table.domain.device,
                        "the counter is another device's"
                    );
                    require!(
                        counter.replace(object.counter()?).is_none(),
                        EOPNOTSUPP,
                        "a rule has one counter"
                    );
                }
                action => destination = Some(self.destination(action, table)?),
            }
        }
        let rule = Rule {
            value,
            tag,
            counter,
            destination: destination.ok_or_else(|| Refusal::new("the rule has no destination"))?,
        };
        let goes_first = self.machine.board.jitter.is_some() && self.machine.board.rng.one_in(2);
        self.machine.nic.steering.add(&matcher, &rule, goes_first)?;
        self.machine.pipeline().check_destination(rule.destination);
        Ok(self.create::<mlx5dv_dr_rule>(
            RuleObject {
                parent: parent.into(),
                matcher,
                rule,
            },
            &parents,
        ))
    }

    fn destination(&mut self, action: Action, from: Table) -> Result<Destination> {
        Ok(match action {
            Action::Tir(tir) => {
                let tir = self.lookup::<mlx5dv_devx_obj>(tir)?;
                let domain = Domain {
                    device: tir.device,
                    kind: DomainKind::NicRx,
                };
                require!(
                    from.domain == domain,
                    "a TIR is a destination only in the receive domain of its own device"
                );
                match tir.kind {
                    Kind::QueueTir(rq) => Destination::Queue(rq),
                    Kind::Tir(tir) => Destination::Hashed(tir),
                    _ => return Err(Refusal::new("the destination is no TIR")),
                }
            }
            Action::Table(table) => {
                let table = self.lookup::<mlx5dv_dr_table>(table)?;
                require!(
                    table.parent == from.parent,
                    "the destination table is in another domain"
                );
                require!(
                    table.level > from.level,
                    "the destination table must have a higher level"
                );
                Destination::Table(table.id)
            }
            Action::Vport(domain, vport) => {
                require!(
                    from.level > 0,
                    EOPNOTSUPP,
                    "a root table cannot send to a vport"
                );
                require!(
                    domain == from.parent,
                    "the vport action is of another domain"
                );
                Destination::Vport(vport)
            }
            Action::Miss => Destination::Miss,
            Action::Drop | Action::Tag(_) | Action::Counter(_) => Destination::Drop,
        })
    }

    pub(crate) fn mlx5dv_dr_rule_destroy(&mut self, rule: Ptr<mlx5dv_dr_rule>) -> Result {
        self.destroy_leaf(rule)
            .map(|RuleObject { matcher, rule, .. }| {
                self.machine.nic.steering.remove(&matcher, &rule)
            })
    }

    fn action(&mut self, action: Ptr<mlx5dv_dr_action>) -> Result<Action> {
        match shared::get(action.require()?.into()) {
            Some(Shared::Action(action)) => Ok(action),
            _ => Err(self.bad_handle("mlx5dv_dr_action")),
        }
    }

    fn create_action(&mut self, action: Action) -> Result<Handle> {
        action
            .parent()
            .into_iter()
            .for_each(|parent| self.objects.hold(parent));
        Ok(shared::insert(self.id, Shared::Action(action)))
    }

    pub(crate) fn mlx5dv_dr_action_create_dest_devx_tir(
        &mut self,
        tir: Ptr<mlx5dv_devx_obj>,
    ) -> Result<Handle> {
        require!(
            matches!(self.get(tir)?.kind, Kind::QueueTir(_) | Kind::Tir(_)),
            "the object is no TIR"
        );
        self.create_action(Action::Tir(tir.into()))
    }

    pub(crate) fn mlx5dv_dr_action_create_dest_table(
        &mut self,
        table: Ptr<mlx5dv_dr_table>,
    ) -> Result<Handle> {
        require!(
            self.get(table)?.level > 0,
            EOPNOTSUPP,
            "a root table cannot be a destination"
        );
        self.create_action(Action::Table(table.into()))
    }

    pub(crate) fn mlx5dv_dr_action_create_dest_vport(
        &mut self,
        domain: Ptr<mlx5dv_dr_domain>,
        vport: u32,
    ) -> Result<Handle> {
        require!(
            self.get(domain)?.kind == DomainKind::Fdb,
            EOPNOTSUPP,
            "a vport action needs an FDB domain"
        );
        require!(
            vport != u32::from(VPORT_ECPF) || self.machine.board.config.is_switchdev(),
            EREMOTEIO,
            "the firmware knows no vport {vport:#x} on this side"
        );
        let known = [VPORT_WIRE, VPORT_ECPF]
            .into_iter()
            .find(|&known| u32::from(known) == vport);
        let vport = known.ok_or_else(|| {
            Refusal::new(format!(
                "the simulator's switch has the wire and the Arm, and no vport {vport:#x}"
            ))
        })?;
        self.create_action(Action::Vport(domain.into(), vport))
    }

    pub(crate) fn mlx5dv_dr_action_create_drop(&mut self) -> Result<Handle> {
        self.create_action(Action::Drop)
    }

    pub(crate) fn mlx5dv_dr_action_create_default_miss(&mut self) -> Result<Handle> {
        self.create_action(Action::Miss)
    }

    pub(crate) fn mlx5dv_dr_action_create_flow_counter(
        &mut self,
        counter: Ptr<mlx5dv_devx_obj>,
        index: u32,
    ) -> Result<Handle> {
        self.get(counter)?.counter()?;
        require!(index == 0, "the object holds one counter");
        self.create_action(Action::Counter(counter.into()))
    }

    pub(crate) fn mlx5dv_dr_action_create_tag(&mut self, tag: u32) -> Result<Handle> {
        self.create_action(Action::Tag(tag & 0xff_ffff))
    }

    pub(crate) fn mlx5dv_dr_action_destroy(&mut self, pointer: Ptr<mlx5dv_dr_action>) -> Result {
        let action = self.action(pointer)?;
        if self.objects.is_held(pointer.into()) {
            return Err(self.still_in_use("mlx5dv_dr_action", "mlx5dv_dr_rule"));
        }
        action
            .parent()
            .into_iter()
            .for_each(|parent| self.objects.release(parent));
        shared::remove(pointer.into());
        Ok(())
    }
}
