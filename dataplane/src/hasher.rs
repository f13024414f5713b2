//! The hash for tables whose keys are chosen by users or visitors.

/// xxh3 under a random seed, for the maps whose keys users choose.
#[derive(Clone)]
pub struct KeyHasher(u64);

impl Default for KeyHasher {
    fn default() -> Self {
        Self(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0_u8))
    }
}

impl KeyHasher {
    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.0)
    }
}

impl std::hash::BuildHasher for KeyHasher {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        self.clone()
    }
}

impl std::hash::Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = self.hash(bytes);
    }

    /// Ignores the length that `Hash` writes before a slice, since xxh3 mixes that in by itself.
    #[inline]
    fn write_usize(&mut self, _length: usize) {}

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
