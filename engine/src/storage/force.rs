//! Makes one member the only voter of its log, when a majority is gone for good.

use viesti_archive::{Error as DiskError, Fs};
use viesti_transport::frame;

use super::{Recovered, Store};
use crate::cluster::settings::MAX_MEMBERS;
use crate::event::Reason;
use crate::ids::Incarnation;
use crate::journal::{ENTRY, Entry, EpochStart, Limits};
use crate::{Epoch, Error, NodeId, Result};

/// The lost majority may have held elections that this member never heard of. Should any of them
/// return, it must find itself overtaken.
const ELECTION_LEAP: u32 = 1 << 16;
/// No member's data has this incarnation, so each must regain its vote by catching up.
const NOBODY: Incarnation = Incarnation(0);

/// What forcing a log's recovery keeps, and what it gives up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ForcedRecovery {
    /// The log.
    pub log: String,
    /// The end of this member's copy. Whatever was committed beyond it is lost.
    pub end: u64,
    /// This member had itself lost data, and had not yet got it back.
    pub recovering: bool,
    /// The voters that lose their vote. Each regains it by catching up, if it ever returns.
    pub demoted: Vec<NodeId>,
}

impl ForcedRecovery {
    /// What forcing the recovered member `id` would do.
    pub(crate) fn of(recovered: &Recovered, id: NodeId) -> Self {
        let voters = recovered.journal.membership().voters().map(|seat| seat.id);
        Self {
            log: recovered.settings.name.clone(),
            end: recovered.journal.end(),
            recovering: recovered.record.recovering,
            demoted: voters.filter(|voter| *voter != id).collect(),
        }
    }
}

/// Rewrites the log's future on disk. The member must be recovered anew before it runs.
pub fn force<F: Fs>(recovered: Recovered, store: &mut Store<F>, id: NodeId) -> Result<()> {
    let Recovered { settings, mut record, journal, .. } = recovered;
    let mut membership = journal.membership().clone();
    for seat in &mut membership.seats {
        if seat.id == id {
            (seat.incarnation, seat.voter, seat.regaining) = (record.incarnation, true, false);
            seat.priority = seat.priority.max(1);
        } else if seat.voter || seat.regaining {
            (seat.incarnation, seat.voter, seat.regaining) = (NOBODY, false, true);
        }
    }
    // Should an operator force two survivors, they must not share an election.
    let place = membership.seats.iter().position(|seat| seat.id == id).unwrap_or(0) as u32;
    let leap = (record.election / ELECTION_LEAP + 2).saturating_mul(ELECTION_LEAP);
    (record.election, record.voted_for) =
        (leap.saturating_add(place * (ELECTION_LEAP / MAX_MEMBERS as u32)), Some(id));
    let epoch = Epoch { election: record.election, handoffs: 0 };
    let start =
        EpochStart { epoch, leader: id, reason: Reason::Forced, limits: Limits::of(&settings) };

    let (mut frames, mut at) = (Vec::new(), store.segments.end());
    for entry in [Entry::EpochStart(start), Entry::Membership(membership)] {
        let encoded = postcard::to_extend(&entry, vec![0; frame::HEADER_LENGTH]);
        let mut bytes = encoded
            .map_err(|error| Error::system("encode a frame")(std::io::Error::other(error)))?;
        at = frame::seal(&mut bytes, at, ENTRY, 0, 0);
        frames.extend(bytes);
    }
    let mut write = || -> Result<(), DiskError> {
        store.save(&record)?;
        super::append_all(&mut store.segments, &frames)?;
        store.segments.sync()?;
        record.recovering = false;
        store.save(&record)
    };
    write().map_err(Error::storage)
}
