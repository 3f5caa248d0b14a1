//! A `loom` model of the lease.
//!
//! loom cannot watch mapped memory. So each term has a stand-in cell, which is
//! touched whenever the real buffers hand out that term's address.

use std::sync::Arc;

use loom::cell::UnsafeCell;

use super::TermBuffers;

struct Watch {
    base: usize,
    term_length: usize,
    terms: [UnsafeCell<()>; 3],
}

// SAFETY: the cells hold nothing; loom only notes who touches them, and when.
unsafe impl Sync for Watch {}

impl Watch {
    fn cell(&self, bytes: &[u8]) -> &UnsafeCell<()> {
        &self.terms[(bytes.as_ptr().addr() - self.base) / self.term_length % 3]
    }

    /// Fills the next term with `value`, if the buffers have room for it.
    fn append(&self, buffers: &mut TermBuffers, value: u8) -> bool {
        let end = buffers.end();
        let Some(bytes) = buffers.slice_mut(end, self.term_length) else {
            return false;
        };
        self.cell(bytes).with_mut(|_| bytes.fill(value));
        buffers.publish(end + self.term_length as u64);
        true
    }
}

/// Lends full buffers to a reader while the owner tries to `free` their first
/// term and write over it.
fn race_a_reader(free: fn(&mut TermBuffers)) {
    loom::model(move || {
        let term_length = rustix::param::page_size();
        let mut buffers = TermBuffers::anonymous(term_length, term_length).unwrap();
        buffers.reset(1, 0);
        let watch = Arc::new(Watch {
            base: buffers.slice(0, 1).as_ptr().addr(),
            term_length,
            terms: [(); 3].map(UnsafeCell::new),
        });
        while watch.append(&mut buffers, 1) {}

        let (lease, seen) = (buffers.lend().unwrap(), Arc::clone(&watch));
        let reader = loom::thread::spawn(move || {
            let bytes = lease.slice(lease.start());
            seen.cell(bytes).with(|_| assert_eq!(bytes[0], 1));
        });
        free(&mut buffers);
        watch.append(&mut buffers, 2);

        reader.join().unwrap();
        free(&mut buffers);
        assert!(watch.append(&mut buffers, 3));
    });
}

#[test]
fn a_release_frees_no_byte_that_is_being_read() {
    race_a_reader(|buffers| buffers.release(buffers.end()));
}

#[test]
fn a_rewind_frees_no_byte_that_is_being_read() {
    race_a_reader(|buffers| _ = buffers.rewind(0));
}

#[test]
fn a_reset_frees_no_byte_that_is_being_read() {
    race_a_reader(|buffers| _ = buffers.reset(2, 0));
}
