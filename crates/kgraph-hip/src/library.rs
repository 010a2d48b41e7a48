//! Loading ROCm's libraries.

use std::{env, error::Error as _, path::PathBuf};

use libloading::Library;

use crate::Error;

/// The first of `names` that loads: from `ROCM_PATH` if that is set, and otherwise from the library
/// path or from ROCm's usual folder.
pub(crate) fn open(names: &[&str]) -> Result<Library, Error> {
    let folders = match env::var_os("ROCM_PATH") {
        Some(root) => vec![PathBuf::from(root).join("lib")],
        None => vec![PathBuf::new(), "/opt/rocm/lib".into()],
    };
    let mut first_failure = None;
    for path in folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))) {
        // SAFETY: ROCm's libraries may be loaded at any time, and are never unloaded.
        match unsafe { Library::new(path) } {
            Ok(library) => return Ok(library),
            Err(error) => _ = first_failure.get_or_insert(error),
        }
    }
    Err(first_failure.map_or(Error::NoRocm(String::new()), unusable))
}

pub(crate) fn unusable(error: libloading::Error) -> Error {
    Error::NoRocm(error.source().unwrap_or(&error).to_string())
}

/// A struct of a library's functions, with `get`, which loads them once.
macro_rules! functions {
    ($api:ident in $files:expr; $(fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct $api {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter: $type),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        impl $api {
            pub(crate) fn get() -> Result<&'static Self, $crate::Error> {
                static LOADED: std::sync::LazyLock<Result<$api, $crate::Error>> =
                    std::sync::LazyLock::new(|| {
                        let library = $crate::library::open(&$files)?;
                        Ok($api {
                            // SAFETY: the types are the header's, and the library stays loaded.
                            $($name: *unsafe { library.get(stringify!($name)) }
                                .map_err($crate::library::unusable)?,)*
                            _library: library,
                        })
                    });
                LOADED.as_ref().map_err(Clone::clone)
            }
        }
    };
}
pub(crate) use functions;

/// Calls a function of an API that has `check`, inside the caller's `unsafe` block, and names the
/// call in any error.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(crate) use call;
