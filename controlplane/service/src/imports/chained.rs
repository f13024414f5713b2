//! The rows of an import that lead to short links. They wait until the others are stored, since they may lead to those.

use carom_formats::row::Row;
use carom_model::limits::{CHAIN_LINKS, CHAINED_ROW_BYTES};
use carom_model::link::Link;
use carom_model::refusal::Refusal;

use crate::Result;
use crate::links::{Chains, Fault, Pending};

#[derive(Default)]
pub struct ChainedRows {
    rows: Vec<(Row, Link)>,
    size_bytes: usize,
}

impl ChainedRows {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn hold(&mut self, row: &Row, link: Link) -> Result<(), Refusal> {
        self.size_bytes += 2 * row.size_bytes() + size_of::<Link>();
        if self.size_bytes > CHAINED_ROW_BYTES {
            return Err(Refusal::invalid(
                "url",
                "is a short link, as in too many other rows; import the rejects again",
            ));
        }
        self.rows.push((row.clone(), link));
        Ok(())
    }

    /// Returns each row with its link, or with why it is rejected. A row may lead to a later one, so those that lead
    /// nowhere are tried again.
    pub async fn settle(
        mut self,
        chains: &Chains,
        allows_dead_ends: bool,
    ) -> Result<Vec<(Row, Result<Link, Refusal>)>> {
        let (mut pending, mut settled) = (Pending::default(), Vec::new());
        for round in 0..=CHAIN_LINKS {
            let mut stranded = Pending::default();
            self.rows.iter().filter(|_| round == CHAIN_LINKS).for_each(|(_, link)| stranded.add(link));
            for (row, link) in std::mem::take(&mut self.rows) {
                match chains.fault(&link, &pending).await? {
                    Some((Fault::DeadEnd, _)) if !allows_dead_ends && round < CHAIN_LINKS => {
                        self.rows.push((row, link))
                    }
                    Some((fault, field)) if fault != Fault::DeadEnd || !allows_dead_ends => {
                        // Rows that lead only to each other find no link, but it is their loop that is at fault.
                        let is_loop = matches!(chains.fault(&link, &stranded).await?, Some((Fault::Loop, _)));
                        settled.push((row, Err(if is_loop { Fault::Loop } else { fault }.refusal(&field))));
                    }
                    _ => {
                        pending.add(&link);
                        settled.push((row, Ok(link)));
                    }
                }
            }
        }
        Ok(settled)
    }
}
