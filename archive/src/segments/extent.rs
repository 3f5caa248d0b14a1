//! The extent record: which part of a log must be on this disk.
//!
//! It is what tells damage from a torn tail, and a lost segment from a purged one.

use viesti_transport::frame::Mark;

use crate::envelope::{self, Fields};
use crate::twin::Kind;

pub(crate) const KIND: Kind = Kind { name: "extent", magic: b"VSTIEXTN" };

/// Synced bytes that [`Segments::open`](crate::Segments::open) found wrong or missing.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub struct Damage {
    /// Where the log was cut.
    pub position: u64,
    /// How far it is known to have been synced. It may have reached further.
    pub lost_until: u64,
}

#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub(crate) struct Extent {
    pub(crate) start: Mark,
    /// Never above what is durable.
    pub(crate) synced: Mark,
    /// Kept until the engine acknowledges it.
    pub(crate) damage: Option<Damage>,
}

impl Extent {
    pub(crate) fn empty(at: Mark) -> Self {
        Self { start: at, synced: at, damage: None }
    }

    pub(crate) fn add_damage(&mut self, position: u64, lost_until: u64) {
        let earlier = self.damage.unwrap_or(Damage { position, lost_until });
        self.damage = Some(Damage {
            position: position.min(earlier.position),
            lost_until: lost_until.max(earlier.lost_until),
        });
    }

    pub(crate) fn encode(&self) -> [u8; 41] {
        let damage = self.damage.unwrap_or(Damage { position: 0, lost_until: 0 });
        let mut bytes = [0; 41];
        envelope::concatenate(
            &mut bytes,
            &[
                &envelope::encode_mark(self.start),
                &envelope::encode_mark(self.synced),
                &damage.position.to_le_bytes(),
                &damage.lost_until.to_le_bytes(),
                &[u8::from(self.damage.is_some())],
            ],
        );
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (start, synced) = (fields.mark()?, fields.mark()?);
        let damage = Damage { position: fields.u64()?, lost_until: fields.u64()? };
        let damage = (fields.array()? != [0]).then_some(damage);
        (start.position <= synced.position).then_some(Self { start, synced, damage })
    }
}
