//! Reads the fuzzer's input as choices and edits.

/// The rest of an input. Past its end, everything reads as zero.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    /// Whether the input is used up.
    pub fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    /// The next byte.
    pub fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    /// One of `count` choices, of which there may be 65,536.
    pub fn choose(&mut self, count: usize) -> usize {
        let high = if count > 256 { self.byte() } else { 0 };
        usize::from(u16::from_le_bytes([self.byte(), high])) % count.max(1)
    }

    /// Up to 255 bytes.
    pub fn bytes(&mut self) -> &'a [u8] {
        let length = self.byte();
        self.take(length.into())
    }

    /// A number that is small, near a power of two, or anything.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            0..64 => self.choose(1 << 16) as u64,
            64..128 => u64::MAX - u64::from(self.byte() % 4),
            128..224 => (1_u64 << self.choose(64)).wrapping_add_signed((self.byte() as i8).into()),
            _ => self.take(8).iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
        }
    }

    /// Changes `bytes` in one place.
    pub fn edit(&mut self, bytes: &mut Vec<u8>) {
        // Files are mostly padding, with their fields just after these offsets.
        let offset = match self.choose(6) {
            0 => self.choose(64),
            1 => 512 + self.choose(64),
            2 => 4096 + self.choose(64),
            3 => 128 * self.choose(512) + 8 * self.choose(4),
            _ => self.choose(bytes.len() + 1),
        } % (bytes.len() + 1);
        let rest = &bytes[offset..];
        let varint_length = rest.iter().position(|byte| byte & 0x80 == 0).map_or(0, |at| at + 1);
        let (removed, inserted) = match self.choose(10) {
            0 => (1, vec![self.byte()]),
            1 => (1, vec![rest.first().unwrap_or(&0).wrapping_add(self.byte())]),
            2 => (4, (self.number() as u32).to_le_bytes().into()),
            3 => (8, self.number().to_le_bytes().into()),
            4..=6 => (varint_length, postcard::to_stdvec(&self.number()).unwrap()),
            7 => (self.choose(32), self.bytes().into()),
            8 => (rest.len(), Vec::new()),
            _ => {
                let new = self.bytes();
                (new.len(), new.into())
            }
        };
        bytes.splice(offset..bytes.len().min(offset + removed), inserted);
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length.min(self.0.len()));
        self.0 = rest;
        taken
    }
}
