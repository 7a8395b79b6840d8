//! Makes each flush take 2 ms longer, as on a cloud disk. `python_write.py` compiles this file and preloads it.
#![crate_type = "cdylib"]

use std::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
}

fn slowly(name: &CStr, file: c_int) -> c_int {
    const RTLD_NEXT: isize = -1;
    std::thread::sleep(std::time::Duration::from_millis(2));
    // SAFETY: the C library has both functions, with this signature.
    let flush: extern "C" fn(c_int) -> c_int = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, name.as_ptr())) };
    flush(file)
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    slowly(c"fsync", file)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    slowly(c"fdatasync", file)
}
