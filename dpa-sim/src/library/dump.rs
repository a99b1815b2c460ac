//! Dumps of steering objects.
//!
//! As in rdma-core, a dump has one line each for the object, its ancestors and its descendants, and
//! leaves out the matchers and rules of a root table. A line is a record type and fields, separated
//! by commas. The fields are the simulator's own and are human-readable, whereas a card's are
//! hardware entries in hexadecimal.

use flexio_sys::*;

use super::Ptr;
use super::{Handle, Library};
use crate::nic::{Destination, DomainKind};
use crate::refusal::Result;

/// The type of record for a domain. Each level below adds 100.
const DOMAIN: usize = 3000;

#[derive(Clone, Copy)]
enum Level {
    Domain,
    Table,
    Matcher,
    Rule,
}

impl Library {
    /// An object's line, and its parent.
    fn dump_line(
        &mut self,
        level: Level,
        handle: Handle,
    ) -> Result<(String, Option<(Level, Handle)>)> {
        let mut is_left_out = false;
        let (fields, parent) = match level {
            Level::Domain => {
                let domain = self.lookup::<mlx5dv_dr_domain>(handle)?;
                let kind = match domain.kind {
                    DomainKind::NicRx => "NIC_RX",
                    DomainKind::NicTx => "NIC_TX",
                    DomainKind::Fdb => "FDB",
                };
                (
                    format!(
                        "domain,{kind},{}",
                        self.device_names[domain.device].to_string_lossy()
                    ),
                    None,
                )
            }
            Level::Table => {
                let table = self.lookup::<mlx5dv_dr_table>(handle)?;
                (
                    format!("table,level {}", table.level),
                    Some((Level::Domain, table.parent)),
                )
            }
            Level::Matcher => {
                let object = self.lookup::<mlx5dv_dr_matcher>(handle)?;
                let (priority, mask) = (object.matcher.priority, object.matcher.mask);
                is_left_out = object.matcher.is_root;
                (
                    format!("matcher,priority {priority},{}", mask.display_masked(&mask)),
                    Some((Level::Table, object.parent)),
                )
            }
            Level::Rule => {
                let object = self.lookup::<mlx5dv_dr_rule>(handle)?;
                let tag = object
                    .rule
                    .tag
                    .map(|tag| format!("tag {tag:#x},"))
                    .unwrap_or_default();
                let destination = match object.rule.destination {
                    Destination::Queue(rq) => format!("RQ {:#x}", self.machine.nic.rqs[rq].number),
                    Destination::Table(_) => "next table".to_owned(),
                    Destination::Vport(vport) => format!("vport {vport:#x}"),
                    Destination::Drop => "drop".to_owned(),
                    Destination::Hashed(_) => "RSS".to_owned(),
                    Destination::Miss => "default miss".to_owned(),
                };
                let value = object.rule.value.display_masked(&object.matcher.mask);
                is_left_out = object.matcher.is_root;
                (
                    format!("rule,{value},{tag}{destination}"),
                    Some((Level::Matcher, object.parent)),
                )
            }
        };
        let line = (!is_left_out).then(|| format!("{},{fields}\n", DOMAIN + 100 * level as usize));
        Ok((line.unwrap_or_default(), parent))
    }

    fn dump_below(&mut self, level: Level, handle: Handle, text: &mut String) -> Result {
        let (below, children) = match level {
            Level::Domain => (
                Level::Table,
                self.objects.children::<mlx5dv_dr_table>(handle),
            ),
            Level::Table => (
                Level::Matcher,
                self.objects.children::<mlx5dv_dr_matcher>(handle),
            ),
            Level::Matcher => (Level::Rule, self.objects.children::<mlx5dv_dr_rule>(handle)),
            Level::Rule => return Ok(()),
        };
        for child in children {
            *text += &self.dump_line(below, child)?.0;
            self.dump_below(below, child, text)?;
        }
        Ok(())
    }

    fn dump(&mut self, file: Ptr<libc::FILE>, level: Level, handle: Handle) -> Result {
        let mut text = String::new();
        let mut next = Some((level, handle));
        while let Some((level, handle)) = next {
            let (line, parent) = self.dump_line(level, handle)?;
            text.insert_str(0, &line);
            next = parent;
        }
        self.dump_below(level, handle, &mut text)?;
        file.print(&text)
    }

    pub(crate) fn mlx5dv_dump_dr_domain(
        &mut self,
        file: Ptr<libc::FILE>,
        domain: Ptr<mlx5dv_dr_domain>,
    ) -> Result {
        self.dump(file, Level::Domain, domain.into())
    }

    pub(crate) fn mlx5dv_dump_dr_table(
        &mut self,
        file: Ptr<libc::FILE>,
        table: Ptr<mlx5dv_dr_table>,
    ) -> Result {
        self.dump(file, Level::Table, table.into())
    }

    pub(crate) fn mlx5dv_dump_dr_matcher(
        &mut self,
        file: Ptr<libc::FILE>,
        matcher: Ptr<mlx5dv_dr_matcher>,
    ) -> Result {
        self.dump(file, Level::Matcher, matcher.into())
    }

    pub(crate) fn mlx5dv_dump_dr_rule(
        &mut self,
        file: Ptr<libc::FILE>,
        rule: Ptr<mlx5dv_dr_rule>,
    ) -> Result {
        self.dump(file, Level::Rule, rule.into())
    }
}
