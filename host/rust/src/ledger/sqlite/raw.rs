//! What SQL does not show of a database. It is read through SQLite's own handle, since closing a descriptor of ours
//! would drop the process's locks. https://sqlite.org/walformat.html gives the layout.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rusqlite::{Connection, ffi};

use super::schema::Fault;

/// The size of the first region of the `-shm` file.
pub(super) const INDEX_BYTES: c_int = 32 << 10;

/// The start of the database file, whatever the write-ahead log holds.
pub(super) type Header = [u8; 100];

/// Where the write-ahead log stands, for all the processes that share it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Index {
    /// Changes each time that the log starts again from its beginning.
    salt: u32,
    frames: u32,
    /// A checkpoint sets this before it writes to the database, and `copied` afterwards.
    to_copy: u32,
    copied: u32,
}

impl Index {
    /// The connection must have read from its database in WAL mode.
    pub(super) fn read(connection: &Connection) -> Result<Self, Fault> {
        let mut region = std::ptr::null_mut();
        // SAFETY: the region is mapped already, so this only gives its address.
        with_file(connection, |file, methods| Some(unsafe { methods.xShmMap?(file, 0, INDEX_BYTES, 0, &mut region) }))?;
        // SAFETY: it is aligned to a page and stays mapped while the connection is open. Others change it, hence atomics.
        let words = unsafe { region.cast::<[AtomicU32; 33]>().as_ref() };
        let words = words.ok_or(Fault::Disturbed("its `-shm` file was emptied"))?;
        let [frames, salt, copied, to_copy] = [&words[4], &words[8], &words[24], &words[32]].map(|it| it.load(SeqCst));
        Ok(Self { salt, frames, to_copy, copied })
    }

    pub(super) fn may_have_checkpointed_since(self, earlier: Self) -> bool {
        earlier.to_copy != earlier.copied || (self.salt, self.to_copy) != (earlier.salt, earlier.to_copy)
    }

    /// Each frame holds a page, and none of those is smaller than 512 bytes.
    pub(super) fn least_wal_bytes(self) -> u64 {
        u64::from(self.frames) * 512
    }
}

pub(super) fn header(connection: &Connection) -> Result<Header, Fault> {
    let mut header: Header = [0; _];
    let (start, length) = (header.as_mut_ptr().cast(), size_of::<Header>() as c_int);
    // SAFETY: the buffer has that length.
    let read = with_file(connection, |file, methods| Some(unsafe { methods.xRead?(file, start, length, 0) }));
    read.map(|()| header)
}

fn with_file(
    connection: &Connection,
    call: impl FnOnce(*mut ffi::sqlite3_file, &ffi::sqlite3_io_methods) -> Option<c_int>,
) -> Result<(), Fault> {
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    // SAFETY: this opcode stores a pointer to the connection's own file, which lives as long as the connection does.
    let methods = unsafe {
        let answer = (&raw mut file).cast();
        ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, answer);
        file.as_ref().and_then(|file| file.pMethods.as_ref())
    };
    match methods.and_then(|methods| call(file, methods)).unwrap_or(ffi::SQLITE_MISUSE) {
        // A short read fills the rest with zeros.
        ffi::SQLITE_OK | ffi::SQLITE_IOERR_SHORT_READ => Ok(()),
        code => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into()),
    }
}
