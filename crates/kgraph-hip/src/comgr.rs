//! Compiling LLVM IR with ROCm's code object manager, by the calls of `amd_comgr.h`.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    ptr,
};

use kgraph::Target;
use kgraph_amdgpu::Module;

use crate::{
    Error,
    library::{call, functions},
};

type Status = c_int;

/// A datum, a set of data or the settings of an action.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Handle(u64);

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Kind {
    Log = 5,
    /// It may also be IR as text.
    Bitcode = 6,
    Executable = 8,
}

/// Code generation alone, as `llc` does it.
const OPTIONS: [&CStr; 3] = [c"-O3", c"-Xclang", c"-disable-llvm-passes"];

functions! {
    Comgr in ["libamd_comgr.so", "libamd_comgr.so.3", "libamd_comgr.so.2"];
    fn amd_comgr_get_version(major: *mut usize, minor: *mut usize);
    fn amd_comgr_create_data(kind: Kind, data: *mut Handle) -> Status;
    fn amd_comgr_release_data(data: Handle) -> Status;
    fn amd_comgr_set_data(data: Handle, size: usize, bytes: *const u8) -> Status;
    fn amd_comgr_set_data_name(data: Handle, name: *const c_char) -> Status;
    fn amd_comgr_get_data(data: Handle, size: *mut usize, bytes: *mut u8) -> Status;
    fn amd_comgr_create_data_set(set: *mut Handle) -> Status;
    fn amd_comgr_destroy_data_set(set: Handle) -> Status;
    fn amd_comgr_data_set_add(set: Handle, data: Handle) -> Status;
    fn amd_comgr_action_data_get_data(set: Handle, kind: Kind, index: usize, data: *mut Handle) -> Status;
    fn amd_comgr_create_action_info(info: *mut Handle) -> Status;
    fn amd_comgr_destroy_action_info(info: Handle) -> Status;
    fn amd_comgr_action_info_set_isa_name(info: Handle, name: *const c_char) -> Status;
    fn amd_comgr_action_info_set_option_list(info: Handle, options: *const *const c_char, count: usize) -> Status;
    fn amd_comgr_action_info_set_logging(info: Handle, logging: bool) -> Status;
    fn amd_comgr_do_action(action: c_int, info: Handle, input: Handle, result: Handle) -> Status;
}

/// A handle, with the function that releases it.
struct Owned(Handle, unsafe extern "C" fn(Handle) -> Status);

impl Owned {
    fn new(
        release: unsafe extern "C" fn(Handle) -> Status,
        create: impl FnOnce(*mut Handle) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut handle = Handle(0);
        create(&mut handle).map(|()| Self(handle, release))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: releases what was created, once.
        unsafe { self.1(self.0) };
    }
}

/// The code object of IR that was printed for `target`. It needs comgr, but no GPU.
pub fn compile(ir: &Module, target: &Target) -> Result<Vec<u8>, Error> {
    let comgr = Comgr::get()?;
    let [generate, link] = comgr.actions();
    let object = comgr.act(generate, target, &OPTIONS, &comgr.source(&ir.text)?)?;
    comgr.read(&comgr.act(link, target, &[], &object)?, Kind::Executable)
}

impl Comgr {
    fn check(&self, call: &'static str, status: Status) -> Result<(), Error> {
        let code = match status {
            0 => return Ok(()),
            2 => "invalid argument",
            3 => "out of resources",
            _ => "error",
        };
        Err(Error::Call { call, code: code.into() })
    }

    /// `CODEGEN_BC_TO_RELOCATABLE` and `LINK_RELOCATABLE_TO_EXECUTABLE`, which version 3 renumbered.
    fn actions(&self) -> [c_int; 2] {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: writes two locals.
        unsafe { (self.amd_comgr_get_version)(&mut major, &mut minor) };
        if major < 3 { [6, 9] } else { [4, 7] }
    }

    fn new_set(&self) -> Result<Owned, Error> {
        // SAFETY: writes one handle.
        Owned::new(self.amd_comgr_destroy_data_set, |set| unsafe {
            call!(self, amd_comgr_create_data_set(set))
        })
    }

    fn source(&self, text: &str) -> Result<Owned, Error> {
        let set = self.new_set()?;
        // SAFETY: the handles exist, comgr copies the text and the name, and the set shares the datum.
        unsafe {
            let data = Owned::new(self.amd_comgr_release_data, |data| {
                call!(self, amd_comgr_create_data(Kind::Bitcode, data))
            })?;
            call!(self, amd_comgr_set_data(data.0, text.len(), text.as_ptr()))?;
            call!(self, amd_comgr_set_data_name(data.0, c"kernel.ll".as_ptr()))?;
            call!(self, amd_comgr_data_set_add(set.0, data.0))?;
        }
        Ok(set)
    }

    fn act(
        &self,
        action: c_int,
        target: &Target,
        options: &[&CStr],
        input: &Owned,
    ) -> Result<Owned, Error> {
        let isa = CString::new(format!("amdgcn-amd-amdhsa--{}", target.name)).unwrap_or_default();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let result = self.new_set()?;
        // SAFETY: the handles exist, and comgr copies the texts, which end in zeros.
        let outcome = unsafe {
            let info = Owned::new(self.amd_comgr_destroy_action_info, |info| {
                call!(self, amd_comgr_create_action_info(info))
            })?;
            call!(self, amd_comgr_action_info_set_isa_name(info.0, isa.as_ptr()))
                .map_err(|_| Error::UnknownTarget(target.name))?;
            call!(
                self,
                amd_comgr_action_info_set_option_list(info.0, options.as_ptr(), options.len())
            )?;
            call!(self, amd_comgr_action_info_set_logging(info.0, true))?;
            call!(self, amd_comgr_do_action(action, info.0, input.0, result.0))
        };
        match outcome {
            Ok(()) => Ok(result),
            Err(error) => Err(self
                .read(&result, Kind::Log)
                .map_or(error, |log| Error::Compile(String::from_utf8_lossy(&log).trim().into()))),
        }
    }

    /// The set's first datum of a kind.
    fn read(&self, set: &Owned, kind: Kind) -> Result<Vec<u8>, Error> {
        let mut size = 0;
        // SAFETY: the handles exist. Without a buffer the call gives the size, and with one it
        // copies so many bytes.
        unsafe {
            let data = Owned::new(self.amd_comgr_release_data, |data| {
                call!(self, amd_comgr_action_data_get_data(set.0, kind, 0, data))
            })?;
            call!(self, amd_comgr_get_data(data.0, &mut size, ptr::null_mut()))?;
            let mut bytes = vec![0; size];
            call!(self, amd_comgr_get_data(data.0, &mut size, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }
}
