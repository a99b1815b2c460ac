//! Serves the image to gdb, which then needs no file. It is the only file that gdb can open.

use gdbstub::common::Pid;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::exec_file::ExecFile;
use gdbstub::target::ext::host_io::{
    HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoOpen, HostIoOpenFlags,
    HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps, HostIoResult,
};

use super::target::{Debuggee, copy_from};

const NAME: &[u8] = b"/dpa.elf";

impl ExecFile for Debuggee {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        out: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_from(NAME, offset, length, out))
    }
}

impl HostIo for Debuggee {
    fn support_open(&mut self) -> Option<HostIoOpenOps<'_, Self>> {
        Some(self)
    }

    fn support_pread(&mut self) -> Option<HostIoPreadOps<'_, Self>> {
        Some(self)
    }

    fn support_close(&mut self) -> Option<HostIoCloseOps<'_, Self>> {
        Some(self)
    }
}

impl HostIoOpen for Debuggee {
    fn open(
        &mut self,
        name: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        match name {
            NAME if flags.is_empty() => Ok(0),
            NAME => Err(HostIoError::Errno(HostIoErrno::EROFS)),
            _ => Err(HostIoError::Errno(HostIoErrno::ENOENT)),
        }
    }
}

impl HostIoPread for Debuggee {
    fn pread(
        &mut self,
        _: u32,
        length: usize,
        offset: u64,
        out: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        let image = self.rtos.unstripped_image(self.process);
        Ok(copy_from(image, offset, length, out))
    }
}

impl HostIoClose for Debuggee {
    fn close(&mut self, _: u32) -> HostIoResult<(), Self> {
        Ok(())
    }
}
