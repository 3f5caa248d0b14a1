//! A seeded simulator of Viesti clusters.
