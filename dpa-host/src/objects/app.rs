//! An image that libflexio has been given, and the functions registered in it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, fs, io};

use dpa_image::Image;
use flexio_sys::{
    Api, FLEXIO_CURRENT_VERSION, FLEXIO_MAX_NAME_LEN, Padded, flexio_app, flexio_app_attr,
    flexio_func_t,
};

use super::version::Version;
use super::{Calls, Handle, flexio, owned};
use crate::error::require;
use crate::{Chip, Device, Error, Result, lock};

/// The RTOS interface of FlexIO 25.01 and 25.07, for an image that does not name one.
pub(super) const DEFAULT_OS_VERSION: u64 = 0x0301_ffff;
const RPC_ENTRY: &str = "flexio_hw_rpc";

/// What goes to the firmware beside an image. Both are passed through unread.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AppConfig {
    /// A signature over the image's file, which then goes to the card byte for byte. By default
    /// that which came with the image from `dpacc`, if any.
    pub signature: Option<Vec<u8>>,
    /// The process attributes of newer releases, which FlexIO 25.01 ignores. By default the contents
    /// of [`DEFAULT_PROCESS_ATTRIBUTES`](Self::DEFAULT_PROCESS_ATTRIBUTES), if that file exists.
    /// An empty blob is none.
    pub process_attributes: Option<Vec<u8>>,
}

impl AppConfig {
    /// Where the releases that have process attributes install their default.
    pub const DEFAULT_PROCESS_ATTRIBUTES: &str =
        "/opt/mellanox/flexio/lib/dpa-default-process-attributes.bin";

    fn process_attributes(&self) -> Result<Cow<'_, [u8]>> {
        if let Some(blob) = &self.process_attributes {
            return Ok(blob.into());
        }
        let path = Self::DEFAULT_PROCESS_ATTRIBUTES;
        match fs::read(path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::File {
                action: "read",
                path: path.into(),
                cause,
            }),
            installed => Ok(installed.unwrap_or_default().into()),
        }
    }
}

/// An image that libflexio has been given. It needs no device.
#[derive(Clone)]
pub struct App(Arc<Inner>);

struct Inner {
    handle: Handle<flexio_app>,
    /// libflexio keeps a pointer to these.
    _device_versions: Box<[u64]>,
    /// libflexio identifies a function by any unique address, so each gets that of a box.
    keys: Mutex<HashMap<String, Box<u8>>>,
    image: Image,
    config: AppConfig,
    model: u8,
}

thread_local! {
    /// The arguments of the call that this thread is making. Stable Rust cannot read a `va_list`,
    /// but libflexio runs the pack function on the caller's thread.
    static ARGUMENTS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn pack(buffer: *mut c_void, _variadic: *mut c_void) {
    // SAFETY: `with_arguments` stored as many bytes as the function was registered with.
    ARGUMENTS.with_borrow(|bytes| unsafe {
        buffer
            .cast::<u8>()
            .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    });
}

/// Runs `call` with `arguments` ready for [`pack`].
pub(super) fn with_arguments<R>(arguments: Vec<u8>, call: impl FnOnce() -> R) -> R {
    ARGUMENTS.set(arguments);
    let result = call();
    ARGUMENTS.take();
    result
}

/// The library has one list of apps for the whole program, so one lock guards them all.
pub(super) fn app_calls(api: &'static Api) -> Calls {
    static SHARED: OnceLock<Calls> = OnceLock::new();
    let mut calls = SHARED.get_or_init(|| Calls::new(api)).clone();
    calls.api = api;
    calls
}

pub(super) fn c_name(name: &str) -> Result<CString> {
    require!(
        name.len() <= FLEXIO_MAX_NAME_LEN,
        "the name `{name}` is over 256 bytes long"
    );
    CString::new(name).map_err(|_| Error::Invalid(format!("the name {name:?} holds a NUL")))
}

impl App {
    /// Checks `image` and hands it to libflexio, without its debug information.
    pub fn new(api: &'static Api, name: &str, image: &Image) -> Result<Self> {
        Self::with_config(api, name, image, &AppConfig::default())
    }

    /// As [`new`](Self::new), with a signature or process attributes.
    pub fn with_config(
        api: &'static Api,
        name: &str,
        image: &Image,
        config: &AppConfig,
    ) -> Result<Self> {
        Self::for_model(
            api,
            name,
            image,
            config,
            image.chip().unwrap_or_default().model(),
        )
    }

    /// Marks the image for the hardware `model`, and registers that.
    pub(crate) fn for_model(
        api: &'static Api,
        name: &str,
        image: &Image,
        config: &AppConfig,
        model: u8,
    ) -> Result<Self> {
        let chip = Chip::from_model(model.into()).unwrap_or_default();
        let (whole, image) = (image, image.for_chip(chip));
        let report = image.check_for(chip, &[]);
        if !report.passed() {
            let failures: Vec<String> = report
                .errors()
                .map(|problem| problem.message.clone())
                .collect();
            return Err(Error::Rejected(failures.join("; ")));
        }
        let marked = image.marked_for(model);
        let (elf, signature) = match &config.signature {
            Some(signature) => {
                require!(!signature.is_empty(), "the signature is empty");
                (image.bytes().into(), Some(&signature[..]))
            }
            None => (marked.for_card(), image.signature()),
        };
        let (name, process_attributes) = (c_name(name)?, config.process_attributes()?);
        Version::negotiate(api)?;

        let versions = image.versions();
        let device_versions: Box<[u64]> = match &versions.device_libraries[..] {
            [] => [FLEXIO_CURRENT_VERSION].into(),
            listed => listed.into(),
        };
        let mut attr = Padded::new(flexio_app_attr {
            flexio_dev_versions: device_versions.as_ptr(),
            flexio_dev_versions_len_size: device_versions.len(),
            dpa_api_version: versions.os.unwrap_or(DEFAULT_OS_VERSION),
            app_name: name.as_ptr(),
            app_ptr: elf.as_ptr().cast(),
            app_bsize: elf.len(),
            sig_ptr: signature.map_or(std::ptr::null(), |bytes| bytes.as_ptr().cast()),
            sig_bsize: signature.map_or(0, <[u8]>::len),
        });
        if !process_attributes.is_empty() {
            attr.set_process_attributes(&process_attributes);
        }
        let calls = app_calls(api);
        // SAFETY: the library copies everything but the versions, which outlive the handle.
        let handle =
            unsafe { owned!(calls, flexio_app_create(attr.as_mut_ptr(); out), flexio_app_destroy) }
                .map_err(|refusal| {
                    let newest = device_versions.iter().copied().map(Version).max();
                    newest
                        .and_then(|newest| newest.explain_refusal(api))
                        .unwrap_or(refusal)
                })?;
        // SAFETY: the app is live.
        unsafe {
            flexio!(
                calls,
                flexio_app_hw_model_register(handle.as_ptr(), model.into())
            )
        }?;

        let app = Self(Arc::new(Inner {
            handle,
            _device_versions: device_versions,
            keys: Mutex::default(),
            image: whole.clone(),
            config: config.clone(),
            model,
        }));
        // libflexio looks this one up under the address of its own function of the same name.
        if let (Some(_), Some(key)) = (image.symbol(RPC_ENTRY), api.flexio_hw_rpc) {
            app.register(RPC_ENTRY, key as *mut flexio_func_t, 0)?;
        }
        Ok(app)
    }

    /// This app if it is for the device's model, or else one that is.
    pub(super) fn for_device(&self, device: &Device) -> Result<Self> {
        let Inner {
            image,
            config,
            model,
            ..
        } = &*self.0;
        match device.model_for(image) {
            wanted if wanted == *model => Ok(self.clone()),
            wanted => Self::for_model(self.api(), &self.name(), image, config, wanted),
        }
    }

    /// The names of all the apps that this program has given to libflexio.
    pub fn names(api: &'static Api) -> Result<Vec<String>> {
        let calls = app_calls(api);
        let (mut list, mut count) = (std::ptr::null_mut(), 0);
        let _guard = calls.lock();
        let unlocked = Calls::new(api);
        // SAFETY: the list holds `count` apps, and none is destroyed while the lock is held.
        unsafe {
            flexio!(unlocked, flexio_app_get_list(&raw mut list, &raw mut count))?;
            // With no apps the list is null, which the library refuses to free.
            if list.is_null() {
                return Ok(Vec::new());
            }
            let name = |index| CStr::from_ptr((api.flexio_app_get_name)(*list.add(index)));
            let names = (0..count as usize)
                .map(|index| name(index).to_string_lossy().into_owned())
                .collect();
            flexio!(unlocked, flexio_app_list_free(list))?;
            Ok(names)
        }
    }

    /// The name that libflexio has for the app.
    pub fn name(&self) -> String {
        let name = self.0.handle.get(|api| api.flexio_app_get_name);
        // SAFETY: a live app's name is a C string.
        unsafe { CStr::from_ptr(name) }
            .to_string_lossy()
            .into_owned()
    }

    /// The image as it was given, debug information included.
    pub fn image(&self) -> &Image {
        self.0
            .image
            .for_chip(Chip::from_model(self.0.model.into()).unwrap_or_default())
    }

    /// libflexio's copy of the ELF file: what a card gets.
    pub fn elf(&self) -> Result<Vec<u8>> {
        let handle = &self.0.handle;
        let size = handle.get(|api| api.flexio_app_get_elf_size);
        let mut words = vec![0u64; size.div_ceil(8)];
        // SAFETY: the buffer has room for `size` bytes.
        unsafe {
            flexio!(
                handle.calls,
                flexio_app_get_elf(handle.as_ptr(), words.as_mut_ptr(), size)
            )
        }?;
        Ok(zerocopy::IntoBytes::as_bytes(&words[..])[..size].to_vec())
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_app {
        self.0.handle.as_ptr()
    }

    pub(super) fn api(&self) -> &'static Api {
        self.0.handle.calls.api
    }

    /// The key of a function, which is registered on first use.
    pub(super) fn key(&self, symbol: &str, argument_bytes: usize) -> Result<*mut flexio_func_t> {
        let address = |key: &u8| std::ptr::from_ref(key).cast_mut().cast();
        let mut keys = lock(&self.0.keys);
        // The size is part of the name, so that `pack` never gets a buffer of another size.
        let registration = format!("{symbol}/{argument_bytes}");
        if let Some(key) = keys.get(&registration) {
            return Ok(address(key));
        }
        if self.image().symbol(symbol).is_none() {
            let functions = self
                .image()
                .symbols()
                .iter()
                .filter(|s| s.kind == dpa_image::SymbolKind::Function);
            return Err(Error::unknown(
                "function",
                symbol,
                functions.map(|s| &s.name).filter(|n| !n.starts_with('_')),
            ));
        }
        let key = Box::new(0);
        self.register(symbol, address(&key), argument_bytes)?;
        Ok(address(keys.entry(registration).or_insert(key)))
    }

    /// Each function is its own unpack stub: it takes the address of its packed arguments.
    fn register(&self, symbol: &str, key: *mut flexio_func_t, argument_bytes: usize) -> Result<()> {
        let (name, handle) = (c_name(symbol)?, &self.0.handle);
        // SAFETY: the names are copied, and the key is only compared.
        unsafe {
            flexio!(
                handle.calls,
                flexio_func_pup_register(
                    handle.as_ptr(),
                    name.as_ptr(),
                    name.as_ptr(),
                    key,
                    argument_bytes,
                    Some(pack)
                )
            )
        }
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("App").field(&self.name()).finish()
    }
}
