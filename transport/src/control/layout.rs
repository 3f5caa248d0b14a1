//! Where things lie in a control file. `docs/control-file.md` has the tables.

use std::ops::Range;

use crate::sync::{AtomicU64, LINE_WORDS, Ordering, WORD};

/// The most logs that a control file describes.
pub const MAX_LOGS: usize = 4096;
/// The most counters of a node, and of each log.
pub const MAX_COUNTERS: usize = 1024;
/// The longest log name or counter label, in bytes.
pub const MAX_LABEL_LENGTH: usize = LINE_WORDS * WORD - 1;

pub(super) const HEADER_LENGTH: usize = LINE_WORDS * WORD;

const MAGIC: u64 = u64::from_le_bytes(*b"VIESTICF");
const VERSION: u64 = 1;

/// The names that fix the layout, known to be within their limits. Errors are
/// phrases that say what is wrong with the file.
#[derive(Debug, Eq, PartialEq)]
pub(super) struct Layout {
    pub(super) logs: Vec<String>,
    pub(super) node_labels: Vec<String>,
    pub(super) log_labels: Vec<String>,
}

impl Layout {
    pub(super) fn new(
        logs: &[&str],
        node_labels: &[&str],
        log_labels: &[&str],
    ) -> Result<Self, String> {
        Counts::new([logs.len(), node_labels.len(), log_labels.len()])?;
        let checked = |labels: &[&str]| -> Result<Vec<_>, _> {
            labels.iter().map(|label| check_label(label.as_bytes())).collect()
        };
        Ok(Self {
            logs: checked(logs)?,
            node_labels: checked(node_labels)?,
            log_labels: checked(log_labels)?,
        })
    }

    /// Reads the layout of a file that is at least a header long.
    pub(super) fn read(words: &[AtomicU64]) -> Result<Self, String> {
        // Pairs with the release in `write`.
        if words[0].load(Ordering::Acquire) != MAGIC {
            return Err("it is not a control file".into());
        }
        let version = words[1].load(Ordering::Relaxed);
        if version != VERSION {
            return Err(format!(
                "its layout has version {version}, and this program knows {VERSION}"
            ));
        }
        let counts =
            Counts::new([2, 3, 4].map(|word| words[word].load(Ordering::Relaxed) as usize))?;
        if counts.file_length() != words.len() * WORD {
            return Err("its size disagrees with its header".into());
        }
        let mut labels = words[counts.values().end..].chunks(LINE_WORDS).map(|line| {
            let bytes = line.iter().flat_map(|word| word.load(Ordering::Relaxed).to_le_bytes());
            check_label(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>())
        });
        let mut take = |count| labels.by_ref().take(count).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            logs: take(counts.logs)?,
            node_labels: take(counts.node_counters)?,
            log_labels: take(counts.log_counters)?,
        })
    }

    /// Writes the header and the labels into zeroed words.
    pub(super) fn write(&self, words: &[AtomicU64]) {
        let counts = self.counts();
        let labels = self.logs.iter().chain(&self.node_labels).chain(&self.log_labels);
        for (label, line) in labels.zip(words[counts.values().end..].chunks(LINE_WORDS)) {
            for (chunk, word) in label.as_bytes().chunks(WORD).zip(line) {
                let mut bytes = [0; WORD];
                bytes[..chunk.len()].copy_from_slice(chunk);
                word.store(u64::from_le_bytes(bytes), Ordering::Relaxed);
            }
        }
        let header = [VERSION as usize, counts.logs, counts.node_counters, counts.log_counters];
        for (word, value) in words[1..].iter().zip(header) {
            word.store(value as u64, Ordering::Relaxed);
        }
        // Pairs with the acquire in `read`.
        words[0].store(MAGIC, Ordering::Release);
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            logs: self.logs.len(),
            node_counters: self.node_labels.len(),
            log_counters: self.log_labels.len(),
        }
    }
}

/// Readers print labels, so a damaged one must not be able to drive a terminal.
fn check_label(bytes: &[u8]) -> Result<String, String> {
    match str::from_utf8(bytes) {
        Ok(label)
            if (1..=MAX_LABEL_LENGTH).contains(&label.len())
                && !label.contains(char::is_control) =>
        {
            Ok(label.to_owned())
        }
        _ => Err(format!(
            "the label {:?} is not 1 to {MAX_LABEL_LENGTH} bytes of printable UTF-8",
            String::from_utf8_lossy(bytes)
        )),
    }
}

/// The arithmetic of a layout. Places are word indices.
#[derive(Copy, Clone)]
pub(super) struct Counts {
    logs: usize,
    node_counters: usize,
    log_counters: usize,
}

impl Counts {
    fn new([logs, node_counters, log_counters]: [usize; 3]) -> Result<Self, String> {
        if logs > MAX_LOGS {
            return Err(format!("{logs} logs are more than the limit of {MAX_LOGS}"));
        }
        let counters = node_counters.max(log_counters);
        if counters > MAX_COUNTERS {
            return Err(format!("{counters} counters are more than the limit of {MAX_COUNTERS}"));
        }
        Ok(Self { logs, node_counters, log_counters })
    }

    pub(super) fn toggle(self, log: usize) -> usize {
        (1 + log) * LINE_WORDS
    }

    pub(super) fn node_values(self) -> Range<usize> {
        let start = self.toggle(self.logs);
        start..start + self.node_counters
    }

    pub(super) fn log_values(self, log: usize) -> Range<usize> {
        let first = self.node_values().end.next_multiple_of(LINE_WORDS);
        let start = first + log * self.log_counters.next_multiple_of(LINE_WORDS);
        start..start + self.log_counters
    }

    /// All counters, with their padding. The labels follow.
    pub(super) fn values(self) -> Range<usize> {
        self.node_values().start..self.log_values(self.logs).start
    }

    pub(super) fn file_length(self) -> usize {
        let labels = self.logs + self.node_counters + self.log_counters;
        (self.values().end + labels * LINE_WORDS) * WORD
    }
}
