//! Ids that rise with the store's clock, so that no counter is shared, and the shards that spread rising numbers.
//!
//! A database that cuts its tables into ranges of keys sends all rising keys to the last range. So such a number is stored
//! with a *shard* in its top bits, and a range of them is read as one range in each shard.
//!
//! An id is a *tick* of the clock, followed by the bits of its shard. The ids that an embedded store or an earlier version
//! has counted are far smaller. They are all in shard 0, and are stored as they are.

use std::ops::RangeInclusive;

use carom_model::link::LinkId;
use parking_lot::Mutex;

const SHARD_BITS: u32 = 4;
pub const SHARDS: i64 = 1 << SHARD_BITS;
const VALUE_BITS: u32 = 63 - SHARD_BITS;
const MAX_VALUE: i64 = (1 << VALUE_BITS) - 1;

/// The start of 2020, from which the ticks last until 2162.
pub const FIRST_MICROS: i64 = 1_577_836_800_000_000;
const TICKS_PER_MICRO: i64 = 128;
/// No tick is below this, and no counted id reaches it.
pub const FIRST_TICK: i64 = 1 << 44;

/// How many shards a store uses: one, or [`SHARDS`].
#[derive(Clone, Copy, Debug)]
pub struct Shards(pub i64);

impl Shards {
    /// How a value is stored. `scatter` chooses its shard.
    pub fn spread(self, value: i64, scatter: u64) -> i64 {
        ((scatter % self.0.cast_unsigned()).cast_signed() << VALUE_BITS) | value.clamp(0, MAX_VALUE)
    }

    pub fn value_of(stored: i64) -> i64 {
        stored & MAX_VALUE
    }

    /// For each shard, how these values are stored in it.
    pub fn spans(self, values: RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
        let span = |shard| self.spread(*values.start(), shard)..=self.spread(*values.end(), shard);
        (0..self.0.cast_unsigned()).map(span).collect()
    }

    pub fn stored_id(LinkId(id): LinkId) -> i64 {
        if id < FIRST_TICK { id } else { ((id % SHARDS) << VALUE_BITS) | (id >> SHARD_BITS) }
    }

    pub fn shard_of(id: LinkId) -> u8 {
        (Self::stored_id(id) >> VALUE_BITS) as u8
    }

    pub fn id_of(stored: i64) -> LinkId {
        LinkId(if stored < FIRST_TICK {
            stored
        } else {
            (Self::value_of(stored) << SHARD_BITS) | (stored >> VALUE_BITS)
        })
    }

    /// For each shard, how the ids between these two are stored in it. Both are left out.
    pub fn id_spans(self, after: LinkId, before: LinkId) -> Vec<RangeInclusive<i64>> {
        // No id of the shard that is at most `id` is stored above this, and no other is stored at or below it.
        let floor = |id: i64, shard: i64| match shard {
            0 if id < FIRST_TICK => id,
            _ => (shard << VALUE_BITS) | ((id.max(0) - shard) >> SHARD_BITS).max(FIRST_TICK - 1),
        };
        let span = |shard| floor(after.0, shard).saturating_add(1)..=floor(before.0.saturating_sub(1), shard);
        (0..self.0).map(span).collect()
    }
}

/// Makes one control plane's ids. Another may make the same in the same microsecond, which the store then rejects.
pub struct Ids {
    shards: Shards,
    next_tick: Mutex<i64>,
}

impl Ids {
    pub fn new(shards: Shards) -> Self {
        Self { shards, next_tick: Mutex::new(FIRST_TICK) }
    }

    /// Returns that many, in rising order. They take the shards in turn.
    pub fn take(&self, count: usize, now_micros: i64) -> impl Iterator<Item = LinkId> + use<> {
        let (mut next, shards) = (self.next_tick.lock(), self.shards.0);
        // Without the last term, every single id would be in shard 0.
        let first = (*next).max((now_micros - FIRST_MICROS) * TICKS_PER_MICRO + now_micros % shards);
        *next = first + count as i64;
        (first..*next).map(move |tick| LinkId((tick << SHARD_BITS) | (tick % shards)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spans_between_two_ids_hold_exactly_the_ids_between_them() {
        let made = Ids::new(Shards(SHARDS));
        let counted = [1, 2, 17, FIRST_TICK - 1].map(LinkId);
        let ids: Vec<_> = counted.into_iter().chain(made.take(20, 0)).chain(made.take(40, 1 << 51)).collect();
        assert!(ids.is_sorted() && ids.iter().all(|&id| Shards::id_of(Shards::stored_id(id)) == id));
        let near = ids.iter().flat_map(|id| [-1, 0, 1].map(|step| LinkId(id.0 + step)));
        let bounds: Vec<_> = near.chain([i64::MIN, -1, FIRST_TICK * 3, i64::MAX].map(LinkId)).collect();
        for (&after, &before) in bounds.iter().flat_map(|after| bounds.iter().map(move |before| (after, before))) {
            let spans = Shards(SHARDS).id_spans(after, before);
            for &id in &ids {
                let is_spanned = spans.iter().any(|span| span.contains(&Shards::stored_id(id)));
                assert_eq!(is_spanned, after < id && id < before, "{id:?} between {after:?} and {before:?}");
            }
        }
    }

    #[test]
    fn ids_rise_even_if_the_clock_goes_back_and_single_ones_reach_every_shard() {
        let made = Ids::new(Shards(SHARDS));
        let ids: Vec<_> = (0..16).chain([0]).flat_map(|micros| made.take(1, (1 << 51) + micros)).collect();
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert!(ids[..16].iter().map(|&id| Shards::stored_id(id) >> VALUE_BITS).eq(0..16));
    }
}
