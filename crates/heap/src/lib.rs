//! The allocator, and the size of its pages. A large state is a great many small objects, and
//! most of the time that goes to it is spent allocating them and finding their pages.
//!
//! Invariant: a process has no huge pages until it asks, since each costs an idle node 2 MiB.

use std::{fs, io, ops::Range};

/// As it starts, it forbids its process huge pages. Children inherit that, even across `exec`.
pub use mimalloc::MiMalloc as Allocator;

/// The allocator reserves its memory in regions of this size or more. Nothing else is as large.
const REGION_BYTES_MIN: usize = 512 << 20;

/// For a process that is about to execute another program, which gets the machine's own setting.
pub fn allow_huge_pages() -> io::Result<()> {
    Ok(rustix::thread::disable_transparent_huge_pages(false)?)
}

/// Gives the kernel what is free, apart from what other threads keep at hand.
pub fn release() {
    mimalloc::collect(true);
}

/// Has the kernel provide this much now, and gives it nothing back from now on. For a benchmark's
/// own processes: on a virtual machine the first touch of a page costs more than the work on it.
pub fn warm_up(bytes: usize) {
    const BLOCK_BYTES: usize = 256 << 10;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    let blocks: Vec<_> = (0..bytes / BLOCK_BYTES).map(|_| vec![1u8; BLOCK_BYTES]).collect();
    std::hint::black_box(blocks);
}

/// Asks for huge pages in what the allocator has reserved so far, at least a GiB.
pub fn use_huge_pages() -> io::Result<()> {
    allow_huge_pages()?;
    for Range { start, end } in regions(&fs::read_to_string("/proc/self/maps")?) {
        // SAFETY: this advice changes neither what is mapped nor what the memory holds.
        #[allow(unsafe_code)]
        let result = unsafe { libc::madvise(start as _, end - start, libc::MADV_HUGEPAGE) };
        if result != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

fn regions(maps: &str) -> impl Iterator<Item = Range<usize>> {
    let anonymous = maps.lines().filter_map(|line| {
        let [range, "rw-p", _, _, "0", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    });
    anonymous.filter(|range| range.len() >= REGION_BYTES_MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static HEAP: Allocator = Allocator;

    #[test]
    fn the_heap_lies_in_a_region_that_is_found_and_has_small_pages_until_asked() {
        let object = Box::new(7u8);
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let address = std::ptr::from_ref(&*object).addr();
        assert!(regions(&maps).any(|region| region.contains(&address)), "{address:x} in {maps}");

        let is_forbidden = || rustix::thread::transparent_huge_pages_are_disabled().unwrap();
        assert!(is_forbidden());
        allow_huge_pages().unwrap();
        assert!(!is_forbidden());
    }
}
