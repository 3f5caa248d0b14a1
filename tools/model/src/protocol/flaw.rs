//! Rules that the model can break, to show that each is needed and that the checks can fail.

/// One broken rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// End of stream names a member, so any of its process runs may take over.
    SuccessorNamedById,
    /// A leader takes messages after its end of stream.
    AppendAfterEndOfStream,
    /// A crash forgets the vote.
    VoteNotSynced,
    /// A recovering member votes in an ordinary election.
    VoteWhileRecovering,
    /// A leader that has sent end of stream sets a recovery target.
    RecoverFromClosedLeader,
    /// A leader commits before a majority holds its epoch start.
    CommitOlderEpoch,
    /// A member aligns with a leader whose epoch is below that of its own last frame.
    FollowBehindOwnLog,
    /// A member heeds an align answer that was meant for an earlier process run.
    AnswerToEarlierRun,
    /// A member stops recovering once it has received enough, before that is durable.
    RecoverBeforeDurable,
}
