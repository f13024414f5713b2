//! Limits the frames that are cheap for a client to send and do no useful work, such as pings and resets. Each costs
//! credit, and a connection earns credit with time and with answered requests.

use std::time::Duration;

use super::frame::{Code, ConnectionError};
use crate::clock::Uptime;
use crate::limits::{CREDIT_PER_REPLY, CREDIT_PER_SECOND, FRAME_CREDIT};

pub struct Budget {
    credit: u64,
    refilled: Uptime,
}

impl Budget {
    pub fn new(now: Uptime) -> Self {
        Self { credit: FRAME_CREDIT, refilled: now }
    }

    #[inline]
    pub fn earn(&mut self) {
        self.credit = FRAME_CREDIT.min(self.credit + CREDIT_PER_REPLY);
    }

    pub fn spend(&mut self, price: u64, now: Uptime) -> Result<(), ConnectionError> {
        let seconds = now.since(self.refilled).as_secs();
        self.refilled = self.refilled.after(Duration::from_secs(seconds));
        let left = FRAME_CREDIT.min(self.credit + seconds * CREDIT_PER_SECOND).checked_sub(price);
        self.credit = left.ok_or(Code::EnhanceYourCalm.because("too many frames that are no requests"))?;
        Ok(())
    }
}
