//! The one checksum that Viesti uses, on the wire and on disk.

/// Continues the CRC-32C `seed` over `bytes`. A seed of 0 gives the standard checksum.
#[inline]
pub fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(seed, bytes)
}

#[cfg(test)]
mod tests {
    use super::crc32c;

    #[test]
    fn gives_the_standard_check_value_whole_or_in_parts() {
        assert_eq!(crc32c(0, b"123456789"), 0xe306_9283);
        assert_eq!(crc32c(crc32c(0, b"1234"), b"56789"), 0xe306_9283);
    }
}
