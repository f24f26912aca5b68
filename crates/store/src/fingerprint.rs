//! Keys, cut down to one word.

use limits::Kind;
use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

const FLAG_BITS: u32 = 2;
const KIND_BITS: u32 = 4;
const FLAGS: u64 = (1 << FLAG_BITS) - 1;
const REFUSED: u64 = 1;

/// From the top: 58 bits of a key's hash, the kind of its rule, and flags that are no part
/// of its identity. It is never zero, since no kind is.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint(pub(crate) u64);

impl Fingerprint {
    #[inline(always)]
    pub(crate) fn is_same_key(self, other: Self) -> bool {
        self.0 ^ other.0 <= FLAGS
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> Option<Kind> {
        Kind::from_number(self.0 >> FLAG_BITS & ((1 << KIND_BITS) - 1))
    }

    /// Evenly spread bits, which choose the key's home and stand for it in logs.
    #[inline(always)]
    pub fn digest(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn was_refused(self) -> bool {
        self.0 & REFUSED != 0
    }

    #[inline(always)]
    pub(crate) fn with_refused(self, refused: bool) -> Self {
        Self(self.0 | (u64::from(refused) * REFUSED))
    }
}

/// The secret words of a zone. Without them a client cannot aim keys at one bucket.
pub(crate) type Secret = [u64; 8];

/// Gives the keys of one rule fingerprints of their own.
///
/// Counts pass from one binary to the next, so the hash must be the same in every build
/// and on every processor. rapidhash V3 is specified to be; ahash is not.
#[derive(Clone, Copy, Debug)]
pub struct KeySpace {
    secrets: RapidSecrets,
    kind: u64,
}

impl KeySpace {
    pub(crate) fn new([seed, secrets @ ..]: Secret, identity: &[u8], kind: Kind) -> Self {
        let seed = hash(identity, &RapidSecrets { seed, secrets });
        Self { secrets: RapidSecrets { seed, secrets }, kind: (kind as u64) << FLAG_BITS }
    }

    #[inline(always)]
    pub fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        Fingerprint(hash(key, &self.secrets) & u64::MAX << (KIND_BITS + FLAG_BITS) | self.kind)
    }
}

#[inline(always)]
fn hash(bytes: &[u8], secrets: &RapidSecrets) -> u64 {
    rapidhash_v3_inline::<true, true, false>(bytes, secrets)
}
