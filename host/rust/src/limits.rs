//! The limits that `ulimit` has put on this process. Each is nothing if there is none.

/// `ulimit -v`
pub(crate) fn address_space_bytes() -> Option<u64> {
    #[cfg(unix)]
    // SAFETY: `getrlimit` fills in the struct that it is given.
    return soft(|limit| unsafe { libc::getrlimit(libc::RLIMIT_AS, limit) });
    #[cfg(not(unix))]
    None
}

/// `ulimit -f`
pub(crate) fn file_bytes() -> Option<u64> {
    #[cfg(unix)]
    // SAFETY: as above.
    return soft(|limit| unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, limit) });
    #[cfg(not(unix))]
    None
}

/// To follow an error from writing a file, which seldom names this cause.
pub(crate) fn file_size_hint() -> String {
    file_bytes().map_or_else(String::new, |bytes| format!("; `ulimit -f` keeps this process's files to {bytes} bytes"))
}

#[cfg(unix)]
fn soft(get: impl FnOnce(&mut libc::rlimit) -> libc::c_int) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    #[allow(clippy::unnecessary_cast, reason = "the type is narrower on some systems")]
    (get(&mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as u64)
}
