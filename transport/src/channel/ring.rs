//! A ring of records with one producer and one consumer, who distrust each other.
//!
//! Each side keeps its own position in private and only publishes it, so that
//! whatever is scribbled on the ring costs some records and then heals.
//! Positions count words, and wrap.

use crate::sync::{AtomicU64, LINE_WORDS, Ordering, WORD};

/// Mixed into each record's header, so that zeroed memory is not a record.
const STAMP: u32 = 0x5649_4553;

/// A view of one ring's shared words.
#[derive(Copy, Clone)]
pub(super) struct Ring<'a> {
    tail: &'a AtomicU64,
    head: &'a AtomicU64,
    data: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    /// Words before the data: a line for each position.
    pub(super) const HEADER_WORDS: usize = 2 * LINE_WORDS;

    /// `words` is the header and then a power of two of data words.
    #[inline]
    pub(super) fn new(words: &'a [AtomicU64]) -> Self {
        Self { tail: &words[0], head: &words[LINE_WORDS], data: &words[Self::HEADER_WORDS..] }
    }

    fn capacity(self) -> u64 {
        self.data.len() as u64
    }

    #[inline]
    fn word(self, position: u64) -> &'a AtomicU64 {
        &self.data[position as usize & (self.data.len() - 1)]
    }
}

fn record_words(length: usize) -> u64 {
    1 + length.div_ceil(WORD) as u64
}

fn record_header(position: u64, length: usize) -> u64 {
    u64::from(position as u32 ^ STAMP) << 32 | length as u64
}

/// The writing side.
#[derive(Debug)]
pub(super) struct Producer {
    tail: u64,
    /// Words known to be free, which spares a look at the consumer's line.
    room: u64,
}

impl Producer {
    /// Goes on where the last producer stopped. What that one had written and
    /// not published is overwritten.
    pub(super) fn resume(ring: Ring<'_>) -> Self {
        // Pairs with the last producer's release in `push`.
        Self { tail: ring.tail.load(Ordering::Acquire), room: 0 }
    }

    /// Appends a record. False if it does not fit now.
    #[inline]
    pub(super) fn push(&mut self, ring: Ring<'_>, bytes: &[u8]) -> bool {
        let needed = record_words(bytes.len());
        if self.room < needed {
            // Pairs with the release in `Consumer::advance`.
            let used = self.tail.wrapping_sub(ring.head.load(Ordering::Acquire));
            // An impossible head must not stop us: our next tail is what brings
            // the consumer back in step.
            self.room = ring.capacity().checked_sub(used).unwrap_or(needed.min(ring.capacity()));
        }
        let fits = self.room >= needed;
        if fits {
            self.write(ring, bytes);
            self.tail = self.tail.wrapping_add(needed);
            self.room -= needed;
        }
        // Also when full, which may be because the tail was overwritten.
        // Pairs with the acquire in `Consumer::pop`.
        ring.tail.store(self.tail, Ordering::Release);
        fits
    }

    fn write(&self, ring: Ring<'_>, bytes: &[u8]) {
        let mut position = self.tail;
        let mut put = |value| {
            ring.word(position).store(value, Ordering::Relaxed);
            position = position.wrapping_add(1);
        };
        put(record_header(self.tail, bytes.len()));
        let (whole, rest) = bytes.as_chunks::<WORD>();
        whole.iter().for_each(|chunk| put(u64::from_le_bytes(*chunk)));
        if !rest.is_empty() {
            put(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }
}

/// What [`Consumer::pop`] found.
#[derive(Debug, Eq, PartialEq)]
pub(super) enum Popped<'a> {
    Empty,
    Record(&'a mut [u8]),
    /// The ring made no sense, and all that it held has been dropped.
    Corrupt,
}

/// The reading side.
#[derive(Debug)]
pub(super) struct Consumer {
    head: u64,
}

impl Consumer {
    /// Starts after all that the ring holds now.
    pub(super) fn skip_to_end(ring: Ring<'_>) -> Self {
        let mut consumer = Self { head: 0 };
        consumer.advance(ring, ring.tail.load(Ordering::Relaxed));
        consumer
    }

    #[inline]
    pub(super) fn is_empty(&self, ring: Ring<'_>) -> bool {
        ring.tail.load(Ordering::Relaxed) == self.head
    }

    /// Copies the oldest record into `buffer`, where the producer cannot change
    /// it while it is parsed. A record longer than `buffer` is corrupt.
    #[inline]
    pub(super) fn pop<'b>(&mut self, ring: Ring<'_>, buffer: &'b mut [[u8; WORD]]) -> Popped<'b> {
        // Pairs with the release in `Producer::push`.
        let tail = ring.tail.load(Ordering::Acquire);
        if tail == self.head {
            // An overwritten head could make an empty ring look full for ever.
            if ring.head.load(Ordering::Relaxed) != self.head {
                self.advance(ring, tail);
            }
            return Popped::Empty;
        }
        let header = ring.word(self.head).load(Ordering::Relaxed);
        let length = header as u32 as usize;
        let words = record_words(length);
        if header != record_header(self.head, length)
            || length > buffer.len() * WORD
            || !(words..=ring.capacity()).contains(&tail.wrapping_sub(self.head))
        {
            self.advance(ring, tail);
            return Popped::Corrupt;
        }
        for (offset, chunk) in (1..words).zip(buffer.iter_mut()) {
            *chunk =
                ring.word(self.head.wrapping_add(offset)).load(Ordering::Relaxed).to_le_bytes();
        }
        self.advance(ring, self.head.wrapping_add(words));
        Popped::Record(&mut buffer.as_flattened_mut()[..length])
    }

    fn advance(&mut self, ring: Ring<'_>, head: u64) {
        self.head = head;
        // Pairs with the acquire in `Producer::push`, which then reuses the words.
        ring.head.store(head, Ordering::Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const DATA_WORDS: usize = 16;

    fn words(start: u64) -> Vec<AtomicU64> {
        (0..Ring::HEADER_WORDS + DATA_WORDS).map(|_| AtomicU64::new(start)).collect()
    }

    #[test]
    fn it_behaves_as_a_bounded_queue_also_where_positions_wrap() {
        let words = words(u64::MAX - 1000);
        let ring = Ring::new(&words);
        let (mut producer, mut consumer) = (Producer::resume(ring), Consumer::skip_to_end(ring));
        let (mut random, mut queue) = (fastrand::Rng::with_seed(1), VecDeque::<Vec<u8>>::new());
        let mut buffer = [[0; WORD]; DATA_WORDS];
        for _ in 0..20_000 {
            if random.bool() {
                let record: Vec<u8> = (0..random.usize(..130)).map(|_| random.u8(..)).collect();
                let held = queue.iter().chain([&record]);
                let fits =
                    held.map(|record| 1 + record.len().div_ceil(8)).sum::<usize>() <= DATA_WORDS;
                assert_eq!(producer.push(ring, &record), fits);
                queue.extend(fits.then_some(record));
            } else {
                let mut expected = queue.pop_front();
                let expected = expected.as_deref_mut().map_or(Popped::Empty, Popped::Record);
                assert_eq!(consumer.pop(ring, &mut buffer), expected);
            }
        }
    }

    #[test]
    fn a_record_that_was_never_published_leaves_no_trace() {
        let words = words(0);
        let ring = Ring::new(&words);
        let (mut dying, mut consumer) = (Producer::resume(ring), Consumer::skip_to_end(ring));
        let mut buffer = [[0; WORD]; DATA_WORDS];
        assert!(dying.push(ring, b"whole"));
        dying.write(ring, b"written but not published");

        assert_eq!(consumer.pop(ring, &mut buffer), Popped::Record(&mut b"whole".to_owned()));
        assert_eq!(consumer.pop(ring, &mut buffer), Popped::Empty);
        assert!(Producer::resume(ring).push(ring, b"next"));
        assert_eq!(consumer.pop(ring, &mut buffer), Popped::Record(&mut b"next".to_owned()));
    }

    #[test]
    fn it_heals_after_any_scribble() {
        for seed in 0..20_000 {
            let (words, mut random) = (words(0), fastrand::Rng::with_seed(seed));
            let ring = Ring::new(&words);
            let (mut producer, mut consumer) =
                (Producer::resume(ring), Consumer::skip_to_end(ring));
            let mut buffer = [[0; WORD]; 4];
            for _ in 0..40 {
                // Values near the true ones are the hardest to tell from them.
                let near = producer.tail.wrapping_add_signed(random.i64(-20..20));
                let value = if random.bool() { near } else { random.u64(..) };
                match random.u8(..8) {
                    0 => ring.tail.store(value, Ordering::Relaxed),
                    1 => ring.head.store(value, Ordering::Relaxed),
                    2 => ring
                        .word(near)
                        .store(record_header(near, random.usize(..200)), Ordering::Relaxed),
                    3..6 => _ = producer.push(ring, &[7; 32][..random.usize(..=32)]),
                    _ => _ = consumer.pop(ring, &mut buffer),
                }
            }
            for _ in 0..DATA_WORDS {
                producer.push(ring, b"resent");
                while consumer.pop(ring, &mut buffer) != Popped::Empty {}
            }
            assert!(producer.push(ring, b"healed"), "seed {seed}");
            let healed = Popped::Record(&mut b"healed".to_owned());
            assert_eq!(consumer.pop(ring, &mut buffer), healed, "seed {seed}");
        }
    }
}

#[cfg(all(test, loom))]
mod models {
    use std::sync::Arc;

    use super::*;

    /// Two records fill the ring, so the third reuses the words of the first.
    #[test]
    fn records_arrive_whole_and_in_order() {
        const RECORDS: [[u8; WORD]; 3] = [[1; WORD], [2; WORD], [3; WORD]];
        loom::model(|| {
            let words: Arc<[_]> = (0..Ring::HEADER_WORDS + 4).map(|_| AtomicU64::new(0)).collect();
            let ring = Ring::new(&words);
            let (mut producer, mut consumer) =
                (Producer::resume(ring), Consumer::skip_to_end(ring));
            // loom never lets a load see a later store, so it cannot show a record
            // overwritten while it is read. This shows the ordering that forbids it.
            let reading = Arc::new(AtomicU64::new(0));
            let (shared, witness) = (Arc::clone(&words), Arc::clone(&reading));
            let writer = loom::thread::spawn(move || {
                let push = |record: &&[u8; WORD]| producer.push(Ring::new(&shared), *record);
                let sent = RECORDS.iter().take_while(push).count();
                assert!(sent < 3 || witness.load(Ordering::Relaxed) == 1);
                sent
            });
            reading.store(1, Ordering::Relaxed);
            let mut received = Vec::new();
            let mut pop = || match consumer.pop(ring, &mut [[0; WORD]]) {
                Popped::Record(bytes) => received.push(bytes.to_vec()),
                other => assert_eq!(other, Popped::Empty),
            };
            (0..2).for_each(|_| pop());
            let sent = writer.join().unwrap();
            (0..3).for_each(|_| pop());
            assert_eq!(received, RECORDS[..sent]);
        });
    }

    #[test]
    fn a_new_producer_passes_on_what_the_last_one_published() {
        loom::model(|| {
            let words: Arc<[_]> = (0..Ring::HEADER_WORDS + 4).map(|_| AtomicU64::new(0)).collect();
            let mut consumer = Consumer::skip_to_end(Ring::new(&words));
            for turn in [0, 2] {
                let words = Arc::clone(&words);
                loom::thread::spawn(move || {
                    let mut producer = Producer::resume(Ring::new(&words));
                    if producer.tail == turn {
                        producer.push(Ring::new(&words), &[turn as u8 + 1]);
                    }
                });
            }
            // Spawned last, since loom would not try this thread's loads after the others'.
            loom::thread::spawn(move || match consumer.pop(Ring::new(&words), &mut [[0; WORD]]) {
                Popped::Record(bytes) => assert_eq!(bytes, [1]),
                other => assert_eq!(other, Popped::Empty),
            });
        });
    }
}
