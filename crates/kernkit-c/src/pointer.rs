//! C's pointers as Rust's references. `what` names the argument in an error.

use std::{
    ffi::{CStr, c_char},
    fmt::Display,
    mem::MaybeUninit,
    ptr, slice,
};

use crate::error::{Error, require};

/// No list is longer, so a larger count is a mistake, and nothing is read.
const MOST_ITEMS: usize = 1024;

fn check<T>(pointer: *const T, what: impl Display) -> Result<(), Error> {
    require!(!pointer.is_null(), "{what} is null");
    require!(pointer.is_aligned(), "{what} is misaligned");
    Ok(())
}

/// # Safety
/// The pointer is null, or valid for `'a`.
pub(crate) unsafe fn one<'a, T>(pointer: *const T, what: &str) -> Result<&'a T, Error> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    check(pointer, what).map(|()| unsafe { &*pointer })
}

/// # Safety
/// As [`one`], and nothing else uses the place.
pub(crate) unsafe fn place<'a, T>(
    pointer: *mut T,
    what: &str,
) -> Result<&'a mut MaybeUninit<T>, Error> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    check(pointer, what).map(|()| unsafe { &mut *pointer.cast() })
}

/// An empty list may be null.
///
/// # Safety
/// The pointer is null, or valid for `count` items and `'a`.
pub(crate) unsafe fn list<'a, T>(
    pointer: *const T,
    count: usize,
    what: impl Display,
) -> Result<&'a [T], Error> {
    require!(count <= MOST_ITEMS, "{what} has {count} items, but may have {MOST_ITEMS}");
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: it is not null, and the caller vouches for the rest.
    check(pointer, what).map(|()| unsafe { slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// The pointer is null, or ends in a zero and is valid for `'a`.
pub(crate) unsafe fn text<'a>(
    pointer: *const c_char,
    what: impl Display,
) -> Result<&'a str, Error> {
    check(pointer, &what)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Error::Argument(format!("{what} is not UTF-8")))
}

/// Gives C a new object, or null if it cannot be made.
///
/// # Safety
/// As [`place`].
pub(crate) unsafe fn hand_over<T>(
    to: *mut *mut T,
    what: &str,
    make: impl FnOnce() -> Result<T, Error>,
) -> Result<(), Error> {
    // SAFETY: the caller vouches for it.
    let to = unsafe { place(to, what) }?.write(ptr::null_mut());
    make().map(|made| *to = Box::into_raw(made.into()))
}

/// # Safety
/// The pointer is null, or came from [`hand_over`] and is not used again.
pub(crate) unsafe fn destroy<T>(pointer: *mut T) -> Result<(), Error> {
    if !pointer.is_null() {
        // SAFETY: `hand_over` made this box.
        drop(unsafe { Box::from_raw(pointer) });
    }
    Ok(())
}
