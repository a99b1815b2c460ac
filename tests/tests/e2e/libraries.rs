//! Other releases of libflexio and rdma-core: the simulator's table, with some functions replaced.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::IntoRawFd;

use dpa_host::{
    Affinity, Api, App, AppConfig, Device, DevxUar, ExportSizes, Image, LinkLayer, Resources,
    Version,
};
use dpa_sim::{Config, Simulator};
use dpa_tests::image;
use flexio_sys::*;

fn release(version: u64) -> Simulator {
    let mut config = Config::default();
    config.library_version = version;
    Simulator::new(config).unwrap()
}

pub(crate) fn changed(sim: &Simulator, change: impl FnOnce(&mut Api)) -> &'static Api {
    // SAFETY: the table is plain pointers, and each caller puts in functions that behave as C's do.
    let mut api = unsafe { std::ptr::read(sim.api()) };
    change(&mut api);
    Box::leak(Box::new(api))
}

fn refusal(sim: &Simulator, image: &Image) -> String {
    let error = App::new(sim.api(), "app", image).unwrap_err();
    assert!(sim.live().is_empty());
    error.to_string()
}

#[test]
fn any_later_library_is_used_as_the_oldest() {
    for (version, name) in [
        (0x1901_0000, "25.01"),
        (0x1907_0000, "25.07"),
        (0x1a04_0000, "26.04"),
    ] {
        let sim = release(version);
        assert_eq!(Version::of_library(sim.api()).unwrap().to_string(), name);
        assert_eq!(Version::negotiate(sim.api()).unwrap(), Version::OLDEST);
    }
}

#[test]
fn a_libibverbs_without_dma_buf_refuses_only_that() {
    use dpa_host::rdma::{Access, DmaBufRegion, HostRegion};

    let sim = Simulator::default();
    let api = changed(&sim, |api| api.ibv_reg_dmabuf_mr = None);
    let device = Device::open(api, sim.device_name()).unwrap();
    let program = dpa_host::Program::load(&device, &image("dma_buf")).unwrap();
    HostRegion::<u8>::zeroed(&program, 64, Access::ALL).unwrap();
    let memory = dpa_host::DmaBuf::new(tempfile::tempfile().unwrap(), 0, 64).unwrap();
    assert_eq!(
        DmaBufRegion::<u8>::new(&program, &memory, Access::ALL)
            .unwrap_err()
            .to_string(),
        "the installed library has no ibv_reg_dmabuf_mr, which needs rdma-core 34 or later"
    );
}

#[test]
fn an_older_library_is_refused_with_both_versions() {
    let message = refusal(&release(0x180a_0000), &image("reflector"));
    assert_eq!(
        message,
        "libflexio is 24.10, and FlexIO 25.01 (DOCA 2.10) or later is needed"
    );
}

#[test]
fn a_newer_image_is_refused_with_both_versions() {
    let old = image("reflector");
    let mut bytes = old.bytes().to_vec();
    let at =
        old.section(".flexio_dev_ver").unwrap().data.as_ptr().addr() - old.bytes().as_ptr().addr();
    bytes[at..at + 8].copy_from_slice(&0x1a01_0000_u64.to_le_bytes());
    let newer = Image::parse(bytes).unwrap();
    assert!(
        refusal(&release(0x1907_0000), &newer)
            .contains("built for FlexIO 26.01, and libflexio is 25.07")
    );
    App::new(release(0x1a01_0000).api(), "app", &newer).unwrap();
}

#[test]
fn a_version_that_other_code_has_set_serves_unless_it_is_older() {
    let preset = |version| {
        let sim = release(0x1a04_0000);
        // SAFETY: the call takes only a number.
        assert_eq!(unsafe { (sim.api().flexio_version_set)(version) }, 0);
        sim
    };
    let sim = preset(0x1904_0000);
    assert_eq!(Version::negotiate(sim.api()).unwrap(), Version::new(25, 4));
    App::new(sim.api(), "app", &image("reflector")).unwrap();
    let message = refusal(&preset(0x180a_0000), &image("reflector"));
    assert!(
        message.contains("libflexio is 26.04") && message.contains("set an older one"),
        "{message}"
    );
}

#[test]
fn a_signature_and_process_attributes_arrive_untouched() {
    thread_local! {
        static SEEN: RefCell<[Vec<u8>; 3]> = RefCell::default();
    }
    /// Reads the image, the signature and the attributes at the offsets that FlexIO 26.04 does.
    unsafe extern "C" fn app_create(attr: *mut flexio_app_attr, _: *mut *mut flexio_app) -> c_int {
        // SAFETY: the struct is padded, and each of these is a pointer and a size.
        let blob = |offset| match unsafe { attr.byte_add(offset).cast::<[usize; 2]>().read() } {
            [_, 0] => Vec::new(),
            [address, len] => {
                // SAFETY: the caller keeps the bytes during the call.
                unsafe { std::slice::from_raw_parts(address as *const u8, len) }.to_vec()
            }
        };
        // The refusal is followed by a probe for the library's version.
        SEEN.with_borrow_mut(|seen| {
            if seen[0].is_empty() {
                *seen = [32, 48, 64].map(blob);
            }
        });
        -1
    }
    let (sim, image) = (Simulator::default(), image("reflector"));
    let api = changed(&sim, |api| api.flexio_app_create = app_create);
    let seen = |config: &AppConfig| {
        App::with_config(api, "app", &image, config).unwrap_err();
        SEEN.take()
    };
    let mut config = AppConfig::default();
    config.process_attributes = Some(Vec::new());
    assert!(seen(&config) == [image.for_card().to_vec(), vec![], vec![]]);
    (config.signature, config.process_attributes) = (Some(vec![0, 1, 2]), Some(vec![9; 1016]));
    assert!(seen(&config) == [image.bytes().to_vec(), vec![0, 1, 2], vec![9; 1016]]);
}

thread_local! {
    /// How many objects the replaced functions have made and not destroyed.
    static LIVE: Cell<i32> = const { Cell::new(0) };
}

#[test]
fn a_resources_file_gives_affinities_where_the_library_reads_it() {
    type Object = *mut flexio_resources;
    unsafe extern "C" fn create(
        key: *const c_char,
        yaml: *const c_void,
        size: usize,
        out: *mut Object,
    ) -> c_int {
        // SAFETY: these are the function's terms.
        unsafe {
            if CStr::from_ptr(key).to_bytes() != std::slice::from_raw_parts(yaml.cast::<u8>(), size)
            {
                return -1;
            }
            out.write(std::ptr::dangling_mut());
        }
        LIVE.set(LIVE.get() + 1);
        0
    }
    extern "C" fn destroy(_: Object) -> c_int {
        LIVE.set(LIVE.get() - 1);
        0
    }
    extern "C" fn name(_: Object) -> *const c_char {
        c"echo".as_ptr()
    }
    extern "C" fn numbers(_: Object) -> *const u32 {
        [4, 5].as_ptr()
    }
    extern "C" fn count<const N: c_int>(_: Object) -> c_int {
        N
    }

    let sim = Simulator::default();
    let with_groups = |groups| {
        changed(&sim, |api| {
            api.flexio_resources_create = Some(create);
            api.flexio_resources_destroy = Some(destroy);
            api.flexio_resources_get_app_name = Some(name);
            api.flexio_resources_get_eus = Some(numbers);
            api.flexio_resources_get_eus_num = Some(count::<2>);
            api.flexio_resources_get_eugs = Some(numbers);
            api.flexio_resources_get_eugs_num = Some(groups);
        })
    };
    let resources = Resources::parse(with_groups(count::<1>), "echo", b"echo").unwrap();
    assert_eq!(resources.app_name, "echo");
    assert!(
        resources
            .affinities()
            .eq([Affinity::Unit(4), Affinity::Unit(5), Affinity::Group(4)])
    );

    let error = |api, key| Resources::parse(api, key, b"echo").unwrap_err().to_string();
    assert!(error(with_groups(count::<1>), "other").starts_with("flexio_resources_create failed"));
    assert!(
        error(with_groups(count::<-1>), "echo").starts_with("flexio_resources_get_eugs failed")
    );
    assert!(
        error(
            changed(&sim, |api| api.flexio_resources_create = None),
            "echo"
        )
        .contains("later than 25.01")
    );
    assert_eq!(LIVE.get(), 0);
}

#[test]
fn a_uar_is_exported_as_an_owned_descriptor_where_rdma_core_can() {
    /// As rdma-core 44, which has no dedicated pages.
    extern "C" fn allocate(_: *mut ibv_context, kind: u32) -> *mut mlx5dv_devx_uar {
        if kind != MLX5DV_UAR_ALLOC_TYPE_NC {
            // SAFETY: this is the thread's own `errno`.
            unsafe { libc::__errno_location().write(libc::EOPNOTSUPP) };
            return std::ptr::null_mut();
        }
        LIVE.set(LIVE.get() + 1);
        Box::into_raw(Box::new(mlx5dv_devx_uar {
            page_id: 7,
            ..Default::default()
        }))
    }
    unsafe extern "C" fn free(uar: *mut mlx5dv_devx_uar) {
        LIVE.set(LIVE.get() - 1);
        // SAFETY: `allocate` made it.
        drop(unsafe { Box::from_raw(uar) });
    }
    extern "C" fn export(_: *mut mlx5dv_devx_uar) -> c_int {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"page").unwrap();
        reader.into_raw_fd()
    }

    let sim = Simulator::default();
    let uar = |export| {
        let api = changed(&sim, |api| {
            (api.mlx5dv_devx_alloc_uar, api.mlx5dv_devx_free_uar) = (allocate, free);
            api.mlx5dv_devx_uar_export_dmabuf_fd = export;
        });
        DevxUar::new(&Device::open(api, sim.device_name()).unwrap()).unwrap()
    };
    assert_eq!(uar(None).page_id(), 7);
    assert!(
        uar(None)
            .export_dmabuf()
            .unwrap_err()
            .to_string()
            .contains("rdma-core 62")
    );
    let (descriptor, mut contents) = (uar(Some(export)).export_dmabuf().unwrap(), [0; 4]);
    File::from(descriptor).read_exact(&mut contents).unwrap();
    assert_eq!(
        (&contents, LIVE.get(), sim.live().is_empty()),
        (b"page", 0, true)
    );
}

#[test]
fn export_sizes_come_from_the_library_or_name_the_release_needed() {
    unsafe extern "C" fn sizes(out: *mut mlx5dv_export_sizes, size: usize) {
        // SAFETY: the struct is three words.
        unsafe { out.cast::<[u32; 3]>().write([1, 2, size as u32]) }
    }
    let sim = Simulator::default();
    let query =
        |function| ExportSizes::query(changed(&sim, |api| api._mlx5dv_get_export_sizes = function));
    let found = query(Some(sizes)).unwrap();
    assert_eq!([found.var, found.devx_umem, found.devx_object], [1, 2, 12]);
    assert!(
        query(None)
            .unwrap_err()
            .to_string()
            .contains("rdma-core 63")
    );
}

#[test]
fn a_device_tells_its_link_and_its_address() {
    let mut config = Config::default();
    config.max_frame = 1514;
    let sim = Simulator::new(config).unwrap();
    let device = Device::open(sim.api(), sim.device_name()).unwrap();
    let link = device.link().unwrap();
    assert_eq!(
        (link.layer, link.is_active, link.rdma_mtu),
        (LinkLayer::Ethernet, true, 1024)
    );
    let scalable = Device::open(sim.api(), &device.scalable_functions().unwrap()[0]).unwrap();
    assert_eq!(
        [device, scalable].map(|it| it.mac().unwrap()),
        [None, Some(sim.mac(0))]
    );
}
