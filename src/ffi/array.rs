//! nginx's arrays.

use ngx::ffi::ngx_array_t;

/// Whether it is `NGX_CONF_UNSET_PTR`.
pub fn is_unset(array: *const ngx_array_t) -> bool {
    array.addr() == usize::MAX
}

/// # Safety
/// `array` is null, unset, or an array whose elements each start with a `T`.
pub unsafe fn elements<'a, T: 'a>(array: *const ngx_array_t) -> impl Iterator<Item = &'a T> {
    // SAFETY: by the caller's promise.
    unsafe {
        let array = if is_unset(array) { None } else { array.as_ref().copied() };
        array
            .into_iter()
            .flat_map(|it| (0..it.nelts).map(move |at| &*it.elts.byte_add(at * it.size).cast()))
    }
}
