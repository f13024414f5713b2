//! Which sums stand for which commits.
//!
//! A *roll* sums all the commits in a range of numbers, into a partition of `sums` that is its own. It is listed in the
//! table `rolls` once it is whole. Rolls whose ranges follow each other form a *chain*, and a query reads one chain and
//! the rows of the commits beyond it. So a roll that is made twice, or half, does no harm, and needs no lock.
//!
//! The sketches of visitors are in one table for all rolls, since adding a visitor twice changes nothing.

use carom_engines::Result;
use carom_model::click::ClickId;
use serde::{Deserialize, Serialize};

use super::client::{Session, listed};
use crate::rollup::{Resolution, damaged};
use crate::rows::Gone;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Series {
    /// By the day. Commits are rolled up so after a minute.
    Days,
    /// By the quarter of an hour and the minute. The rows answer for those, so this is done only when they are to go.
    Fine,
}

impl Series {
    pub const ALL: [Self; 2] = [Self::Days, Self::Fine];

    pub fn of(resolution: Resolution) -> Self {
        if resolution == Resolution::Day { Self::Days } else { Self::Fine }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Roll {
    pub number: u64,
    pub series: Series,
    /// It has the commits above `after`, up to `through`.
    pub after: u64,
    pub through: u64,
    /// How often its sums have been merged with those of its neighbours.
    pub level: u32,
    pub made_at_ms: i64,
    /// Of the last of its commits that has clicks.
    pub last_id: ClickId,
    pub last_ms: i64,
}

pub struct Rolls {
    pub all: Vec<Roll>,
    /// Version 1 has summed the commits up to this one into the table `days`.
    in_days: u64,
}

pub struct Chain {
    pub rolls: Vec<Roll>,
    /// The last commit that has been summed.
    pub through: u64,
}

impl Rolls {
    pub async fn read(session: Session<'_>) -> Result<Self> {
        let sql =
            "SELECT * FROM (SELECT roll, about FROM rolls UNION ALL SELECT sum(total), '' FROM days WHERE scope = '')";
        let (mut rows, mut rolls) = (session.select(sql).await?, Self { all: Vec::new(), in_days: 0 });
        while rows.has_more() {
            match (rows.number::<8>()?, rows.bytes()?) {
                (through, about) if about.is_empty() => rolls.in_days = through,
                (_, about) => rolls.all.push(serde_json::from_slice(&about).map_err(|_| damaged())?),
            }
        }
        rolls.all.sort_unstable_by_key(|roll| (roll.after, std::cmp::Reverse(roll.through), roll.number));
        Ok(rolls)
    }

    pub fn last_number(&self) -> u64 {
        self.all.iter().map(|roll| roll.number).fold(self.in_days, u64::max)
    }

    /// The chain that reaches furthest, with the longest rolls first.
    pub fn chain(&self, series: Series) -> Chain {
        let start = if series == Series::Days { self.in_days } else { 0 };
        // For each end that a chain can have, the first roll that leads there.
        let mut reached = std::collections::BTreeMap::from([(start, None)]);
        for roll in self.all.iter().filter(|roll| roll.series == series) {
            if reached.contains_key(&roll.after) {
                reached.entry(roll.through).or_insert(Some(*roll));
            }
        }
        let (through, last) = reached.last_key_value().map_or((start, None), |(&through, &last)| (through, last));
        let mut rolls: Vec<_> = std::iter::successors(last, |roll| reached[&roll.after]).collect();
        rolls.reverse();
        Chain { rolls, through }
    }

    /// Which clicks have lost their rows, or are about to.
    pub fn gone(&self) -> Gone {
        let rolls = self.chain(Series::Fine).rolls.into_iter().filter(|roll| roll.last_id > ClickId::default());
        rolls.fold(Gone::default(), |gone, roll| Gone {
            through: roll.last_id,
            before_ms: gone.before_ms.max(roll.last_ms + 1),
        })
    }
}

impl Chain {
    /// The condition for its rows in `sums`.
    pub fn sums(&self) -> String {
        format!("roll IN {}", listed(self.rolls.iter().map(|roll| roll.number)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_takes_merged_rolls_and_passes_over_rivals_that_lead_nowhere() {
        let (series, last_id) = (Series::Days, ClickId::default());
        let roll = |(number, (after, through))| Roll {
            number,
            series,
            after,
            through,
            level: 0,
            made_at_ms: 0,
            last_id,
            last_ms: 0,
        };
        let ranges = [(3, 9), (3, 5), (5, 9), (9, 13), (9, 12), (12, 20), (30, 40)];
        let chain = Rolls { all: (1..).zip(ranges).map(roll).collect(), in_days: 3 }.chain(series);
        assert_eq!((chain.sums().as_str(), chain.through), ("roll IN (0, 1, 5, 6)", 20));
    }
}
