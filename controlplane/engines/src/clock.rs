//! The time of day. Whatever needs it is given a clock or a reading, so that a test can choose it.

use std::sync::Arc;

use jiff::Timestamp;

#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn new(read: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    #[allow(clippy::disallowed_methods, reason = "the one place where the control plane reads the time of day")]
    pub fn system() -> Self {
        Self::new(Timestamp::now)
    }

    pub fn now(&self) -> Timestamp {
        self.0()
    }

    /// Unix seconds.
    pub fn second(&self) -> i64 {
        self.now().as_second()
    }

    /// Unix milliseconds.
    pub fn millisecond(&self) -> i64 {
        self.now().as_millisecond()
    }
}
