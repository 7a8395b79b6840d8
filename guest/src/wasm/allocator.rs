//! Keeps freed small blocks for the next request of their size, on one list (a `Shelf`) for each size. A hook makes
//! hundreds of requests, and the standard allocator takes a quarter of its time when the host meters it with fuel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

const STEP_BYTES: usize = 16;
const LARGEST_BYTES: usize = 1024;
const ALIGN: usize = 8;
/// A shelf keeps at most this many blocks. The rest go back to the standard allocator, which can use them for any size.
const MAX_KEPT: usize = 64;

struct Shelf {
    /// Each kept block starts with the address of the next.
    first: Cell<*mut u8>,
    kept: Cell<usize>,
}

struct Shelves([Shelf; LARGEST_BYTES / STEP_BYTES]);

// SAFETY: this target has no threads.
unsafe impl Sync for Shelves {}

#[global_allocator]
static SHELVES: Shelves = Shelves([const { Shelf { first: Cell::new(ptr::null_mut()), kept: Cell::new(0) } }; _]);

impl Shelves {
    /// The shelf for a layout, and the layout that all of its blocks really have.
    fn find(&self, layout: Layout) -> Option<(&Shelf, Layout)> {
        let index = layout.size().wrapping_sub(1) / STEP_BYTES;
        let shelf = self.0.get(index).filter(|_| layout.align() <= ALIGN)?;
        Some((shelf, Layout::from_size_align((index + 1) * STEP_BYTES, ALIGN).ok()?))
    }
}

// SAFETY: every block comes from `System` and goes back to it under the layout that `find` gives, which is at least
// as large and as aligned as the one asked for, and has room for an address.
unsafe impl GlobalAlloc for Shelves {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.find(layout) {
            Some((shelf, _)) if shelf.kept.get() > 0 => {
                shelf.kept.set(shelf.kept.get() - 1);
                shelf.first.replace(unsafe { shelf.first.get().cast::<*mut u8>().read() })
            }
            found => unsafe { System.alloc(found.map_or(layout, |(_, real)| real)) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.find(layout) {
            Some((shelf, _)) if shelf.kept.get() < MAX_KEPT => {
                shelf.kept.set(shelf.kept.get() + 1);
                unsafe { block.cast::<*mut u8>().write(shelf.first.replace(block)) }
            }
            found => unsafe { System.dealloc(block, found.map_or(layout, |(_, real)| real)) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let new_layout = unsafe { Layout::from_size_align_unchecked(new_size, layout.align()) };
        match (self.find(layout), self.find(new_layout)) {
            (None, None) => unsafe { System.realloc(block, layout, new_size) },
            (Some((_, old)), Some((_, new))) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(new_layout);
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, layout.size().min(new_size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}
