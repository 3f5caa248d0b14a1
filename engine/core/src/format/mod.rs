//! What a log stores: its frames, its epoch index, and the vote record.

mod entry;
mod epoch_index;
mod hard_state;
mod message;

pub use entry::{
    BATCH, Batch, BatchHeader, ENTRY, EndOfStream, Entry, EpochStart, LINK, Limits, LinkHeader,
};
pub use epoch_index::EpochIndex;
pub use hard_state::HardState;
pub use message::{Message, message};
