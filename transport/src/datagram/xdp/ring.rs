//! One of the four rings that an XDP socket shares with the kernel. We only ever
//! push to a given ring, or only pop from it.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::net::xdp::XdpRingOffset;
use zerocopy::FromBytes;

pub(super) struct Ring<T> {
    memory: MmapRaw,
    layout: XdpRingOffset,
    capacity: u32,
    entries: PhantomData<T>,
}

impl<T: FromBytes> Ring<T> {
    /// `layout` is the kernel's, and `capacity` the power of two that it was given.
    pub(super) fn map(
        socket: &OwnedFd,
        offset: u64,
        layout: XdpRingOffset,
        capacity: u32,
    ) -> io::Result<Self> {
        let length = layout.desc as usize + capacity as usize * size_of::<T>();
        let memory = MmapOptions::new().offset(offset).len(length).populate().map_raw(socket)?;
        Ok(Self { memory, layout, capacity, entries: PhantomData })
    }

    /// Entries that have been produced and not yet consumed.
    pub(super) fn length(&self) -> u32 {
        // These acquire the kernel's release of whichever index it owns.
        let produced = self.index(self.layout.producer).load(Ordering::Acquire);
        produced.wrapping_sub(self.index(self.layout.consumer).load(Ordering::Acquire))
    }

    /// There is always room, as each ring is larger than its set of frames.
    pub(super) fn push(&mut self, entry: T) {
        debug_assert!(self.length() < self.capacity);
        let producer = self.index(self.layout.producer);
        let position = producer.load(Ordering::Relaxed);
        // SAFETY: the kernel is done with the slot, having since returned its frame.
        unsafe { self.slot(position).write(entry) };
        // Pairs with the kernel's acquire of the producer index.
        producer.store(position.wrapping_add(1), Ordering::Release);
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        if self.length() == 0 {
            return None;
        }
        let consumer = self.index(self.layout.consumer);
        let position = consumer.load(Ordering::Relaxed);
        // SAFETY: the kernel has published the slot, and any bytes are a valid `T`.
        let entry = unsafe { self.slot(position).read() };
        // Pairs with the kernel's load of the consumer index, before it reuses the slot.
        consumer.store(position.wrapping_add(1), Ordering::Release);
        Some(entry)
    }

    fn index(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel keeps an aligned index there, ahead of the entries.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    fn slot(&self, position: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.layout.desc as usize);
        entries.cast::<T>().wrapping_add((position & (self.capacity - 1)) as usize)
    }
}
