//! The known causes of failure on a card, and what to do about each.

use std::fmt;

/// How a cause can be recognised.
struct Symptoms {
    /// The C functions that it makes fail.
    functions: &'static [&'static str],
    /// The `errno`s that they then give, where that tells it from other causes.
    errnos: &'static [i32],
    /// Parts of what libflexio then prints, in lower case.
    prints: &'static [&'static str],
}

macro_rules! causes {
    ($($name:ident: $summary:literal, $functions:expr, $errnos:expr, $prints:expr, $remedy:literal;)*) => {
        /// A known cause of failure on a card. It prints as a few words.
        ///
        /// libflexio returns only that it failed, so an [`Error`](crate::Error) has every
        /// [cause](crate::Error::causes) that fits. What the library printed can
        /// [narrow that down](Self::named_in).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = concat!("The cause is ", $summary, ".")] $name,)*
        }

        impl Cause {
            const ALL: &[Self] = &[$(Self::$name,)*];

            /// What to do about it.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$name => $remedy,)* }
            }

            fn symptoms(self) -> Symptoms {
                match self {
                    $(Self::$name => Symptoms { functions: $functions, errnos: $errnos, prints: $prints },)*
                }
            }
        }

        impl fmt::Display for Cause {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $summary,)* })
            }
        }
    };
}

const OPEN: &str = "mlx5dv_open_device";
const PROCESS: &str = "flexio_process_create";
const THREAD: &str = "flexio_event_handler_create";

causes! {
    NoDriver: "no RDMA driver", &["ibv_get_device_list"], &[], &[],
        "Load the driver with `modprobe mlx5_ib`. In a container, pass /dev/infiniband in.";
    NoPrivilege: "too little privilege",
        &[OPEN, PROCESS, "flexio_sq_create", "mlx5dv_dr_domain_create", "mlx5dv_dr_rule_create"],
        &[libc::EPERM, libc::EACCES], &["no root permissions"],
        "Run as root. The kernel asks for CAP_NET_RAW and CAP_SYS_RAWIO when the device is opened; whether \
         those two are enough is not known.";
    NoDevx: "a device without DevX", &[OPEN], &[libc::EOPNOTSUPP, libc::EINVAL, libc::EPROTONOSUPPORT], &[],
        "Choose an mlx5 device, under DOCA's kernel driver or another that has DevX.";
    NoDpa: "a function without a DPA", &[PROCESS], &[], &["minimal required dpa objects"],
        "Choose the physical function of a BlueField-3, ConnectX-7 or ConnectX-8. On the host, use the card's Arm cores instead, or set NIC \
         mode with `mlxconfig -d DEVICE set INTERNAL_CPU_OFFLOAD_ENGINE=1` and power cycle.";
    NotPhysicalFunction: "a scalable or virtual function", &[PROCESS], &[], &["0x775dd0"],
        "Only a physical function can own a DPA process. Load on that, and reach other functions from it \
         with `Route::other_device`.";
    Unsigned: "firmware that wants a signature", &[PROCESS], &[], &["0x8f333"],
        "Pass the image's signature (`--signature FILE`), or have the card's owner turn DPA_AUTHENTICATION \
         off. `mlxconfig -d DEVICE query DPA_AUTHENTICATION` shows the setting.";
    OsVersion: "firmware with another RTOS interface", &[PROCESS], &[], &["application os version"],
        "Images are built for the interface of FlexIO 25.01 and 25.07. Install the firmware that comes with \
         your DOCA, 2.10 or later.";
    ForeignImage: "firmware that takes only what dpacc linked", &[PROCESS], &[], &[],
        "If NVIDIA's own samples load, link the program with `cargo xtask build-dpa --link dpacc`, and run \
         the archive that it writes.";
    NoPartition: "a function without execution units", &[THREAD, "flexio_process_call"], &[], &[],
        "On the Arm cores, give this function a partition with `dpaeumgmt partition create`. Only the Arm's \
         own function has one by default.";
    BadAffinity: "a unit or group that the function lacks", &[THREAD], &[], &[],
        "Pin threads only to units of this function's partition, and make a group with `dpaeumgmt` before \
         naming it.";
    FirmwareSkew: "firmware much newer than DOCA", &[PROCESS, "flexio_outbox_create"], &[], &["0x6d0fd5"],
        "Install DOCA and the firmware from one release.";
    NoSymbol: "a function that is stripped or defined twice", &["flexio_func_pup_register"], &[],
        &["failed to find device function"],
        "Keep the image's symbol table, with each entry point in it once. `host-loader inspect` checks that.";
    HeapFull: "a full heap", &["flexio_buf_dev_alloc"], &[], &[],
        "Use fewer threads, or shallower rings or shorter frames, or put packet buffers in host memory. A \
         block is aligned to its size, rounded up to a power of two, so several small ones fit where a \
         large one does not.";
    LockedMemory: "the limit on locked memory", &["ibv_reg_mr"], &[libc::ENOMEM], &[],
        "Raise it with `ulimit -l`, or run as root.";
    NoOnDemandPaging: "a kernel without on-demand paging", &["ibv_reg_dmabuf_mr"], &[libc::EOPNOTSUPP], &[],
        "mlx5 registers a dma-buf only in a kernel that was built with CONFIG_INFINIBAND_ON_DEMAND_PAGING.";
    TooManyReads: "more reads in flight than the device allows", &["rdma_connect", "rdma_accept"], &[libc::EINVAL], &[],
        "Lower the queue pair's read depths. `ibv_devinfo -v` shows the limits, as max_qp_rd_atom and max_qp_init_rd_atom.";
    NoCompression: "firmware without the enhanced layout, if compression is on", &["flexio_cq_create"], &[], &[],
        "Turn CQE compression off, or update the firmware.";
    NotSwitchManager: "a function that does not manage the switch", &["mlx5dv_dr_matcher_create", "mlx5dv_dr_action_create_dest_vport"], &[libc::EINVAL, libc::EREMOTEIO], &[],
        "Only the Arm cores need rules in the switch. Elsewhere, pass `--switch-rules never` or set \
         `PortConfig::switch_rules`.";
    NotEthernet: "an InfiniBand port", &["mlx5dv_dr_domain_create"], &[libc::EOPNOTSUPP], &[],
        "Steering needs Ethernet. Set it with `mlxconfig -d DEVICE set LINK_TYPE_P1=2` and power cycle.";
    Starved: "a call that did not end in time", &[], &[], &["timeout on rpc polling"],
        "A call needs a free execution unit, and must end within six seconds. Let handlers return, or pin \
         them so that a unit stays free.";
    StuckCopy: "a heap copy that the device does not answer", &[], &[], &["no response from device"],
        "The copy will not return. End the program, which ends the device process too.";
}

impl Cause {
    /// The causes that can make `function` fail. libflexio's functions give no `errno`.
    pub(crate) fn of_call(function: &str, errno: Option<i32>) -> Vec<Self> {
        let fits = |cause: &Self| {
            let Symptoms {
                functions, errnos, ..
            } = cause.symptoms();
            functions.contains(&function)
                && errno.is_none_or(|errno| errnos.is_empty() || errnos.contains(&errno))
        };
        Self::ALL.iter().copied().filter(fits).collect()
    }

    /// The cause that libflexio's `output` on standard error identifies, if it identifies one.
    ///
    /// ```
    /// use dpa_host::Cause;
    ///
    /// assert_eq!(Cause::named_in("Status is 0x3, syndrome 0x8F333."), Some(Cause::Unsigned));
    /// assert_eq!(Cause::named_in("Status is 0x3, syndrome 0x1234."), None);
    /// ```
    pub fn named_in(output: &str) -> Option<Self> {
        let output = output.to_lowercase();
        let is_named = |cause: &Self| {
            cause
                .symptoms()
                .prints
                .iter()
                .any(|part| output.contains(part))
        };
        Self::ALL.iter().copied().find(is_named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_in_the_table_exists() {
        for function in Cause::ALL
            .iter()
            .flat_map(|cause| cause.symptoms().functions)
        {
            assert!(
                flexio_sys::describe::FUNCTIONS
                    .iter()
                    .any(|known| known.name == *function),
                "{function}"
            );
        }
    }

    #[test]
    fn an_errno_tells_causes_apart() {
        let of = |errno| Cause::of_call("mlx5dv_dr_domain_create", Some(errno));
        assert_eq!(of(libc::EPERM), [Cause::NoPrivilege]);
        assert_eq!(of(libc::EOPNOTSUPP), [Cause::NotEthernet]);
        assert_eq!(of(libc::EIO), []);
    }
}
