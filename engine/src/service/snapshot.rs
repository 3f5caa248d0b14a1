//! What a snapshot holds: the engine's replicated state, then the service's.

use std::io::{self, Read, Write};

use super::{Context, Message, Service, State, guarded};
use crate::journal::Outline;

const VERSION: u32 = 1;

/// The engine's part of a snapshot at the state's position.
pub fn preamble(state: &State, outline: &Outline) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(&(outline.at(state.applied.position), state))
        .map_err(io::Error::other)?;
    Ok([&VERSION.to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), &body].concat())
}

/// Writes a whole snapshot.
pub fn write(preamble: &[u8], service: &dyn Service, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(preamble)?;
    guarded(|| service.snapshot(out))
        .map_err(|panic| io::Error::other(format!("the service panicked: {panic}")))?
}

/// Reads a whole snapshot into `service`, and returns the engine's part.
pub fn read(service: &mut dyn Service, input: &mut dyn Read) -> io::Result<(Outline, State)> {
    let (mut version, mut length) = ([0; 4], [0; 8]);
    input.read_exact(&mut version)?;
    input.read_exact(&mut length)?;
    let version = u32::from_le_bytes(version);
    if version != VERSION {
        return Err(io::Error::other(format!(
            "its format is {version}, and this release reads {VERSION}"
        )));
    }
    let mut body = Vec::new();
    input.take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
    let engine: (Outline, State) = postcard::from_bytes(&body).map_err(io::Error::other)?;
    if !engine.1.is_plausible() {
        return Err(io::Error::other("it holds a position that no log reaches"));
    }
    guarded(|| service.restore(input))
        .map_err(|panic| io::Error::other(format!("the service panicked: {panic}")))??;
    if input.read(&mut [0])? > 0 {
        return Err(io::Error::other(
            "the service did not read all of it, so another one wrote it",
        ));
    }
    Ok(engine)
}

/// Stands in for any service, where only the engine's part of a snapshot is wanted.
pub struct Skimmer;

impl Service for Skimmer {
    fn on_message(&mut self, _: &mut Context<'_>, _: Message<'_>) {}

    fn snapshot(&self, _: &mut dyn io::Write) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn restore(&mut self, input: &mut dyn io::Read) -> io::Result<()> {
        io::copy(input, &mut io::sink()).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_near_overflow_is_refused() {
        for (position, is_good) in [(1 << 61, true), (u64::MAX - 1, false)] {
            let mut state = State::default();
            state.applied.position = position;
            let bytes = preamble(&state, &Outline::default()).unwrap();
            assert_eq!(read(&mut Skimmer, &mut &bytes[..]).is_ok(), is_good);
        }
    }
}
